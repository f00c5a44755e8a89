package nsinit

import (
	"errors"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/vfork"
)

// openReadOnly makes a detached read-only mount of the file at path, and returns
// the call that yields its descriptor. The child needs its own mount namespace.
func openReadOnly(s *vfork.Script, step, path string) *vfork.Call {
	attributes := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID}
	open := s.Add(step, unix.SYS_OPEN_TREE, vfork.CWD, s.String(path), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_SYMLINK_NOFOLLOW)
	restrict := s.Add(step, unix.SYS_MOUNT_SETATTR, 0, s.String(""), unix.AT_EMPTY_PATH, vfork.Pointer(s, attributes), unsafe.Sizeof(*attributes))
	open.Feed(restrict, 0)
	return open
}

// ReadOnlyTwin opens the file or device behind fd again, with flags, through a
// read-only mount. Whoever holds the result cannot use /proc/self/fd to write to
// a file, and cannot change its mode, owner or times.
func ReadOnlyTwin(fd, flags int) (*os.File, error) {
	path, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	if err != nil {
		return nil, err
	}
	s := new(vfork.Script)
	mount, pid := int32(-1), int32(0)
	openReadOnly(s, "reopen read-only", path).StoreIn(&mount)
	// The child opens the mount in the descriptor table that it shares with us.
	err = s.Run(unix.CLONE_NEWUSER|unix.CLONE_NEWNS|unix.CLONE_FILES, &pid)
	if pid != 0 {
		reap(int(pid))
	}
	if mount >= 0 {
		defer unix.Close(int(mount))
	}
	if err != nil {
		return nil, err
	}
	var want, got unix.Stat_t
	if unix.Fstat(fd, &want) != nil || unix.Fstat(int(mount), &got) != nil || want.Dev != got.Dev || want.Ino != got.Ino {
		return nil, errors.New(path + " names another file now")
	}
	reopened, err := unix.Open("/proc/self/fd/"+strconv.Itoa(int(mount)), flags|unix.O_CLOEXEC|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(reopened), path), nil
}
