// Package localsocket makes the Unix sockets on which isolate takes orders from its user,
// and tells whether a peer may be a sandboxed command.
package localsocket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// shortName names a socket through its open folder if its path is longer than a
// socket address can be.
func shortName(dir *os.File, path string) string {
	if len(path) < len(unix.RawSockaddrUnix{}.Path) {
		return path
	}
	return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
}

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return new(net.Dialer).DialContext(ctx, "unix", shortName(dir, path))
}

// Listen makes a socket at path that only this user can reach, and removes it on Close. It
// replaces a socket that nothing listens on, and nothing else.
func Listen(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if err := RemoveStale(path); err != nil {
		return nil, err
	}
	// The file takes the mode that the socket has, so it is never open to others.
	private := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(controlErr, err)
	}}
	listener, err := private.Listen(context.Background(), "unix", shortName(dir, path))
	if err != nil {
		return nil, err
	}
	listener.(*net.UnixListener).SetUnlinkOnClose(false)
	bound, err := os.Lstat(path)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return socketListener{listener, sync.OnceValue(func() error {
		// Another server may have the name by now.
		if now, err := os.Lstat(path); err == nil && os.SameFile(now, bound) {
			_ = os.Remove(path) // the next server replaces it
		}
		return listener.Close()
	})}, nil
}

type socketListener struct {
	net.Listener
	close func() error
}

func (l socketListener) Close() error { return l.close() }

// RemoveStale removes the socket at path if nothing listens on it. Anything else that is
// there stays, and is an error.
func RemoveStale(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return errors.New("something other than a socket is there")
	}
	conn, err := Dial(context.Background(), path)
	if err == nil {
		conn.Close()
		return errors.New("another server is listening there\n  stop it, or choose another path with --socket")
	}
	if !errors.Is(err, unix.ECONNREFUSED) {
		return err
	}
	return os.Remove(path)
}

// FromOutside reports whether the peer is surely in no user namespace but ours, and so in
// no sandbox of namespaces.
func FromOutside(conn *net.UnixConn) bool {
	peer, err := peerOf(conn)
	if err != nil {
		return false
	}
	// Another user needed a privilege to connect, which no sandbox has. A peer without
	// a pid is outside the container that this server runs in.
	if int(peer.Uid) != os.Geteuid() || peer.Pid == 0 {
		return true
	}
	theirs, errTheirs := os.Readlink(fmt.Sprintf("/proc/%d/ns/user", peer.Pid))
	ours, errOurs := os.Readlink("/proc/self/ns/user")
	return errTheirs == nil && errOurs == nil && theirs == ours
}

// MayBeFiltered reports whether the peer may be a command in a sandbox without namespaces. That
// is so if it is under more seccomp filters than this process, or if it has a seccomp
// listener, since a supervisor connects on its commands' behalf.
func MayBeFiltered(conn *net.UnixConn) bool {
	peer, err := peerOf(conn)
	if err != nil || peer.Pid == 0 {
		return err != nil
	}
	theirs, errTheirs := countFilters(int(peer.Pid))
	ours, errOurs := countFilters(os.Getpid())
	return errTheirs != nil || errOurs != nil || theirs > ours || mayHaveListener(int(peer.Pid))
}

func mayHaveListener(pid int) bool {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, err := os.ReadDir(dir)
	return err != nil || slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		target, _ := os.Readlink(dir + entry.Name()) // it may just have been closed
		return target == "anon_inode:seccomp notify"
	})
}

func countFilters(pid int) (n int, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err == nil {
		_, line, _ := strings.Cut(string(status), "\nSeccomp_filters:")
		_, err = fmt.Sscan(line, &n)
	}
	return n, err
}

func peerOf(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, errors.Join(controlErr, err)
}
