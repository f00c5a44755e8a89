package files

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// openFolder opens a resolved folder one name at a time, and fails at a symlink.
// openat2 could do it in one call, but the sandbox's filter does not allow that.
func openFolder(path string) (int, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Open("/", flags, 0)
	for name := range strings.SplitSeq(path, "/") {
		if parent := fd; name != "" && err == nil {
			fd, err = unix.Openat(parent, name, flags, 0)
			unix.Close(parent)
		}
	}
	return fd, err
}

// inFolder calls do with the folder that holds a resolved path, and the name in it.
func inFolder(path string, do func(folder int, name string) error) error {
	folder, err := openFolder(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer unix.Close(folder)
	return do(folder, filepath.Base(path))
}

func openAny(path string, flags int) (f *os.File, info fs.FileInfo, err error) {
	err = inFolder(path, func(folder int, name string) error {
		fd, err := unix.Openat(folder, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o666)
		if err != nil {
			return err
		}
		f = os.NewFile(uintptr(fd), path)
		if info, err = f.Stat(); err != nil {
			f.Close()
		}
		return bare(err)
	})
	return f, info, err
}

// openResolved opens a plain file or a folder. Anything else could block, or be a
// way to talk to the host.
func openResolved(path string, flags int) (*os.File, fs.FileInfo, error) {
	special := func(info fs.FileInfo) bool { return info.Mode()&fs.ModeType&^(fs.ModeDir|fs.ModeSymlink) != 0 }
	// Even opening one can have an effect, so look first.
	if info, err := os.Lstat(path); err == nil && special(info) {
		return nil, nil, unix.ENOTSUP
	}
	f, info, err := openAny(path, flags|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err == nil && special(info) {
		f.Close()
		return nil, nil, unix.ENOTSUP
	}
	return f, info, err
}
