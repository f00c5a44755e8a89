package hostpath

import "golang.org/x/sys/unix"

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
