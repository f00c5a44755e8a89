package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/xdg"
)

// DefaultSocket is in the state folder, which no sandbox of any isolate can see.
func DefaultSocket() (string, error) {
	dir, err := xdg.State()
	return filepath.Join(dir, "server.sock"), err
}

// shortName names a socket through its open folder if its path is longer than a
// socket address can be.
func shortName(dir *os.File, path string) string {
	if len(path) < len(unix.RawSockaddrUnix{}.Path) {
		return path
	}
	return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
}

func dialSocket(ctx context.Context, path string) (net.Conn, error) {
	dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return new(net.Dialer).DialContext(ctx, "unix", shortName(dir, path))
}

// listenOnSocket replaces a socket that nothing listens on, and nothing else.
func listenOnSocket(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if err := removeStale(path); err != nil {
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

func removeStale(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return errors.New("something other than a socket is there")
	}
	conn, err := dialSocket(context.Background(), path)
	if err == nil {
		conn.Close()
		return errors.New("another server is listening there\n  stop it, or choose another path with --socket")
	}
	if !errors.Is(err, unix.ECONNREFUSED) {
		return err
	}
	return os.Remove(path)
}

type sandboxedKey struct{}

// markSandboxed marks a connection that may come from a sandbox. This server's own
// cannot see the socket, but that of an `isolate run` beside it knows nothing of it.
func markSandboxed(ctx context.Context, conn net.Conn) context.Context {
	if local, ok := conn.(*net.UnixConn); ok && !fromOutside(local) {
		return context.WithValue(ctx, sandboxedKey{}, true)
	}
	return ctx
}

func fromOutside(conn *net.UnixConn) bool {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	var peer *unix.Ucred
	if raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }) != nil || err != nil {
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
