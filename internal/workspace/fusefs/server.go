// Package fusefs serves a workspace through FUSE and judges each operation as it
// happens. Every access goes beneath the root's descriptor and follows no symlink.
//
// The kernel caches names and attributes, and inotify tells it what the host has
// changed. A node stands for one inode at one path. Where the host has put another
// there, the answer is ESTALE, on which the kernel looks the path up anew.
package fusefs

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/passfd"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/report"
)

// filesystem answers the kernel's requests. What it leaves out, such as extended
// attributes, is ENOSYS, after which the kernel no longer asks.
type filesystem struct {
	fuse.RawFileSystem
	guard    *workspace.Guard
	root     beneath.Dir
	violated func(report.Violation)
	server   *fuse.Server
	// owner is the caller, and inside is what the sandbox knows the caller as.
	owner, inside fuse.Owner
	links         links
	inotify       *os.File // nil if the user has too many
	// files counts what commands hold open. maxFiles keeps them from using up the
	// descriptors of this process, which may serve other sandboxes too.
	files    atomic.Int64
	maxFiles int64
	// fileUsed is how long after started a command last looked up or opened a file.
	started  time.Time
	fileUsed atomic.Int64

	// paths is held for writing by a rename, and for reading from the time that a
	// request finds its path until it is done with it.
	paths sync.RWMutex

	mu      sync.Mutex
	nodes   map[uint64]*node
	lastID  uint64
	watches map[int32]*node
}

// Serve waits for a FUSE device to arrive on the socket channel, which it takes
// over, and serves the workspace on it. asRoot says that the caller is root there. Call
// stop once the sandbox has ended.
func Serve(guard *workspace.Guard, root beneath.Dir, channel int, asRoot bool, violated func(report.Violation)) (stop func() error, err error) {
	own, err := unix.FcntlInt(uintptr(root), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		unix.Close(channel)
		return nil, err
	}
	fs := &filesystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), guard: guard, root: beneath.Dir(own), violated: violated,
		owner:  fuse.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())},
		lastID: fuse.FUSE_ROOT_ID, watches: map[int32]*node{}, started: time.Now().Add(-listedTime),
	}
	if !asRoot {
		fs.inside = fs.owner
	}
	limit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // else the usual limit stands
	fs.maxFiles = int64(limit.Cur / 4)
	top := &node{id: fuse.FUSE_ROOT_ID, kind: unix.S_IFDIR, lookups: 1}
	fs.nodes = map[uint64]*node{top.id: top}
	done := make(chan error, 1)
	received := make(chan struct{})
	go func() {
		defer fs.root.Close()
		device, err := receive(channel)
		close(received)
		if device >= 0 {
			err = fs.serve(device, top)
		}
		done <- err
	}()
	return func() error {
		_ = unix.Shutdown(channel, unix.SHUT_RDWR) // in case no device ever came
		<-received
		unix.Close(channel)
		fs.abandon()
		select {
		case err := <-done:
			return err
		default:
			// The server ends with the mount, which a file that the caller opened in the
			// sandbox keeps alive.
			return nil
		}
	}, nil
}

// abandon waits for the requests that use a path, and has all later ones fail.
func (fs *filesystem) abandon() {
	fs.paths.Lock()
	defer fs.paths.Unlock()
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.nodes[fuse.FUSE_ROOT_ID].gone = true
}

func (fs *filesystem) serve(device int, top *node) (err error) {
	if fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err == nil {
		fs.inotify = os.NewFile(uintptr(fd), "inotify")
		defer fs.inotify.Close()
	}
	fs.server, err = fuse.NewServer(fs, "/dev/fd/"+strconv.Itoa(device), &fuse.MountOptions{
		MaxWrite: 256 << 10, MaxBackground: 16, DisableSplice: true,
		ExtraCapabilities:    fuse.CAP_DIRECT_IO_ALLOW_MMAP | fuse.CAP_READDIRPLUS_AUTO,
		DisabledCapabilities: fuse.CAP_PASSTHROUGH, Logger: log.New(io.Discard, "", 0),
	})
	if err != nil {
		return fmt.Errorf("serve the workspace: %w", err)
	}
	if fs.inotify != nil {
		fs.watch(top, ".")
		go fs.followHost()
	}
	fs.server.Serve()
	fs.closeFiles()
	return nil
}

// receive returns the descriptor that is sent on a socket, or -1.
func receive(channel int) (int, error) {
	fd, err := passfd.Receive(channel)
	if errors.Is(err, io.EOF) {
		return -1, nil
	} else if fd < 0 {
		return -1, err
	}
	// go-fuse takes /dev/fd/0 for a folder to mount on, and the caller may have
	// closed its standard streams.
	defer unix.Close(fd)
	return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
}

func (fs *filesystem) String() string { return "isolate" }

func (fs *filesystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	var st unix.Statfs_t
	err := unix.Fstatfs(int(fs.root), &st)
	*out = fuse.StatfsOut{
		Blocks: st.Blocks, Bfree: st.Bfree, Bavail: st.Bavail, Files: st.Files, Ffree: st.Ffree,
		Bsize: uint32(st.Bsize), NameLen: uint32(st.Namelen), Frsize: uint32(st.Frsize),
	}
	return status(err)
}

func status(err error) fuse.Status {
	var errno unix.Errno
	switch {
	case err == nil:
		return fuse.OK
	case errors.As(err, &errno):
		return fuse.Status(errno)
	}
	return fuse.EIO
}
