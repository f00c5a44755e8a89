package delta

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/report"
)

// Kind is what is at a path.
type Kind string

// The kinds.
const (
	Nothing Kind = ""
	File    Kind = "file"
	Folder  Kind = "folder"
	Symlink Kind = "symlink"
	Special Kind = "special" // a FIFO, socket or device
)

func kindOf(mode uint32) Kind {
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		return File
	case unix.S_IFDIR:
		return Folder
	case unix.S_IFLNK:
		return Symlink
	}
	return Special
}

const (
	opaqueAttribute = "user.overlay.opaque"
	// maxPath leaves room for one more name within the kernel's limit.
	maxPath = unix.PathMax - 258
)

// entry is something that the command wrote. Kind Nothing is a removal.
type entry struct {
	Name workspace.Name `json:"name"`
	Kind Kind           `json:"kind,omitempty"`
	// Mode has no setuid or setgid bit.
	Mode   uint32         `json:"mode,omitempty"`
	Target workspace.Name `json:"target,omitempty"`
	// Modified is the time of a folder or symlink, in seconds and nanoseconds. Older deltas
	// lack it. A file in the upper layer carries its own.
	Modified *[2]int64 `json:"modified,omitempty"`
	// Opaque marks a folder that took the place of the host's.
	Opaque bool `json:"opaque,omitempty"`
	// TooDeep marks a folder whose path is too long for it to be listed.
	TooDeep bool `json:"too_deep,omitempty"`
	// Merged marks what a merge of chosen paths has finished with.
	Merged   bool     `json:"merged,omitempty"`
	Children []*entry `json:"children,omitempty"`
}

// timeDiffers reports whether e has a time, and st has another.
func (e *entry) timeDiffers(st *unix.Stat_t) bool {
	return e.Modified != nil && *e.Modified != [2]int64{st.Mtim.Sec, st.Mtim.Nsec}
}

// setTime gives name in dir the time of e, if it has one. As with cp, a folder that is
// someone else's or a filesystem without such times is no reason to stop.
func (e *entry) setTime(dir int, name string) error {
	if e.Modified == nil {
		return nil
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: e.Modified[0], Nsec: e.Modified[1]}}
	err := unix.UtimesNanoAt(dir, name, times, unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.EPERM) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// record is changes.json. Unlike an upper layer, it needs no whiteout and no
// extended attribute, so any filesystem and any backup can hold it.
type record struct {
	Top *entry `json:"top,omitempty"`
	// After a merge, all that is left is what was refused.
	Refused []refusal `json:"refused,omitempty"`
}

type refusal struct {
	Path   workspace.Name `json:"path"`
	Kind   report.Kind    `json:"kind"`
	Reason string         `json:"reason"`
}

func (d *Delta) sealed() bool { return d.has(changesFile) }

// openUpper opens the upper layer, which may have lain in a shared folder.
func (d *Delta) openUpper() (beneath.Dir, error) {
	dir, err := filepath.EvalSymlinks(d.dir)
	if d.Layers != "" {
		var st unix.Stat_t
		dir, err = d.layers(), unix.Lstat(d.layers(), &st)
		if err == nil && int(st.Uid) != os.Geteuid() {
			err = unix.EPERM
		}
	}
	if err != nil {
		return -1, fmt.Errorf("open the delta's files in %s: %w", d.layers(), err)
	}
	return beneath.Open(filepath.Join(dir, "upper"))
}

// read returns the stored record, or else what the upper layer holds now.
func (d *Delta) read() (r record, err error) {
	text, err := os.ReadFile(filepath.Join(d.dir, changesFile))
	if err == nil {
		if err = json.Unmarshal(text, &r); err == nil && r.Top != nil && !r.Top.wellNamed() {
			err = errors.New("a name is not that of a file")
		} else if err == nil && r.Top == nil && len(r.Refused) == 0 {
			err = d.damaged("list of changes", "empty")
		}
		if err != nil {
			return r, fmt.Errorf("delta %s: %s: %w", d.id, changesFile, err)
		}
		return r, nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return r, err
	}
	upper, err := d.openUpper()
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil // the sandbox never started
	} else if err != nil {
		return r, err
	}
	defer upper.Close()
	r.Top, err = scan(upper, ".")
	return r, err
}

func (e *entry) wellNamed() bool {
	return !slices.ContainsFunc(e.Children, func(c *entry) bool {
		return c == nil || c.Name == "" || c.Name == "." || c.Name == ".." || strings.Contains(string(c.Name), "/") || !c.wellNamed()
	})
}

