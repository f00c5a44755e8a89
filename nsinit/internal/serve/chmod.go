package serve

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

// chmod changes a mode for a command, and gives a set-id bit to nothing but a folder.
// This process has the command's ids and
// no capability over files, so the kernel allows it what it would allow the command.
func (s *server) chmod(m *wire.Message) {
	err := chmodFolder(m)
	m.CloseFiles()
	s.send(&wire.Message{Op: wire.Done, ID: m.ID, Failure: wire.Fail(err)})
}

func chmodFolder(m *wire.Message) error {
	root, target := m.Files[0], m.Files[1]
	if m.Path != "" {
		found, err := resolve(root, target, m.Path, m.Flags)
		if err != nil {
			return err
		}
		defer found.Close()
		target = found
	}
	// The check and the change go through one descriptor, so nothing can be swapped
	// between them.
	var st unix.Stat_t
	if err := unix.Fstat(fdOf(target), &st); err != nil {
		return err
	}
	if kind := st.Mode & unix.S_IFMT; kind != unix.S_IFDIR && (m.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 || kind == unix.S_IFLNK) {
		return wire.NotFolder
	}
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(fdOf(target)), m.Mode&0o7777)
}

// resolve opens path for a process whose root is root, starting at dir if it is relative.
func resolve(root, dir *os.File, path string, flags int) (*os.File, error) {
	how := &unix.OpenHow{Flags: uint64(flags&unix.O_NOFOLLOW | unix.O_PATH | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_MAGICLINKS}
	// A process in a sandbox of its own, inside this one, must not be led out of that.
	switch {
	case isOwnRoot(root):
	case strings.HasPrefix(path, "/"):
		dir, how.Resolve = root, how.Resolve|unix.RESOLVE_IN_ROOT
	default:
		how.Resolve |= unix.RESOLVE_BENEATH
	}
	return openOutsideProc(fdOf(dir), path, how)
}

func isOwnRoot(root *os.File) bool {
	const mask = unix.STATX_INO | unix.STATX_MNT_ID
	var own, other unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, "/", 0, mask, &own) == nil && unix.Statx(fdOf(root), "", unix.AT_EMPTY_PATH, mask, &other) == nil &&
		own.Mnt_id == other.Mnt_id && own.Ino == other.Ino
}
