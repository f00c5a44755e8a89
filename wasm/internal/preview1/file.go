package preview1

import (
	"errors"
	"io"
	"math"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/wasm/internal/files"
)

const (
	// mostAtOnce keeps one system call short, so that the deadline is seen between two.
	mostAtOnce = 1 << 20
	// ownPosition stands for an offset, and means that of the file itself.
	ownPosition = -1

	filestatSize = 64
	direntSize   = 24
)

func fdRead(c *call) error {
	return c.read(c.descriptor(rightRead), c.vectors(), ownPosition, c.result(4))
}

func fdPread(c *call) error {
	return c.read(c.descriptor(rightRead|rightSeek), c.vectors(), c.size(), c.result(4))
}

func fdWrite(c *call) error {
	return c.write(c.descriptor(rightWrite), c.vectors(), ownPosition, c.result(4))
}

func fdPwrite(c *call) error {
	return c.write(c.descriptor(rightWrite|rightSeek), c.vectors(), c.size(), c.result(4))
}

func (c *call) read(d *descriptor, buffers [][]byte, offset int64, result []byte) error {
	switch {
	case c.err != nil:
		return c.err
	case d.kind == kindFolder:
		return unix.EISDIR
	case d.rights&rightRead == 0:
		return unix.EBADF
	case offset != ownPosition && d.rights&rightSeek == 0:
		return unix.ESPIPE
	case d.file != nil:
		return c.transfer(d.file.Read, buffers, offset, result)
	case d.kind == kindFile:
		return c.transfer(d.stream.readFile, buffers, offset, result)
	}
	n, err := d.stream.read(buffers, d.flags&flagNonblock == 0)
	le.PutUint32(result, uint32(n))
	return err
}

func (c *call) write(d *descriptor, buffers [][]byte, offset int64, result []byte) error {
	switch {
	case c.err != nil:
		return c.err
	case d.rights&rightWrite == 0:
		return unix.EBADF
	case d.file != nil:
		return c.transfer(d.file.Write, buffers, offset, result)
	case offset != ownPosition:
		return unix.ESPIPE
	}
	return c.transfer(d.stream.write, buffers, offset, result)
}

// transfer reads or writes the buffers in pieces, until one comes up short. It puts the number
// of bytes in result. As in POSIX, an error counts only if nothing was moved before it.
func (c *call) transfer(move func([][]byte, int64) (int, error), buffers [][]byte, offset int64, result []byte) error {
	total := 0
	for len(buffers) > 0 && total <= math.MaxInt32-mostAtOnce {
		count, size := 0, 0
		for count < len(buffers) && size+len(buffers[count]) <= mostAtOnce {
			count, size = count+1, size+len(buffers[count])
		}
		piece := buffers[:count]
		if count == 0 {
			piece, size = [][]byte{buffers[0][:mostAtOnce]}, mostAtOnce
			buffers[0] = buffers[0][mostAtOnce:]
		}
		buffers = buffers[count:]
		n, err := move(piece, offset)
		for errors.Is(err, unix.EINTR) { // the call cannot start again once a piece has been moved
			n, err = move(piece, offset)
		}
		if total += max(n, 0); err != nil && total == 0 {
			return err
		}
		if n < size || len(buffers) > 0 && c.ctx.Err() != nil {
			break
		}
		if offset != ownPosition {
			offset += int64(n)
		}
	}
	le.PutUint32(result, uint32(total))
	return nil //nolint:nilerr // the next call meets the error again
}

func fdSeek(c *call) error {
	d, offset, whence, result := c.descriptor(rightTell), int64(c.u64()), c.u32(), c.result(8)
	if c.err == nil && d.dropped&rightSeek != 0 && (offset != 0 || whence != io.SeekCurrent) {
		return errNotCapable
	}
	return c.seek(d, offset, whence, result)
}

func fdTell(c *call) error { return c.seek(c.descriptor(rightTell), 0, io.SeekCurrent, c.result(8)) }

func (c *call) seek(d *descriptor, offset int64, whence uint32, result []byte) (err error) {
	switch {
	case c.err != nil:
		return c.err
	case d.kind == kindFolder:
		return unix.EISDIR
	case whence > io.SeekEnd:
		return unix.EINVAL
	case d.rights&rightTell == 0, d.rights&rightSeek == 0 && (offset != 0 || whence != io.SeekCurrent):
		return unix.ESPIPE
	}
	if offset, err = d.lseek(offset, int(whence)); err == nil {
		le.PutUint64(result, uint64(offset))
	}
	return err
}

