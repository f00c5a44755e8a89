package rootfs

import (
	"errors"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

// With an image, the root is an overlay of its layers, and the tmpfs holds only what is in
// [wire.OwnFolder]. Whatever the image has on the way to a mount is replaced unless it is a
// real folder, so that none of its symlinks is ever followed.

// imageStage is where the tmpfs is attached meanwhile. It hides nothing that is needed,
// and goes away with the host's root.
const imageStage = "/proc/fs"

// enterImage makes an overlay the tree's root, in the place of the tmpfs.
func (t *tree) enterImage(m *wire.Mount) error {
	layers, err := t.openLayers(m)
	defer layers.close()
	if err != nil {
		return err
	}
	if err := t.makeOwn("/image", true); err != nil {
		return err
	}
	// Unlike fsconfig, which takes 256 bytes, mount has room for the names of 127 layers.
	options := "userxattr,volatile,lowerdir=" + layers.lower() + ",upperdir=" + layers.upper() + ",workdir=" + layers.work()
	if err := unix.Mount("image", "image", "overlay", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return fmt.Errorf("overlay: %w", err)
	}
	own, err := t.open(wire.OwnFolder)
	if err != nil {
		return err
	}
	defer unix.Close(own)
	root, err := t.open("/image")
	if err != nil {
		return err
	}
	unix.Close(t.root)
	t.root, t.image, t.writable, t.folders = root, true, m.Writable, map[string]bool{}
	st, err := statx(root)
	if err = errors.Join(err, unix.Fchdir(root)); err != nil {
		return err
	}
	t.private = append(t.private, st.Mnt_id)
	return t.bindFrom(own, &wire.Mount{Target: wire.OwnFolder}, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
}

// clearWay removes what the image has at name, unless that is of the type wanted. A
// type of 0 matches nothing. The folders above name must have been cleared and made.
func (t *tree) clearWay(name string, wanted uint32) error {
	parent, err := t.open(path.Dir(name))
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	var st unix.Stat_t
	base := path.Base(name)
	switch err := unix.Fstatat(parent, base, &st, unix.AT_SYMLINK_NOFOLLOW); {
	case errors.Is(err, unix.ENOENT):
		return nil
	case err != nil:
		return err
	case st.Mode&unix.S_IFMT == wanted:
		return nil
	case st.Mode&unix.S_IFMT == unix.S_IFDIR:
		// Not wrapped: an optional step must not pass this off as a missing source.
		if err := unix.Unlinkat(parent, base, unix.AT_REMOVEDIR); err != nil {
			return errors.New("the image has a folder there: " + err.Error())
		}
		return nil
	}
	return unix.Unlinkat(parent, base, 0)
}

// sealOwnFolder keeps commands from changing the mode of [wire.OwnFolder].
func (t *tree) sealOwnFolder() error {
	own, err := t.open(wire.OwnFolder)
	if err != nil {
		return err
	}
	defer unix.Close(own)
	return unix.MountSetattr(own, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}
