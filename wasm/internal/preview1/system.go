// Package preview1 serves the calls of WASI preview 1 that take a descriptor: those on files,
// folders, streams and sockets, and poll_oneoff. Package files judges and opens every path.
//
// wazero has these calls too, over an interface for file systems. That interface cannot express
// rights, most errors, a rename between two preopened folders, or a link's own times.
package preview1

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/wasm/internal/files"
)

// System is the descriptors of one guest. It is not safe for concurrent use.
type System struct {
	// NamedPath is set once the guest has given a path to any call, and LackedFolder once
	// it has done so with no folder to start from.
	NamedPath, LackedFolder bool

	table   []*descriptor
	session *files.Session
	began   time.Time
	// call is reused, so that a call allocates nothing.
	call call
}

// New returns a system with the three streams, and from descriptor 3 the session's preopened
// folders. It takes over the session. A stream that is a [syscall.Conn] can be polled, and
// shows what kind of file it is. The guest can change none of its flags.
func New(session *files.Session, stdin io.Reader, stdout, stderr io.Writer) *System {
	s := &System{session: session, began: time.Now()}
	s.table = []*descriptor{inputStream(stdin), outputStream(stdout), outputStream(stderr)}
	for _, folder := range session.Preopen() {
		s.table = append(s.table, &descriptor{file: folder, kind: kindFolder, rights: folderRights, inheriting: folderRights | fileRights, preopened: true})
	}
	return s
}

// Close closes the guest's files. The streams stay open.
func (s *System) Close() { s.session.Close() }

// Nanotime is the guest's monotonic clock. It is never 0, which Go's runtime takes for a fault.
func (s *System) Nanotime() int64 { return int64(time.Since(s.began) + time.Second) }

// Function is one call of WASI. Each returns an errno as an i32.
type Function func(*call) error

// Lookup returns the function of a name, if this package serves it.
func Lookup(name string) (Function, bool) {
	for _, row := range [...]struct {
		name  string
		serve Function
	}{
		{"fd_advise", fdAdvise},
		{"fd_allocate", fdAllocate},
		{"fd_close", fdClose},
		{"fd_datasync", fdDatasync},
		{"fd_fdstat_get", fdFdstatGet},
		{"fd_fdstat_set_flags", fdFdstatSetFlags},
		{"fd_fdstat_set_rights", fdFdstatSetRights},
		{"fd_filestat_get", fdFilestatGet},
		{"fd_filestat_set_size", fdFilestatSetSize},
		{"fd_filestat_set_times", fdFilestatSetTimes},
		{"fd_pread", fdPread},
		{"fd_prestat_dir_name", fdPrestatDirName},
		{"fd_prestat_get", fdPrestatGet},
		{"fd_pwrite", fdPwrite},
		{"fd_read", fdRead},
		{"fd_readdir", fdReaddir},
		{"fd_renumber", fdRenumber},
		{"fd_seek", fdSeek},
		{"fd_sync", fdSync},
		{"fd_tell", fdTell},
		{"fd_write", fdWrite},
		{"path_create_directory", pathCreateDirectory},
		{"path_filestat_get", pathFilestatGet},
		{"path_filestat_set_times", pathFilestatSetTimes},
		{"path_link", pathLink},
		{"path_open", pathOpen},
		{"path_readlink", pathReadlink},
		{"path_remove_directory", pathRemoveDirectory},
		{"path_rename", pathRename},
		{"path_symlink", pathSymlink},
		{"path_unlink_file", pathUnlinkFile},
		{"poll_oneoff", pollOneoff},
		{"sock_accept", socketCall},
		{"sock_recv", socketCall},
		{"sock_send", socketCall},
		{"sock_shutdown", socketCall},
	} {
		if row.name == name {
			return row.serve, true
		}
	}
	return nil, false
}

// Call runs a function on the guest's memory, and returns its errno. A call that waits, or
// moves many bytes, is cut short when ctx ends, unless it is blocked in a stream.
func (s *System) Call(ctx context.Context, f Function, memory []byte, args []uint64) uint64 {
	for {
		s.call = call{System: s, ctx: ctx, memory: memory, args: args, vectorSpace: s.call.vectorSpace}
		// FUSE gives EINTR at a signal of Go's runtime, and no guest expects it.
		if err := f(&s.call); !errors.Is(err, unix.EINTR) || ctx.Err() != nil {
			return uint64(errnoOf(err))
		}
	}
}
