package execgate

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Chmod is a copy of the arguments of a call of the chmod family.
type Chmod struct {
	// Root is the process's root folder, and Dir is where a relative Path starts. With
	// an empty Path, Dir is the target itself, and may be any kind of file.
	Root, Dir *os.File
	Path      string
	// Flags is O_NOFOLLOW or 0.
	Flags int
	Mode  uint32
}

func serveChmod(listener uintptr, n *notification, handle func(Chmod) unix.Errno) unix.Errno {
	c, fd, errno := readChmod(n)
	if errno != 0 {
		return errno
	}
	process := "/proc/" + strconv.Itoa(int(n.pid))
	dir := process + "/fd/" + strconv.Itoa(fd)
	if fd == unix.AT_FDCWD || strings.HasPrefix(c.Path, "/") {
		dir = process + "/cwd"
	}
	var rootErr, dirErr error
	c.Root, rootErr = os.OpenFile(process+"/root", unix.O_PATH, 0)
	defer c.Root.Close()
	c.Dir, dirErr = os.OpenFile(dir, unix.O_PATH, 0)
	defer c.Dir.Close()
	switch {
	case !stillWaits(listener, n):
		return unix.ESRCH
	case errors.Is(dirErr, unix.ENOENT):
		return unix.EBADF
	case rootErr != nil || dirErr != nil:
		return unix.EPERM // the process has made itself undumpable
	}
	return handle(c)
}

// readChmod returns the call without its folders, and the process's descriptor for Dir.
func readChmod(n *notification) (c Chmod, fd int, errno unix.Errno) {
	var path, flags uint64
	fd = int(int32(n.args[0]))
	switch n.number {
	case unix.SYS_FCHMOD:
		if fd < 0 {
			return c, 0, unix.EBADF
		}
		return Chmod{Mode: uint32(n.args[1])}, fd, 0
	case sysChmod:
		fd, path, c.Mode = unix.AT_FDCWD, n.args[0], uint32(n.args[1])
	case unix.SYS_FCHMODAT:
		path, c.Mode = n.args[1], uint32(n.args[2])
	case unix.SYS_FCHMODAT2:
		path, c.Mode, flags = n.args[1], uint32(n.args[2]), uint64(uint32(n.args[3]))
	default:
		return c, 0, unix.ENOSYS
	}
	if flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return c, 0, unix.EINVAL
	}
	memory := &memory{pid: int(n.pid), left: unix.PathMax}
	c.Path = memory.text(path)
	switch {
	case memory.errno == unix.E2BIG:
		return c, 0, unix.ENAMETOOLONG
	case memory.errno != 0:
		return c, 0, memory.errno
	case c.Path == "" && flags&unix.AT_EMPTY_PATH == 0:
		return c, 0, unix.ENOENT
	}
	if flags&unix.AT_SYMLINK_NOFOLLOW != 0 {
		c.Flags = unix.O_NOFOLLOW
	}
	if own, rest, ok := cutDescriptor(c.Path); ok && (rest != "" || c.Flags == 0) {
		fd, c.Path = own, rest
	}
	return c, fd, 0
}

// cutDescriptor splits a path that starts at one of the process's own descriptors, which
// would mean another to whoever carries out the call. C libraries build lchmod on these.
func cutDescriptor(path string) (fd int, rest string, ok bool) {
	for _, folder := range [...]string{"/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"} {
		if after, found := strings.CutPrefix(path, folder); found {
			number, rest, _ := strings.Cut(after, "/")
			fd, err := strconv.ParseUint(number, 10, 31)
			return int(fd), strings.TrimLeft(rest, "/"), err == nil
		}
	}
	return 0, "", false
}
