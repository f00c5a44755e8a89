package rootfs

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

// openSource opens a host path and makes sure that it is what the launcher saw.
func openSource(name string, dev, ino uint64) (int, error) {
	fd, err := openPath(unix.AT_FDCWD, name)
	if err != nil {
		return -1, err
	}
	st, err := statx(fd)
	switch {
	case err != nil:
	case st.Mode&unix.S_IFMT == unix.S_IFLNK:
		err = fmt.Errorf("%s is a symlink: %w", name, unix.ELOOP)
	case dev|ino != 0 && (unix.Mkdev(st.Dev_major, st.Dev_minor) != dev || st.Ino != ino):
		err = fmt.Errorf("%s was replaced while the sandbox was starting", name)
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func (t *tree) bind(m *wire.Mount) error {
	source, err := openSource(m.Source, m.Dev, m.Ino)
	if err != nil {
		return err
	}
	defer unix.Close(source)
	return t.bindFrom(source, m, attributesOf(m))
}

func attributesOf(m *wire.Mount) uint64 {
	if m.Kind == wire.Device {
		// A device can be written on a read-only mount; its owner and mode cannot.
		return unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID
	}
	if m.Writable {
		return unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	}
	return unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_RDONLY
}

// bindFrom mounts what source refers to, with the mounts beneath it, at m's target.
func (t *tree) bindFrom(source int, m *wire.Mount, attributes uint64) error {
	const whole = unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
	mount, err := unix.OpenTree(source, "", whole|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	if err := unix.MountSetattr(mount, "", whole, &unix.MountAttr{Attr_set: attributes}); err != nil {
		return err
	}
	return t.attach(mount, m)
}

// attach puts a detached mount at m's target.
func (t *tree) attach(mount int, m *wire.Mount) error {
	st, err := statx(mount)
	if err != nil {
		return err
	}
	target, err := t.target(m.Target, isFolder(&st))
	if err != nil {
		return err
	}
	defer unix.Close(target)
	if m.Private {
		t.private = append(t.private, st.Mnt_id)
	}
	return unix.MoveMount(mount, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// pin binds a path onto itself: the kernel does not rename or remove a mount point.
func (t *tree) pin(m *wire.Mount) error {
	fd, err := t.open(m.Target)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return t.bindFrom(fd, m, attributesOf(m))
}

// scratch makes a folder of the root's tmpfs stay writable.
func (t *tree) scratch(m *wire.Mount) error {
	const attributes = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	if name := m.Target[1:]; t.isOwn(m.Target) && !t.image {
		if err := errors.Join(t.makeOwn(m.Target, true), unix.Fchmodat(t.root, name, m.Mode, 0)); err != nil {
			return err
		}
		return bindByName(name, name, attributes)
	}
	target, err := t.target(m.Target, true)
	if err != nil {
		return err
	}
	st, err := statx(target)
	if err == nil && unix.Mkdev(st.Dev_major, st.Dev_minor) != t.rootDev {
		// It lies in a host folder or an image, so it needs a backing folder elsewhere.
		unix.Close(target)
		target, err = t.newLayer()
	}
	if err != nil {
		return err
	}
	defer unix.Close(target)
	if err := unix.Fchmodat(target, ".", m.Mode, 0); err != nil {
		return err
	}
	return t.bindFrom(target, m, attributes)
}

// newLayer returns a new empty folder on the root's tmpfs.
func (t *tree) newLayer() (int, error) {
	t.layers++
	return t.target(wire.OwnFolder+"/"+strconv.Itoa(t.layers), true)
}

// mask covers a folder with an empty one, and anything else with a file.
func (t *tree) mask(m *wire.Mount) error {
	target, err := t.open(m.Target)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	st, err := statx(target)
	if err != nil {
		return err
	}
	cover, err := t.cover(m, isFolder(&st))
	if err != nil {
		return err
	}
	defer unix.Close(cover)
	return t.bindFrom(cover, m, attributesOf(m))
}

// divert covers a file with a symlink, which can then be neither removed nor replaced.
func (t *tree) divert(m *wire.Mount) error {
	if err := closed(t.open(m.Target)); err != nil {
		return err
	}
	t.layers++
	name := wire.OwnFolder + "/" + strconv.Itoa(t.layers)
	if err := unix.Symlinkat(m.Source, t.root, name[1:]); err != nil {
		return err
	}
	link, err := t.open(name)
	if err != nil {
		return err
	}
	defer unix.Close(link)
	return t.bindFrom(link, m, attributesOf(m))
}

// cover opens an empty folder, or a file that holds m's Source.
func (t *tree) cover(m *wire.Mount, folder bool) (int, error) {
	layer, err := t.newLayer()
	if err != nil || folder {
		return layer, err
	}
	defer unix.Close(layer)
	if err := writeNew(layer, "file", []byte(m.Source), cmp.Or(m.Mode, 0o644)); err != nil {
		return -1, err
	}
	return openPath(layer, "file")
}
