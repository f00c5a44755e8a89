package server

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/localsocket"
	"github.com/isolate/isolate/internal/rundir"
	"github.com/isolate/isolate/internal/xdg"
)

// PrivateSocket returns a new path for the socket of a server that belongs to one client.
// Call remove once the server has stopped.
//
// The path is in the state folder, which no sandbox sees. A user who has no such folder gets
// a temporary one, which `isolate gc` removes if the server is killed.
func PrivateSocket() (path string, remove func() error, err error) {
	name := strings.ToLower(rand.Text()[:10]) + ".sock"
	if state, err := xdg.State(); err == nil {
		dir := filepath.Join(state, "servers")
		if os.MkdirAll(dir, 0o700) == nil && unix.Access(dir, unix.W_OK) == nil {
			removeAbandonedSockets(dir)
			return filepath.Join(dir, name), func() error { return nil }, nil // the listener removes its socket
		}
	}
	folder, err := rundir.Create("server", func(string) bool { return false })
	if err != nil {
		return "", nil, errors.New("there is no place for the server's socket\n  name a writable folder in XDG_STATE_HOME or TMPDIR")
	}
	return filepath.Join(folder.Path, name), folder.Remove, nil
}

// removeAbandonedSockets removes the sockets of servers that were killed. It leaves a new
// socket alone, since its server may be about to listen.
func removeAbandonedSockets(dir string) {
	for _, entry := range hostpath.List(dir) {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Minute {
			_ = localsocket.RemoveStale(filepath.Join(dir, entry.Name())) // it fails for one that is in use
		}
	}
}