func (d *descriptor) lseek(offset int64, whence int) (int64, error) {
	if d.file == nil {
		return d.stream.lseek(offset, whence)
	}
	return d.file.Lseek(offset, whence)
}

func (d *descriptor) stat() (unix.Stat_t, error) {
	if d.file == nil {
		return d.stream.stat(), nil
	}
	return d.file.Stat()
}

func fdFilestatGet(c *call) error {
	d, result := c.descriptor(rightStat), c.result(filestatSize)
	if c.err != nil {
		return c.err
	}
	st, err := d.stat()
	if err == nil {
		putFilestat(result, &st)
	}
	return err
}

func putFilestat(result []byte, st *unix.Stat_t) {
	for i, field := range [...]uint64{
		st.Dev, st.Ino, uint64(kindOf(st.Mode)), uint64(st.Nlink), uint64(st.Size), //nolint:unconvert // Nlink has 32 bits on arm64
		uint64(st.Atim.Nano()), uint64(st.Mtim.Nano()), uint64(st.Ctim.Nano()),
	} {
		le.PutUint64(result[8*i:], field)
	}
}

// resizable reads the descriptor of a file that is open for writing.
func (c *call) resizable(need rights) *files.File {
	d := c.descriptor(need)
	switch {
	case d == nil:
		return nil
	case d.kind == kindFolder:
		c.fail(unix.EISDIR)
	case d.rights&need == 0:
		c.fail(unix.EINVAL)
	}
	return d.file
}

func fdFilestatSetSize(c *call) error {
	f, size := c.resizable(rightSetSize), c.size()
	if c.err != nil {
		return c.err
	}
	return f.Truncate(size)
}

// fdAllocate only makes the file long enough. Reserving the blocks would let a guest fill a
// disk in one call.
func fdAllocate(c *call) error {
	f, end := c.resizable(rightAllocate), c.size()+c.size()
	if c.err != nil {
		return c.err
	} else if end < 0 {
		return unix.EFBIG
	}
	st, err := f.Stat()
	if err != nil || st.Size >= end {
		return err
	}
	return f.Truncate(end)
}

func fdFilestatSetTimes(c *call) error {
	d, times := c.descriptor(rightSetTimes), c.times()
	if c.err != nil {
		return c.err
	} else if d.file == nil {
		return unix.EBADF // the stream is the caller's
	}
	return d.file.SetTimes(times)
}

// fdAdvise checks the advice, and takes none.
func fdAdvise(c *call) error {
	const lastAdvice = 5
	d, _, _, advice := c.descriptor(rightAdvise), c.u64(), c.u64(), c.u32()
	switch {
	case c.err != nil:
		return c.err
	case d.kind == kindFolder:
		return unix.EBADF
	case advice > lastAdvice:
		return unix.EINVAL
	}
	return nil
}

func fdSync(c *call) error { return c.sync(c.descriptor(rightSync), false) }

func fdDatasync(c *call) error { return c.sync(c.descriptor(rightDatasync), true) }

func (c *call) sync(d *descriptor, onlyData bool) error {
	if c.err != nil || d.file == nil { // a stream holds nothing back
		return c.err
	}
	return d.file.Sync(onlyData)
}

// fdReaddir fills the buffer to its end, with a part of an entry if need be. Less than a full
// buffer tells the guest that it has seen all.
func fdReaddir(c *call) error {
	d, buffer, from, result := c.descriptor(rightReaddir), c.buffer(), c.u64(), c.result(4)
	if c.err != nil {
		return c.err
	} else if d.kind != kindFolder {
		return unix.EBADF
	}
	used := 0
	err := d.file.List(from, func(entry files.Entry) bool {
		var header [direntSize]byte
		le.PutUint64(header[:], entry.Next)
		le.PutUint64(header[8:], entry.Ino)
		le.PutUint32(header[16:], uint32(len(entry.Name)))
		header[20] = byte(kindOf(entry.Mode))
		used += copy(buffer[used:], header[:])
		used += copy(buffer[used:], entry.Name)
		return used < len(buffer)
	})
	le.PutUint32(result, uint32(used))
	return err
}
