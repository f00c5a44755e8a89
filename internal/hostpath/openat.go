package hostpath

import (
	"errors"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// OpenAt is openat for a path that must lead through no symlink. A relative one must not
// leave dir. With both O_PATH and O_NOFOLLOW, a symlink at the end is itself opened.
func OpenAt(dir int, name string, flags int) (int, error) {
	how := &unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS}
	if !path.IsAbs(name) && dir != unix.AT_FDCWD {
		how.Resolve |= unix.RESOLVE_BENEATH
	}
	for {
		switch fd, err := unix.Openat2(dir, name, how); {
		case errors.Is(err, unix.ENOSYS): // as in a sandbox, whose filter cannot read that call's arguments
			return openByNames(dir, name, flags)
		case !errors.Is(err, unix.EINTR):
			return fd, err
		}
	}
}

// openByNames does the work of [OpenAt] one name at a time. It refuses every "..".
func openByNames(dir int, name string, flags int) (fd int, err error) {
	if name == "" {
		return -1, unix.ENOENT
	}
	names := strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
	if path.IsAbs(name) {
		names = append([]string{"/"}, names...)
	}
	for i, next := range names {
		stepFlags := unix.O_PATH
		if i == len(names)-1 {
			stepFlags = flags
		}
		fd, err = openName(dir, next, stepFlags)
		if i > 0 {
			unix.Close(dir)
		}
		if err != nil {
			return -1, err
		}
		dir = fd
	}
	return fd, nil
}

func openName(dir int, name string, flags int) (int, error) {
	if name == ".." {
		return -1, unix.EXDEV
	}
	fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	var st unix.Stat_t
	switch {
	case flags&unix.O_NOFOLLOW != 0:
	case errors.Is(err, unix.ENOTDIR) && unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Mode&unix.S_IFMT == unix.S_IFLNK:
		return -1, unix.ELOOP
	case err == nil && (unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT == unix.S_IFLNK):
		unix.Close(fd)
		return -1, unix.ELOOP
	}
	return fd, err
}
