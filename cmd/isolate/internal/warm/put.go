package warm

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// An item is a file, a folder or a symlink that is to be made.
type item struct {
	// kind is S_IFREG, S_IFDIR or S_IFLNK.
	kind uint32
	perm fs.FileMode
	// The next three are a file's.
	content  io.Reader
	size     int64
	modified unix.Timespec
	// target is a symlink's.
	target string
}

// put makes an item at an absolute path, and the folders on the way. As tar and mv do, it
// removes a file or symlink that is there, so nothing is written through a link. A folder that is
// there stays. A new folder is left open to its owner, so that it can be filled.
func (s *Sandbox) put(name string, it item) error {
	old, parent, err := s.look(name)
	if err != nil {
		return failedAt(name, err)
	}
	return failedAt(old.path, s.replace(old, parent, it))
}

func (s *Sandbox) replace(old node, parent place, it item) error {
	if old.is(unix.S_IFDIR) {
		if it.kind == unix.S_IFDIR {
			return nil
		}
		return unix.EISDIR
	}
	if refusal := s.refusalOfChange(old.path, it.kind == unix.S_IFDIR); refusal != nil {
		return refusal
	}
	if err := s.checkRoom(parent, it.size, old.stat); err != nil {
		return err
	}
	err := s.makeParents(parent.with(path.Base(old.path)))
	if err == nil && old.exists() {
		err = s.Launcher.Remove(old.path)
	}
	switch {
	case err != nil:
		return err
	case it.kind == unix.S_IFDIR:
		return s.mkdir(old.path, it.perm|0o700)
	case it.kind == unix.S_IFLNK:
		return s.Launcher.Symlink(it.target, old.path)
	}
	f, err := s.Launcher.OpenFile(old.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, it.perm)
	if err != nil {
		return err
	}
	if _, err = io.Copy(f, it.content); err == nil {
		times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, it.modified}
		_ = unix.UtimesNano(procPath(f), times) // not every file system keeps times
	}
	return cmp.Or(err, f.Close())
}

// checkRoom refuses a file of this size before the old one, which may be zero, is lost for it.
// The server writes the file, so the kernel would not hold it to the commands' limits.
func (s *Sandbox) checkRoom(at place, size int64, old unix.Stat_t) error {
	limits, mount := s.Policy.Limits(), at.mount
	for _, limit := range limits.Rlimits {
		if limit.Resource == unix.RLIMIT_FSIZE && uint64(size) > limit.Value {
			return TooLarge{int64(limit.Value), "rlimit fsize"}
		}
	}
	if at.readOnly() || mount.Blocks == 0 { // some file systems do not tell
		return nil
	}
	room := int64(mount.Bavail) * mount.Bsize
	if mount.Type != unix.OVERLAYFS_SUPER_MAGIC { // there, the old file may lie in a layer that stays
		room += old.Blocks * 512
	}
	if mount.Type == unix.TMPFS_MAGIC && limits.Memory > 0 {
		room = min(room, limits.Memory)
	}
	if size > room {
		return unix.ENOSPC
	}
	return nil
}
