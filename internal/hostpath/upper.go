package hostpath

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// TmpfsCanBeUpper reports whether a tmpfs can hold the attributes that a rootless overlay
// needs, as it can from Linux 6.6. Before, the overlay mounts and mostly works, but
// making a folder in the place of a removed one fails with EIO.
func TmpfsCanBeUpper() bool {
	var u unix.Utsname
	var major, minor int
	if unix.Uname(&u) != nil {
		return false
	}
	_, err := fmt.Sscanf(unix.ByteSliceToString(u.Release[:]), "%d.%d", &major, &minor)
	return err == nil && (major > 6 || major == 6 && minor >= 6)
}

// UnfitForUpper says why overlayfs cannot keep an upper layer on a filesystem, in
// words about a folder there. It returns "" if the filesystem's type is no obstacle.
func UnfitForUpper(volume *unix.Statfs_t) (reason string) {
	switch uint32(volume.Type) {
	case unix.OVERLAYFS_SUPER_MAGIC, unix.ECRYPTFS_SUPER_MAGIC:
		return "it is on a stacked filesystem"
	case unix.NFS_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.V9FS_MAGIC, unix.CIFS_SUPER_MAGIC,
		unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.AFS_SUPER_MAGIC:
		return "it is on a remote filesystem"
	case unix.MSDOS_SUPER_MAGIC, unix.EXFAT_SUPER_MAGIC:
		return "its filesystem has no extended attributes"
	}
	return ""
}
