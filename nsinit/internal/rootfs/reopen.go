package rootfs

import (
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

// reopen binds a path onto itself, writable. The kernel refuses where it is the
// host that made the mount read-only.
func (t *tree) reopen(m *wire.Mount) error {
	fd, err := t.open(m.Target)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	mount, err := unix.OpenTree(fd, "", unix.AT_EMPTY_PATH|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	if err := unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return err
	}
	return t.attach(mount, m)
}
