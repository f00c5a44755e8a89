package delta

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace/beneath"
)

// Share opens a delta that is to be copied. Others may do the same meanwhile, but nobody can
// merge or discard it. Close it when done.
func (s Store) Share(id string) (*Delta, error) {
	d := &Delta{id: id, dir: filepath.Join(string(s), id), shared: true}
	return d.lockAndLoad()
}

// Seed writes to the upper layer of d, which is new, what a merge of base would do to the
// workspace. A sandbox on d then sees that, and base stays as it is.
//
// admit is asked about each change that a merge would make. It leaves one out by returning
// false, and ends the seeding by returning an error.
func (d *Delta) Seed(base *Delta, admit func(Change) (bool, error)) error {
	r, err := base.read()
	if err != nil {
		return err
	}
	// d has its baseline by now, so a change on the host is a conflict for one of the two.
	changes, err := base.changes(r)
	if err != nil || len(changes) == 0 {
		return err
	}
	to, err := d.openUpper()
	if err != nil {
		return err
	}
	defer to.Close()
	return base.withTrees(func(root, from beneath.Dir) error {
		s := seeder{root: root, from: from, to: to, entries: map[string]*entry{}, folders: pathSet{".": true}, copied: map[uint64]string{}}
		for _, c := range changes {
			if c.Refusal != "" || c.New == Special {
				continue
			}
			if c.New == Folder {
				s.noteFolder(c)
			}
			if c.incidental {
				continue
			}
			admitted, err := admit(c)
			if err != nil {
				return err
			}
			if admitted {
				if err := s.write(c); err != nil {
					return fmt.Errorf("copy %s from delta %s: %w", c.Path, base.id, err)
				}
			}
		}
		return s.finishFolders()
	})
}

// seeder turns changes back into an overlay's upper layer.
type seeder struct {
	root, from, to beneath.Dir
	// entries has the mode and time of each folder that is not to have the host's.
	entries map[string]*entry
	// folders are those that the layer has so far.
	folders pathSet
	// copied has the path of each hard-linked inode that was copied.
	copied map[uint64]string
}

// noteFolder takes the time of a new or touched folder, and the mode of any but a touched one.
func (s *seeder) noteFolder(c Change) {
	e := s.entries[c.Path]
	if e == nil {
		e = &entry{Mode: c.host.Mode & 0o1777, Modified: &[2]int64{c.host.Mtim.Sec, c.host.Mtim.Nsec}}
		s.entries[c.Path] = e
	}
	if c.Touched || c.Old == Nothing {
		e.Modified = c.entry.Modified
	}
	if !c.Touched {
		e.Mode = c.entry.Mode
	}
}

func (s *seeder) write(c Change) error {
	if c.New == Folder {
		return s.makeFolder(c.Path)
	}
	if err := s.makeFolder(path.Dir(c.Path)); err != nil {
		return err
	}
	return s.to.At(c.Path, func(dir int, name string) error {
		if err := s.clear(c.Path); err != nil {
			return err
		}
		switch c.New {
		case File:
			return s.copyFile(c, dir, name)
		case Symlink:
			if err := unix.Symlinkat(string(c.entry.Target), dir, name); err != nil {
				return err
			}
			return c.entry.setTime(dir, name)
		}
		return unix.Mknodat(dir, name, unix.S_IFCHR|0o600, 0) // a whiteout
	})
}

// clear removes the whiteouts that earlier changes have left at or beneath rel.
func (s *seeder) clear(rel string) error {
	flags := 0
	if s.folders[rel] {
		names, err := s.to.Names(rel)
		for _, name := range names {
			err = errors.Join(err, s.clear(beneath.Join(rel, name)))
		}
		if err != nil {
			return err
		}
		flags = unix.AT_REMOVEDIR
		delete(s.folders, rel)
	}
	err := s.to.At(rel, func(dir int, name string) error { return unix.Unlinkat(dir, name, flags) })
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

func (s *seeder) makeFolder(rel string) error {
	if s.folders[rel] {
		return nil
	}
	if err := s.makeFolder(path.Dir(rel)); err != nil {
		return err
	}
	if err := s.clear(rel); err != nil {
		return err
	}
	s.folders[rel] = true
	return s.to.At(rel, func(dir int, name string) error { return unix.Mkdirat(dir, name, 0o700) })
}

func (s *seeder) copyFile(c Change, dir int, name string) error {
	from, err := openOwn(s.from, c.Path)
	if err != nil {
		return err
	}
	defer from.Close()
	var st unix.Stat_t
	if err := unix.Fstat(int(from.Fd()), &st); err != nil {
		return err
	}
	if first, ok := s.copied[st.Ino]; ok {
		return s.to.At(first, func(firstDir int, firstName string) error { return unix.Linkat(firstDir, firstName, dir, name, 0) })
	} else if st.Nlink > 1 {
		s.copied[st.Ino] = c.Path
	}
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	to := os.NewFile(uintptr(fd), c.Path)
	if fromHost(from) {
		_ = unix.Fsetxattr(fd, originAttribute, nil, 0) // the layer has attributes, or the overlay is refused
	}
	return errors.Join(copyFile(to, from), unix.Fchmod(fd, c.entry.Mode&0o777), to.Close())
}

// finishFolders gives each folder its mode and time, the deepest first: a mode may forbid
// reaching what is beneath.
func (s *seeder) finishFolders() error {
	top := func(rel string) bool { return rel == "." }
	folders := slices.DeleteFunc(slices.Sorted(maps.Keys(s.folders)), top)
	for _, rel := range slices.Backward(append([]string{"."}, folders...)) {
		host, err := lstat(s.root, rel)
		e := s.entries[rel]
		if e == nil {
			if err != nil {
				return fmt.Errorf("%s in the workspace: %w", rel, err)
			}
			e = &entry{Mode: host.Mode & 0o1777, Modified: &[2]int64{host.Mtim.Sec, host.Mtim.Nsec}}
		}
		if err := errors.Join(s.to.At(rel, e.setTime), s.to.Chmod(rel, e.Mode|host.Mode&unix.S_ISGID)); err != nil {
			return fmt.Errorf("copy the folder %s: %w", rel, err)
		}
	}
	return nil
}
