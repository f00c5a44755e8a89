package hostpath

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

// RemoveTree is os.RemoveAll for folders without permissions, as Go's module cache
// and overlayfs leave them. It returns the bytes freed.
func RemoveTree(dir, name string) (int64, error) {
	parent, err := Open(dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return 0, err
	}
	defer parent.Close()
	freed, err := removeAt(int(parent.Fd()), name)
	if err != nil {
		err = &fs.PathError{Op: "remove", Path: path.Join(dir, name), Err: err}
	}
	return freed, err
}

func removeAt(parent int, name string) (freed int64, err error) {
	var st unix.Stat_t
	if err := unix.Fstatat(parent, name, &st, unix.AT_SYMLINK_NOFOLLOW); errors.Is(err, unix.ENOENT) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	const blockSize = 512
	if st.Mode&unix.S_IFMT != unix.S_IFDIR {
		return st.Blocks * blockSize, unix.Unlinkat(parent, name, 0)
	}
	if unix.Unlinkat(parent, name, unix.AT_REMOVEDIR) == nil { // it was empty
		return st.Blocks * blockSize, nil
	}
	if st.Mode&0o700 != 0o700 {
		makeAccessible(parent, name)
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	for _, child := range names {
		size, childErr := removeAt(fd, child)
		freed += size
		if childErr != nil {
			err = childErr
		}
	}
	if err != nil {
		return freed, err
	}
	return freed + st.Blocks*blockSize, unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
}

// makeAccessible gives the owner full access to a folder, if it can. It goes through a
// descriptor, because chmod by name would follow a symlink put in the folder's place.
func makeAccessible(parent int, name string) {
	if fd, err := unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), 0o700) // opening the folder reports a failure
		unix.Close(fd)
	}
}
