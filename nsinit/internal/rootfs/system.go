package rootfs

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit/internal/wire"
)

// Most mounts are the system's, whose paths no command can have touched. Made by
// name they take three system calls each, against fourteen by descriptor.

// isOwn reports whether a path is on the root's tmpfs, with no symlink or other
// mount on the way.
func (t *tree) isOwn(name string) bool {
	return !hostpath.WithinAny(name, t.foreign)
}

// makeOwn creates a folder or an empty file, and its parents, at a path that isOwn.
func (t *tree) makeOwn(name string, folder bool) (err error) {
	if name == "/" || t.folders[name] {
		return nil
	}
	if err := t.makeOwn(path.Dir(name), true); err != nil {
		return err
	}
	if t.image {
		wanted := uint32(unix.S_IFREG)
		if folder {
			wanted = unix.S_IFDIR
		}
		if err := t.clearWay(name, wanted); err != nil {
			return err
		}
	}
	if folder {
		err = unix.Mkdirat(t.root, name[1:], 0o755)
		t.folders[name] = err == nil
	} else {
		err = unix.Mknodat(t.root, name[1:], unix.S_IFREG|0o644, 0)
	}
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

// addSystem carries out a System step. The current folder is the new root.
func (t *tree) addSystem(m *wire.Mount) error {
	target := m.Target[1:]
	switch m.Kind {
	case wire.Mask:
		// A bind inherits read-only from the mount that it is made from.
		if err := t.makeMasks(); err != nil {
			return err
		}
		err := unix.Mount(maskFolder[1:]+"/file", target, "", unix.MS_BIND, "")
		if errors.Is(err, unix.ENOTDIR) {
			err = unix.Mount(maskFolder[1:]+"/folder", target, "", unix.MS_BIND, "")
		}
		return err
	case wire.Pin:
		return bindByName(target, target, attributesOf(m))
	}
	if err := t.makeOwn(m.Target, m.Mode == unix.S_IFDIR); err != nil {
		return err
	}
	return bindByName(m.Source, target, attributesOf(m))
}

func bindByName(source, target string, attributes uint64) error {
	if err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	if err := unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attributes}); err != nil {
		// Not wrapped: an optional step must not pass this off as a missing source.
		return errors.New("restrict the mount: " + err.Error())
	}
	return nil
}

// maskFolder is read-only, and holds an empty file and an empty folder.
const maskFolder = wire.OwnFolder + "/masks"

func (t *tree) makeMasks() error {
	if t.folders[maskFolder] {
		return nil
	}
	if err := errors.Join(t.makeOwn(maskFolder+"/file", false), t.makeOwn(maskFolder+"/folder", true)); err != nil {
		return err
	}
	return bindByName(maskFolder[1:], maskFolder[1:], unix.MOUNT_ATTR_RDONLY)
}
