package server

import (
	"context"
	"net"
	"path/filepath"

	"github.com/isolate/isolate/internal/localsocket"
	"github.com/isolate/isolate/internal/xdg"
)

// DefaultSocket is in the state folder, which no sandbox of any isolate can see.
func DefaultSocket() (string, error) {
	dir, err := xdg.State()
	return filepath.Join(dir, "server.sock"), err
}

type sandboxedKey struct{}

// markSandboxed marks a connection that may come from a sandbox. This server's own
// cannot see the socket, but that of an `isolate run` beside it knows nothing of it.
func markSandboxed(ctx context.Context, conn net.Conn) context.Context {
	if local, ok := conn.(*net.UnixConn); ok && !localsocket.FromOutside(local) {
		return context.WithValue(ctx, sandboxedKey{}, true)
	}
	return ctx
}
