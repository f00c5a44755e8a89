package preview1

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/wasm/internal/files"
)

// maxDescriptor bounds the table, which fd_renumber can grow.
const maxDescriptor = 2 * files.MaxOpen

// kind is WASI's filetype.
type kind uint8

const (
	kindUnknown kind = iota
	kindBlockDevice
	kindCharacterDevice
	kindFolder
	kindFile
	kindSymlink kind = 7
)

func kindOf(mode uint32) kind {
	switch mode & unix.S_IFMT {
	case unix.S_IFBLK:
		return kindBlockDevice
	case unix.S_IFCHR:
		return kindCharacterDevice
	case unix.S_IFDIR:
		return kindFolder
	case unix.S_IFREG:
		return kindFile
	case unix.S_IFLNK:
		return kindSymlink
	}
	return kindUnknown
}

// rights are the calls that a descriptor allows.
type rights uint64

const (
	rightDatasync rights = 1 << iota
	rightRead
	rightSeek
	rightSetFlags
	rightSync
	rightTell
	rightWrite
	rightAdvise
	rightAllocate
	rightCreateFolder
	rightCreateFile
	rightLinkSource
	rightLinkTarget
	rightOpen
	rightReaddir
	rightReadlink
	rightRenameSource
	rightRenameTarget
	rightPathStat
	rightPathSetSize
	rightPathSetTimes
	rightStat
	rightSetSize
	rightSetTimes
	rightSymlink
	rightRemoveFolder
	rightUnlink
	rightPoll

	streamRights = rightSetFlags | rightStat | rightPoll
	writeRights  = rightWrite | rightAllocate | rightSetSize
	fileRights   = streamRights | writeRights | rightDatasync | rightRead | rightSeek | rightSync | rightTell | rightAdvise | rightSetTimes
	folderRights = rightDatasync | rightSetFlags | rightSync | rightCreateFolder | rightCreateFile | rightLinkSource | rightLinkTarget |
		rightOpen | rightReaddir | rightReadlink | rightRenameSource | rightRenameTarget | rightPathStat | rightPathSetSize |
		rightPathSetTimes | rightStat | rightSetTimes | rightSymlink | rightRemoveFolder | rightUnlink
)

// WASI's fdflags.
const (
	flagAppend = 1 << iota
	flagDataSync
	flagNonblock
	flagReadSync
	flagSync

	syncFlags = flagDataSync | flagReadSync | flagSync
)

// descriptor has either a file or a stream.
type descriptor struct {
	file   *files.File
	stream *stream
	kind   kind
	flags  uint16
	// rights are what the descriptor allows, and inheriting what those opened from it may.
	rights, inheriting rights
	// dropped are the rights that the guest has given up. They fail with ENOTCAPABLE. A right
	// that it never had, such as that of reading a folder, fails as it would in POSIX.
	dropped   rights
	preopened bool
}

// lookup returns nil for a number that is not open.
func (s *System) lookup(number uint32) *descriptor {
	if uint64(number) >= uint64(len(s.table)) {
		return nil
	}
	return s.table[number]
}

// preopenAround returns the innermost preopened folder whose name ends in a slash and starts
// an absolute path, or nil, and the rest of the path.
func (s *System) preopenAround(path string) (folder *descriptor, rest string) {
	rest = path
	for _, d := range s.table {
		if d == nil || !d.preopened || !strings.HasSuffix(d.file.Preopen.Name, "/") {
			continue
		}
		if after, ok := strings.CutPrefix(path, d.file.Preopen.Name); ok && len(after) < len(rest) {
			folder, rest = d, after
		}
	}
	return folder, rest
}

// add gives d the lowest free number.
func (s *System) add(d *descriptor) uint32 {
	number := slices.Index(s.table, nil)
	if number < 0 {
		number, s.table = len(s.table), append(s.table, nil)
	}
	s.table[number] = d
	return uint32(number)
}

func (d *descriptor) close() error {
	if d.file == nil {
		return nil
	}
	return d.file.Close()
}

func fdClose(c *call) error {
	number := c.u32()
	d := c.lookup(number)
	if d == nil {
		return unix.EBADF
	}
	c.table[number] = nil
	return d.close()
}

// fdRenumber may replace a stream or a preopened folder, which is how freopen works.
func fdRenumber(c *call) error {
	from, to := c.u32(), c.u32()
	d := c.lookup(from)
	if d == nil || to > maxDescriptor {
		return unix.EBADF
	}
	if old := c.lookup(to); old != nil && old != d {
		_ = old.close() // dup2 loses this error too
	}
	for len(c.table) <= int(to) {
		c.table = append(c.table, nil)
	}
	c.table[from] = nil
	c.table[to] = d
	return nil
}

func fdFdstatGet(c *call) error {
	d, result := c.descriptor(0), c.result(24)
	if c.err != nil {
		return c.err
	}
	le.PutUint64(result, uint64(d.kind)|uint64(d.flags)<<16)
	le.PutUint64(result[8:], uint64(d.rights))
	le.PutUint64(result[16:], uint64(d.inheriting))
	return nil
}

func fdFdstatSetFlags(c *call) error {
	d, flags := c.descriptor(rightSetFlags), uint16(c.u32())
	switch {
	case c.err != nil:
		return c.err
	case flags&^(flagAppend|flagNonblock|d.flags) != 0:
		return unix.EINVAL // Linux cannot make an open file synchronous
	case d.file != nil && d.kind == kindFile && (flags^d.flags)&flagAppend != 0:
		if err := d.file.SetAppend(flags&flagAppend != 0); err != nil {
			return err
		}
	}
	d.flags = flags | d.flags&syncFlags
	return nil
}

func fdFdstatSetRights(c *call) error {
	d, base, inheriting := c.descriptor(0), rights(c.u64()), rights(c.u64())
	if c.err != nil {
		return c.err
	}
	if base&^d.rights != 0 || inheriting&^d.inheriting != 0 {
		return errNotCapable
	}
	d.limit(base, inheriting)
	return nil
}

// limit drops all but these rights.
func (d *descriptor) limit(base, inheriting rights) {
	if base&rightSeek != 0 {
		base |= rightTell // the one implies the other
	}
	d.dropped |= d.rights &^ base
	d.rights, d.inheriting = d.rights&base, d.inheriting&inheriting
}

// preopenName reads a descriptor, which must be a preopened folder.
func (c *call) preopenName() string {
	d := c.descriptor(0)
	if d == nil || !d.preopened {
		c.fail(unix.EBADF)
		return ""
	}
	return d.file.Preopen.Name
}

func fdPrestatGet(c *call) error {
	name, result := c.preopenName(), c.result(8)
	if c.err == nil {
		le.PutUint64(result, uint64(len(name))<<32) // after the tag 0, for a folder
	}
	return c.err
}

func fdPrestatDirName(c *call) error {
	name, buffer := c.preopenName(), c.buffer()
	if c.err == nil && copy(buffer, name) < len(name) {
		return unix.ENAMETOOLONG
	}
	return c.err
}

// socketCall serves every call on a socket, since a guest has none.
func socketCall(c *call) error {
	if c.lookup(c.u32()) == nil {
		return unix.EBADF
	}
	return unix.ENOTSOCK
}
