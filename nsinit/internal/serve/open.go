package serve

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

// open opens a file as a command would see it.
func (s *server) open(m *wire.Message) {
	answer := &wire.Message{Op: wire.Done, ID: m.ID}
	var f *os.File
	var err error
	s.host.AsCommand(func() { f, err = openInside(m.Path, m.Flags, m.Mode) })
	if err == nil {
		defer f.Close()
		answer.Files = []*os.File{f}
	}
	answer.Failure = wire.Fail(err)
	s.send(answer)
}

func openInside(path string, flags int, mode uint32) (*os.File, error) {
	if flags&wire.NewFolder == wire.NewFolder {
		return makeFolder(path, mode)
	}
	how := &unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if flags&unix.O_PATH == 0 {
		how.Flags |= unix.O_NOCTTY | unix.O_NONBLOCK // lest a FIFO hold a thread for ever
	}
	if flags&unix.O_CREAT != 0 {
		how.Mode = uint64(mode & 0o777)
	}
	return openOutsideProc(unix.AT_FDCWD, path, how)
}

func makeFolder(name string, mode uint32) (*os.File, error) {
	parent, last, err := openParent(name)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	if err := unix.Mkdirat(fdOf(parent), last, mode&0o777); err != nil {
		return nil, err
	}
	return openFolder(fdOf(parent), last)
}

// openOutsideProc is openat2 for a file that is not in /proc. how must refuse magic links.
func openOutsideProc(dir int, path string, how *unix.OpenHow) (*os.File, error) {
	fd, err := unix.Openat2(dir, path, how)
	if errors.Is(err, unix.ENOSYS) && how.Resolve == unix.RESOLVE_NO_MAGICLINKS {
		// An outer sandbox hides the call. Only the Landlock back end starts in one, and its
		// ruleset judges where a magic link leads.
		fd, err = unix.Openat(dir, path, int(how.Flags), uint32(how.Mode))
	}
	if err != nil {
		return nil, err
	}
	// In /proc this process may open what no command may, such as its own memory.
	var fs unix.Statfs_t
	if err := unix.Fstatfs(fd, &fs); err != nil || fs.Type == unix.PROC_SUPER_MAGIC {
		unix.Close(fd)
		return nil, unix.EACCES
	}
	return os.NewFile(uintptr(fd), path), nil
}
