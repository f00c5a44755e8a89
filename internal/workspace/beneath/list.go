package beneath

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Entry is a name in a folder.
type Entry struct {
	Name string
	Ino  uint64
	// Type holds the S_IFMT bits of a mode.
	Type uint32
}

var buffers sync.Pool

// Scan calls visit for each entry of a folder that is open for reading. To spare
// an allocation for each file, the entry's Name lasts only until visit returns.
func Scan(fd int, visit func(Entry)) error {
	buf, _ := buffers.Get().(*[32 << 10]byte)
	if buf == nil {
		buf = new([32 << 10]byte)
	}
	defer buffers.Put(buf)
	for {
		n, err := unix.Getdents(fd, buf[:])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			return err
		}
		// A record is: inode (8 bytes), offset (8), length (2), type (1), name, NUL.
		for rest := buf[:n]; len(rest) > 0; rest = rest[binary.NativeEndian.Uint16(rest[16:]):] {
			e := Entry{
				Name: unsafe.String(&rest[19], bytes.IndexByte(rest[19:], 0)),
				Ino:  binary.NativeEndian.Uint64(rest), Type: uint32(rest[18]) << 12,
			}
			if e.Name == "." || e.Name == ".." {
				continue
			}
			if e.Type == unix.DT_UNKNOWN {
				st, err := Dir(fd).Lstat(e.Name)
				if errors.Is(err, unix.ENOENT) {
					continue
				} else if err != nil {
					return err
				}
				e.Type = st.Mode & unix.S_IFMT
			}
			visit(e)
		}
	}
}

// List returns a folder's entries in no order.
func (d Dir) List(rel string) (entries []Entry, err error) {
	fd, err := d.Open(rel, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	err = Scan(fd, func(e Entry) {
		e.Name = strings.Clone(e.Name)
		entries = append(entries, e)
	})
	return entries, err
}

// Names returns the names in a folder, sorted.
func (d Dir) Names(rel string) ([]string, error) {
	entries, err := d.List(rel)
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name
	}
	slices.Sort(names)
	return names, err
}
