package rootfs

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

// openPath opens name without following any symlink. If the last component is
// one, the descriptor is the link's own.
func openPath(dir int, name string) (int, error) {
	fd, err := unix.Openat2(dir, name, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	if errors.Is(err, unix.ELOOP) {
		return -1, fmt.Errorf("%s leads through a symlink: %w", name, err)
	}
	return fd, err
}

// open opens a path of the new tree.
func (t *tree) open(name string) (int, error) { return openPath(t.root, "."+name) }

// target opens a path of the new tree, and creates it first if need be.
func (t *tree) target(name string, folder bool) (int, error) {
	if t.isOwn(name) {
		if err := t.makeOwn(name, folder); err != nil {
			return -1, err
		}
		return t.open(name)
	}
	fd, err := t.open(name)
	if !errors.Is(err, unix.ENOENT) {
		return fd, err
	}
	parent, err := t.privateParent(name)
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	base := path.Base(name)
	if folder {
		err = unix.Mkdirat(parent, base, 0o755)
	} else {
		err = unix.Mknodat(parent, base, unix.S_IFREG|0o644, 0)
	}
	// Another sandbox may share a private folder.
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, err
	}
	return openPath(parent, base)
}

// privateParent opens the folder that holds name, provided that it is the
// sandbox's own: no placeholder may appear in the user's folders.
func (t *tree) privateParent(name string) (int, error) {
	parent, err := t.target(path.Dir(name), true)
	if err != nil {
		return -1, err
	}
	st, err := statx(parent)
	if err == nil && unix.Mkdev(st.Dev_major, st.Dev_minor) != t.rootDev && !slices.Contains(t.private, st.Mnt_id) {
		err = unix.ENOENT
	}
	if err != nil {
		unix.Close(parent)
		return -1, err
	}
	return parent, nil
}

func statx(fd int) (st unix.Statx_t, err error) {
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_MNT_ID, &st)
	return st, err
}

func isFolder(st *unix.Statx_t) bool { return st.Mode&unix.S_IFMT == unix.S_IFDIR }

// create makes a File or a Symlink. One that is there already, as in a folder
// that is kept between runs, is left alone.
func (t *tree) create(m *wire.Mount) error {
	var err error
	parent, name := t.root, m.Target[1:]
	if t.isOwn(m.Target) {
		if err = t.makeOwn(path.Dir(m.Target), true); err == nil && t.image {
			err = t.clearWay(m.Target, 0)
		}
	} else if closed(t.open(m.Target)) == nil {
		return nil
	} else if parent, err = t.privateParent(m.Target); err == nil {
		defer unix.Close(parent)
		name = path.Base(name)
	}
	if err != nil {
		return err
	}
	if m.Kind == wire.Symlink {
		err = unix.Symlinkat(m.Source, parent, name)
	} else {
		err = writeNew(parent, name, []byte(m.Source), cmp.Or(m.Mode, 0o644))
	}
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

func writeNew(dir int, name string, data []byte, mode uint32) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}
