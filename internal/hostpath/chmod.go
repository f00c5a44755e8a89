package hostpath

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// ChmodFolder sets the mode of a folder, and fails if any part of its path is a symlink.
func ChmodFolder(dir string, mode uint32) error {
	f, err := Open(dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(int(f.Fd())), mode&0o7777)
}
