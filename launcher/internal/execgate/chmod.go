package execgate

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/seccomp"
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

// ChmodHandler returns the handler that has carryOut answer each chmod with a set-id bit.
// A guard with a listener hands those over, so this must be in every chain.
func ChmodHandler(carryOut func(Chmod) unix.Errno) intercept.Handler {
	const setID = unix.S_ISUID | unix.S_ISGID
	return intercept.Handler{
		Calls: []seccomp.Notified{
			{Number: sysChmod, Arg: 1, AnyOf: setID}, {Number: unix.SYS_FCHMOD, Arg: 1, AnyOf: setID},
			{Number: unix.SYS_FCHMODAT, Arg: 2, AnyOf: setID}, {Number: unix.SYS_FCHMODAT2, Arg: 2, AnyOf: setID},
		},
		Handle: func(c *intercept.Call) intercept.Answer { return intercept.Fail(serveChmod(c, carryOut)) },
	}
}

func serveChmod(call *intercept.Call, handle func(Chmod) unix.Errno) unix.Errno {
	c, fd, errno := readChmod(call)
	if errno != 0 {
		return errno
	}
	dir := call.Proc("fd/" + strconv.Itoa(fd))
	if fd == unix.AT_FDCWD || strings.HasPrefix(c.Path, "/") {
		dir = call.Proc("cwd")
	}
	var rootErr, dirErr error
	c.Root, rootErr = os.OpenFile(call.Proc("root"), unix.O_PATH, 0)
	defer c.Root.Close()
	c.Dir, dirErr = os.OpenFile(dir, unix.O_PATH, 0)
	defer c.Dir.Close()
	switch {
	case !call.Waiting():
		return unix.ESRCH
	case errors.Is(dirErr, unix.ENOENT):
		return unix.EBADF
	case rootErr != nil || dirErr != nil:
		return unix.EPERM // the process has made itself undumpable
	}
	return handle(c)
}

// readChmod returns the call without its folders, and the process's descriptor for Dir.
func readChmod(call *intercept.Call) (c Chmod, fd int, errno unix.Errno) {
	var path, flags uint64
	fd = int(int32(call.Args[0]))
	switch call.Number {
	case unix.SYS_FCHMOD:
		if fd < 0 {
			return c, 0, unix.EBADF
		}
		return Chmod{Mode: uint32(call.Args[1])}, fd, 0
	case sysChmod:
		fd, path, c.Mode = unix.AT_FDCWD, call.Args[0], uint32(call.Args[1])
	case unix.SYS_FCHMODAT:
		path, c.Mode = call.Args[1], uint32(call.Args[2])
	case unix.SYS_FCHMODAT2:
		path, c.Mode, flags = call.Args[1], uint32(call.Args[2]), uint64(uint32(call.Args[3]))
	default:
		return c, 0, unix.ENOSYS
	}
	if flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return c, 0, unix.EINVAL
	}
	c.Path, errno = call.Path(path)
	switch {
	case errno != 0:
		return c, 0, errno
	case c.Path == "" && flags&unix.AT_EMPTY_PATH == 0:
		return c, 0, unix.ENOENT
	}
	if flags&unix.AT_SYMLINK_NOFOLLOW != 0 {
		c.Flags = unix.O_NOFOLLOW
	}
	if own, rest, ok := intercept.CutDescriptor(c.Path); ok && (rest != "" || c.Flags == 0) {
		fd, c.Path = own, rest
	}
	return c, fd, 0
}