// scan reads part of an upper layer. It returns nil for a path that has gone.
func scan(upper beneath.Dir, rel string) (*entry, error) {
	e := &entry{Name: workspace.Name(path.Base(rel))}
	st, err := lstat(upper, rel)
	e.Kind, e.Mode = kindOf(st.Mode), st.Mode&0o777
	if e.Kind == Folder || e.Kind == Symlink {
		e.Modified = &[2]int64{st.Mtim.Sec, st.Mtim.Nsec}
	}
	var names []string
	switch {
	case err != nil:
	case st.Mode&unix.S_IFMT == unix.S_IFCHR && st.Rdev == 0:
		e.Kind, e.Mode = Nothing, 0
	case e.Kind == Symlink:
		var target string
		target, err = readlink(upper, rel)
		e.Target = workspace.Name(target)
	case e.Kind == Folder && len(rel) > maxPath:
		e.TooDeep = true
	case e.Kind == Folder:
		e.Mode = st.Mode & 0o1777
		err = upper.AsOwner(rel, func() (err error) {
			if e.Opaque, err = isOpaque(upper, rel); err == nil {
				names, err = upper.Names(rel)
			}
			return err
		})
	}
	if beneath.Absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read %s in the delta: %w", rel, err)
	}
	for _, name := range names {
		child, err := scan(upper, beneath.Join(rel, name))
		if err != nil {
			return nil, err
		}
		if child != nil {
			e.Children = append(e.Children, child)
		}
	}
	return e, nil
}

func isOpaque(upper beneath.Dir, rel string) (bool, error) {
	fd, err := upper.Open(rel, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	var value [8]byte
	n, err := unix.Fgetxattr(fd, opaqueAttribute, value[:])
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EOPNOTSUPP) {
		return false, nil
	}
	return n == 1 && value[0] == 'y', err
}

func lstat(dir beneath.Dir, rel string) (st unix.Stat_t, err error) {
	err = dir.AsOwner(path.Dir(rel), func() (err error) { st, err = dir.Lstat(rel); return err })
	return st, err
}

func readlink(dir beneath.Dir, rel string) (target string, err error) {
	err = dir.AsOwner(path.Dir(rel), func() (err error) { target, err = dir.Readlink(rel); return err })
	return target, err
}

// openOwn opens a file of the delta's, whatever its mode.
func openOwn(upper beneath.Dir, rel string) (f *os.File, err error) {
	err = upper.AsOwner(rel, func() (err error) { f, err = upper.OpenRegular(rel); return err })
	return f, err
}

// openHost leaves the file's own mode alone: a new ctime would be a conflict.
func openHost(root beneath.Dir, rel string) (f *os.File, err error) {
	err = root.AsOwner(path.Dir(rel), func() (err error) { f, err = root.OpenRegular(rel); return err })
	return f, err
}

// seal stores the record of a delta whose sandbox has ended.
func (d *Delta) seal(r record) error {
	if d.sealed() {
		return nil
	}
	for _, name := range [...]string{"mask", "work"} {
		if err := removeAll(filepath.Join(d.layers(), name)); err != nil {
			return err
		}
	}
	return store(d, changesFile, r)
}

// Keep leaves a locked delta for review, and closes it. One that changes nothing
// is removed instead, and kept is false.
func (d *Delta) Keep() (kept bool, err error) {
	defer d.Close()
	r, err := d.read()
	if err != nil {
		return true, err
	}
	// A workspace that cannot be compared now may be back by the time of the commit.
	if changes, err := d.changes(r); err == nil && !slices.ContainsFunc(changes, Change.matters) {
		return false, d.Discard()
	}
	if err := d.seal(r); err != nil {
		return true, err
	}
	return true, d.moveLayersToStore()
}

// moveLayersToStore moves files into the store from a spare folder, which a reboot may empty.
func (d *Delta) moveLayersToStore() error {
	if d.Layers == "" {
		return nil
	}
	upper, err := d.openUpper()
	if err != nil {
		return err
	}
	defer upper.Close()
	top, err := scan(upper, ".")
	if err == nil {
		err = copyTree(upper, ".", top, filepath.Join(d.dir, "upper"))
	}
	if err != nil {
		return fmt.Errorf("move the delta from %s: %w", d.layers(), err)
	}
	home := d.manifest
	home.Layers = ""
	if err := store(d, manifestFile, home); err != nil {
		return err
	}
	spare := d.layers()
	d.manifest = home
	return removeAll(spare)
}

func copyTree(upper beneath.Dir, rel string, e *entry, to string) error {
	switch e.Kind {
	case Folder:
		err := os.MkdirAll(to, 0o700)
		for _, child := range e.Children {
			if name := string(child.Name); err == nil {
				err = copyTree(upper, beneath.Join(rel, name), child, filepath.Join(to, name))
			}
		}
		return err
	case File:
		from, err := openOwn(upper, rel)
		if err != nil {
			return err
		}
		defer from.Close()
		f, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		if fromHost(from) {
			_ = unix.Fsetxattr(int(f.Fd()), originAttribute, nil, 0) // the store may have no attributes
		}
		return errors.Join(copyFile(f, from), f.Close())
	}
	return nil // the record says all there is to say
}
