package files

import (
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// maxListed bounds the memory that one guest's listings take.
	maxListed = 256 << 20
	// nameOverhead is what a name takes in a listing, beside its text.
	nameOverhead = 16
)

// Entry is a name in a folder.
type Entry struct {
	Name string
	Ino  uint64
	Mode uint32
	// Next is the position that a listing goes on from after this entry.
	Next uint64
}

// List calls yield with the entries of the folder f that the guest may see, from a position,
// until it returns false. Position 0 reads the names anew, and "." and ".." come first. A name
// keeps its position while others come and go, so none is skipped or given twice.
func (f *File) List(from uint64, yield func(Entry) bool) error {
	if from == 0 || f.names == nil {
		if err := f.readNames(); err != nil {
			return err
		}
	}
	for i := from; i < uint64(len(f.names)); i++ {
		name, lookAt := f.names[i], f.names[i]
		if name == ".." {
			lookAt = "." // the folder above may be none of the guest's business
		}
		var st unix.Stat_t
		if unix.Fstatat(f.fd, lookAt, &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue // it has gone since
		}
		if !yield(Entry{name, st.Ino, st.Mode, i + 1}) {
			break
		}
	}
	return nil
}

func (f *File) readNames() error {
	f.dropListing()
	f.addNames([]string{".", ".."})
	if f.unlisted {
		f.addNames(f.waysToGrants())
		return nil
	}
	if _, err := unix.Seek(f.fd, 0, io.SeekStart); err != nil {
		return err
	}
	var buffer [8 << 10]byte
	for f.session.listed <= maxListed {
		n, err := unix.Getdents(f.fd, buffer[:])
		if n <= 0 {
			return err
		}
		_, _, names := unix.ParseDirent(buffer[:n], -1, nil)
		// A hidden name gets no position, or the gap would tell of it.
		f.addNames(slices.DeleteFunc(names, func(name string) bool { return !f.mayShow(name) }))
	}
	f.dropListing()
	return unix.ENOMEM
}

// mayShow reports whether the guest may see an entry. It asks for the entry's type only
// where the file rules tell a folder of that name from a file.
func (f *File) mayShow(name string) bool {
	g := f.session.guard
	asFile, asFolder := g.shows(f.path, name, false), g.shows(f.path, name, true)
	if asFile == asFolder {
		return asFile
	}
	var st unix.Stat_t
	return unix.Fstatat(f.fd, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && asFolder == (st.Mode&unix.S_IFMT == unix.S_IFDIR)
}

func (f *File) addNames(names []string) {
	f.names = append(f.names, names...)
	f.session.listed += sizeOf(names)
}

func (f *File) dropListing() {
	f.session.listed -= sizeOf(f.names)
	f.names = nil
}

func sizeOf(names []string) (size int) {
	for _, name := range names {
		size += len(name) + nameOverhead
	}
	return size
}

// waysToGrants returns the names in a folder that are granted or lead to a grant.
func (f *File) waysToGrants() (names []string) {
	for _, base := range f.session.guard.bases {
		rest, beneath := strings.CutPrefix(base, join(f.path, ""))
		if name, _, _ := strings.Cut(rest, "/"); beneath && name != "" && !slices.Contains(names, name) && f.mayShow(name) {
			names = append(names, name)
		}
	}
	return names
}
