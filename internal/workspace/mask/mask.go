// Package mask turns a survey into the layer that an overlay puts above the
// workspace, and into the mounts that make parts of the overlay read-only.
//
// In the layer, a hidden path is a whiteout and a view file is an empty stand-in
// of mode 000 with the true size and time. It holds none of the files' content.
package mask

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
)

// Needed reports whether anything at or beneath n must be in the layer.
func Needed(n *workspace.Node) bool {
	return n.Level == policy.LevelNone || n.Missing || standsIn(n) || slices.ContainsFunc(n.Children, Needed)
}

// A symlink's text is its name's meaning rather than content, so it stays.
func standsIn(n *workspace.Node) bool {
	return n.Level == policy.LevelView && n.Type != unix.S_IFDIR && n.Type != unix.S_IFLNK
}

// Build fills the empty folder layer for the workspace that is open as root.
func Build(layer, root beneath.Dir, top *workspace.Node) error {
	b := builder{root: root, whiteout: -1}
	defer func() { unix.Close(b.whiteout) }()
	return b.fill(layer, ".", top)
}

type builder struct {
	root beneath.Dir
	// whiteout is one that was made earlier. A link to it costs no new inode.
	whiteout int
}

func (b *builder) fill(layer beneath.Dir, dir string, parent *workspace.Node) error {
	for _, n := range parent.Children {
		rel := beneath.Join(dir, n.Name)
		var err error
		switch {
		case n.Level == policy.LevelNone:
			err = b.hide(layer, n.Name)
		case standsIn(n):
			err = b.standIn(layer, rel, n.Name)
		case Needed(n):
			if err := b.folder(layer, rel, n); err != nil {
				return err
			}
		}
		if err != nil {
			return fmt.Errorf("mask %s: %w", rel, err)
		}
	}
	return nil
}

func (b *builder) hide(layer beneath.Dir, name string) (err error) {
	if b.whiteout >= 0 {
		if unix.Linkat(unix.AT_FDCWD, beneath.ProcPath(b.whiteout), int(layer), name, unix.AT_SYMLINK_FOLLOW) == nil {
			return nil
		}
		unix.Close(b.whiteout) // it has as many links as the filesystem allows
		b.whiteout = -1
	}
	if err := unix.Mknodat(int(layer), name, unix.S_IFCHR|0o600, 0); err != nil {
		return err
	}
	b.whiteout, err = layer.Open(name, unix.O_PATH)
	return err
}

func (b *builder) standIn(layer beneath.Dir, rel, name string) error {
	st, err := b.root.Lstat(rel)
	if beneath.Absent(err) || errors.Is(err, unix.EACCES) {
		return b.hide(layer, name)
	} else if err != nil {
		return err
	}
	fd, err := layer.Open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.Ftruncate(fd, st.Size); err != nil {
		return err
	}
	return unix.UtimesNanoAt(int(layer), name, []unix.Timespec{st.Atim, st.Mtim}, 0)
}

func (b *builder) folder(layer beneath.Dir, rel string, n *workspace.Node) error {
	err := unix.Mkdirat(int(layer), n.Name, 0o700)
	var sub beneath.Dir
	if err == nil {
		sub, err = layer.Folder(n.Name)
	}
	if err != nil {
		return fmt.Errorf("mask %s: %w", rel, err)
	}
	defer sub.Close()
	if err := b.fill(sub, rel, n); err != nil {
		return err
	}
	// An overlay shows the mode and time of a folder's topmost layer.
	st, err := b.root.Lstat(rel)
	if n.Missing || beneath.Absent(err) {
		err = sub.Chmod(".", 0o755)
	} else if err == nil {
		err = Resemble(sub, &st)
	}
	if err != nil {
		return fmt.Errorf("mask %s: %w", rel, err)
	}
	return nil
}

// Resemble gives a folder of a layer the mode and times of the host's.
func Resemble(dir beneath.Dir, st *unix.Stat_t) error {
	return errors.Join(unix.UtimesNano(beneath.ProcPath(int(dir)), []unix.Timespec{st.Atim, st.Mtim}), dir.Chmod(".", st.Mode&0o7777))
}

// Binds returns each path beneath top that is mounted unlike its folder, parents
// first.
func Binds(top *workspace.Node) []policy.Bind { return appendBinds(nil, ".", top) }

func appendBinds(binds []policy.Bind, dir string, parent *workspace.Node) []policy.Bind {
	for _, n := range parent.Children {
		if n.Level == policy.LevelNone {
			continue
		}
		if n.Writable != parent.Writable {
			binds = append(binds, policy.Bind{Path: beneath.Join(dir, n.Name), Writable: n.Writable})
		}
		if len(n.Children) > 0 {
			binds = appendBinds(binds, beneath.Join(dir, n.Name), n)
		}
	}
	return binds
}
