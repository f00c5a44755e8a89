package preview1

import (
	"context"
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// maxVectors is the most buffers that one read or write takes, and the most events of a poll.
const maxVectors = 1024

var le = binary.LittleEndian

// call reads the arguments of one call, in order. The first that is bad sets err, and nothing
// that was read may then be used. So a call has no effect unless all its pointers are good.
type call struct {
	*System
	ctx    context.Context
	memory []byte
	args   []uint64
	err    error

	vectorSpace [][]byte
}

func (c *call) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *call) u64() uint64 {
	value := c.args[0]
	c.args = c.args[1:]
	return value
}

func (c *call) u32() uint32 { return uint32(c.u64()) }

// size reads an offset in a file, or a length.
func (c *call) size() int64 {
	size := int64(c.u64())
	if size < 0 {
		c.fail(unix.EINVAL)
	}
	return size
}

// view returns a part of the guest's memory.
func (c *call) view(at uint32, length uint64) []byte {
	end := uint64(at) + length
	if end > uint64(len(c.memory)) {
		c.fail(unix.EFAULT)
		return nil
	}
	return c.memory[at:end:end]
}

// result reads a pointer to a result of so many bytes.
func (c *call) result(size uint64) []byte { return c.view(c.u32(), size) }

// buffer reads a pointer and a length.
func (c *call) buffer() []byte { return c.view(c.u32(), uint64(c.u32())) }

// path reads a string.
func (c *call) path() string {
	text := c.buffer()
	if len(text) >= unix.PathMax {
		c.fail(unix.ENAMETOOLONG)
		return ""
	}
	return string(text)
}

// vectors reads a list of buffers, and leaves out the empty ones.
func (c *call) vectors() [][]byte {
	at, count := c.u32(), c.u32()
	if count > maxVectors {
		c.fail(unix.EINVAL)
		return nil
	}
	c.vectorSpace = c.vectorSpace[:0]
	for list := c.view(at, 8*uint64(count)); len(list) > 0; list = list[8:] {
		if buffer := c.view(le.Uint32(list), uint64(le.Uint32(list[4:]))); len(buffer) > 0 {
			c.vectorSpace = append(c.vectorSpace, buffer)
		}
	}
	return c.vectorSpace
}

// descriptor reads the number of an open descriptor, which must not have given up any of the
// rights. Whether its kind of file supports the call is for the caller to check.
func (c *call) descriptor(need rights) *descriptor {
	d := c.lookup(c.u32())
	if d == nil {
		c.fail(unix.EBADF)
	} else if d.dropped&need != 0 {
		c.fail(errNotCapable)
	}
	return d
}

// at reads a folder, and a path that starts from it.
func (c *call) at(need rights) (folder *descriptor, path string) {
	return c.folder(c.descriptor(need), c.path())
}

// lookupAt is at with lookup flags between the two, which say whether a symlink at the path's
// end is to be followed.
func (c *call) lookupAt(need rights) (folder *descriptor, path string, follow bool) {
	folder, follow = c.descriptor(need), c.u32()&1 != 0
	folder, path = c.folder(folder, c.path())
	return folder, path, follow
}

// folder checks the descriptor that a path starts from, and returns the two as they are meant.
func (c *call) folder(d *descriptor, path string) (*descriptor, string) {
	if d != nil && d.preopened && d.file.Preopen.Stem && path != "." {
		if d, path = c.preopenAround(d.file.Preopen.Name + path); d == nil {
			c.fail(unix.EBADF) // as for any path that no folder's name fits
		}
	}
	c.NamedPath, c.LackedFolder = true, c.LackedFolder || d == nil
	if d != nil && d.kind != kindFolder {
		c.fail(unix.ENOTDIR)
	}
	return d, path
}

// times reads a time of access, one of modification, and the flags that say which to set.
func (c *call) times() (times [2]unix.Timespec) {
	const given, now = 1, 2
	values := [2]uint64{c.u64(), c.u64()}
	flags := c.u32()
	for i, value := range values {
		switch flags >> (2 * i) & (given | now) {
		case given:
			times[i] = unix.Timespec{Sec: int64(value / 1e9), Nsec: int64(value % 1e9)}
		case now:
			times[i].Nsec = unix.UTIME_NOW
		case 0:
			times[i].Nsec = unix.UTIME_OMIT
		default:
			c.fail(unix.EINVAL)
		}
	}
	return times
}
