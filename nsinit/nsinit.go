// Package nsinit is the mechanism beneath package launcher: it starts a sandbox's
// PID 1, has it carry out a [Spec], and runs commands in it. It makes no policy
// decision, and a Spec is only as safe as its author made it. Programs that embed
// isolate want package launcher.
//
// Importing this package makes the program able to serve as PID 1: when it is
// re-executed as such, it never reaches main.
package nsinit

import (
	"errors"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	_ "github.com/isolate/isolate/nsinit/internal/pid1" // takes over when re-executed
	"github.com/isolate/isolate/nsinit/internal/supervisor"
	"github.com/isolate/isolate/nsinit/internal/wire"
)

type (
	// Spec describes a sandbox.
	Spec = wire.Spec
	// Mount is one step in building a sandbox's file tree.
	Mount = wire.Mount
	// Network is the way from a sandbox to the launcher's relay.
	Network = wire.Network
	// Command describes a process to start.
	Command = wire.Command
	// Rlimit is a resource limit of a [Command].
	Rlimit = wire.Rlimit
	// Exit is how a command ended.
	Exit = wire.Exit
	// Failure is an error that happened inside.
	Failure = wire.Failure
)

// The kinds of [Mount].
const (
	Bind    = wire.Bind
	Device  = wire.Device
	Scratch = wire.Scratch
	Folder  = wire.Folder
	File    = wire.File
	Symlink = wire.Symlink
	Proc    = wire.Proc
	Ptys    = wire.Ptys
	Pin     = wire.Pin
	Mask    = wire.Mask
	Overlay = wire.Overlay
	Fuse    = wire.Fuse
	Reopen  = wire.Reopen
	Divert  = wire.Divert
)

// ErrGone is the error of calls on a sandbox whose PID 1 has ended.
var ErrGone = errors.New("the sandbox is closed")

// Init is a running PID 1, or the supervisor of [StartSupervisor]. Once [Init.Setup] has returned, its methods may be called
// from many goroutines.
type Init struct {
	*child
	// mark is that of the spec.
	mark       uint64
	sealedCopy func() (*os.File, error)
	setup      *Process
	gone       chan struct{}
	// mounting lets one call of Mount at a time use the sandbox's own folder.
	mounting sync.Mutex
	reaped   sync.Once

	mu      sync.Mutex
	killed  bool
	lastID  uint64
	pending map[uint64]*Process // nil once PID 1 is gone
}

// PID returns the process id of PID 1 on the host.
func (i *Init) PID() int { return int(i.pid) }

// Gone is closed when PID 1 has ended.
func (i *Init) Gone() <-chan struct{} { return i.gone }

// Begin has PID 1 make some mounts while the caller is still planning the others. It may come
// once, before [Init.Setup]. That saves time if the spec's mounts start with the very same
// ones, and it has neither an image nor a size. Otherwise PID 1 starts over.
func (i *Init) Begin(mounts []Mount) {
	_ = i.conn.Send(&wire.Message{Op: wire.Begin, Spec: &Spec{Mounts: mounts}}) // Setup tells why PID 1 did not start
}

// Setup sends the spec, which must mount /proc. It must come before all calls but Begin, and after
// an error only Close may follow. It does not wait for the sandbox to be built:
// later calls queue up behind it.
func (i *Init) Setup(spec *Spec) error {
	if err := i.await(); err != nil {
		return err
	}
	// Only the built-in filters are known to refuse the key calls.
	if i.keyring == 0 && len(spec.Filters.Init) == 0 && hasKeyrings() {
		return errSharedKeyring
	}
	i.mark = spec.Mark
	i.setup = i.call(&wire.Message{Op: wire.Setup, Spec: spec, CPUs: i.cpus})
	go i.receive()
	return nil
}

var errSharedKeyring = errors.New("no keyring could be made for the sandbox, and its seccomp profile may let commands use yours\n  raise the sysctl kernel.keys.maxkeys, or use a built-in profile")

func hasKeyrings() bool {
	_, err := unix.KeyctlGetKeyringID(unix.KEY_SPEC_SESSION_KEYRING, false)
	return !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.ENOSYS)
}

// Ready waits until the sandbox is built.
func (i *Init) Ready() error {
	_, err := i.setup.Wait()
	return err
}

// Run starts a command. The files in c remain the caller's.
func (i *Init) Run(c *Command) *Process {
	return i.call(&wire.Message{Op: wire.Run, Command: c})
}

// Open opens an absolute path as a command would, but for files in /proc. The
// file does not block. With both O_CREAT and O_DIRECTORY it makes a folder, and opens that
// with O_PATH.
func (i *Init) Open(path string, flags int, perm fs.FileMode) (*os.File, error) {
	p := i.call(&wire.Message{Op: wire.Open, Path: path, Flags: flags, Mode: uint32(perm.Perm())})
	_, err := p.Wait()
	var failure *Failure
	if errors.As(err, &failure) && failure.Errno != 0 {
		err = failure.Errno
	}
	if err == nil && len(p.files) != 1 {
		err = unix.EPROTO
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return p.files[0], nil
}

// ErrNotFolder is the error of [Init.ChmodFolder] for anything but a folder.
const ErrNotFolder = wire.NotFolder

// ChmodFolder gives a folder the mode bits of chmod(2), with no more rights than a command
// has. root and dir are the root of a command's process and the folder where a relative
// path starts; an empty path stands for dir. flags may be O_NOFOLLOW. It follows no link
// in /proc.
func (i *Init) ChmodFolder(root, dir *os.File, path string, flags int, mode uint32) error {
	if root == nil || dir == nil {
		return unix.EBADF
	}
	_, err := i.call(&wire.Message{Op: wire.Chmod, Files: []*os.File{root, dir}, Path: path, Flags: flags, Mode: mode}).Wait()
	return err
}

// HasChildren reports whether any process but PID 1 is in the sandbox.
func (i *Init) HasChildren() bool {
	_, err := i.call(&wire.Message{Op: wire.Count}).Wait()
	return err == nil
}

// Kill starts to kill everything in the sandbox. It may be called during [Init.Setup].
func (i *Init) Kill() {
	i.mu.Lock()
	defer i.mu.Unlock()
	// The pid cannot be in use again before Close reaps it.
	if !i.killed {
		i.killed = true
		i.kill()
	}
}

// Close kills everything in the sandbox, and returns when it is all gone.
func (i *Init) Close() {
	i.Kill()
	i.reaped.Do(func() {
		if orderly := i.release(); !orderly && i.supervises {
			supervisor.KillMarked(i.mark)
		}
	})
}

// reap waits for a child, and reports whether it exited with 0.
func reap(pid int) (orderly bool) {
	for {
		var status unix.WaitStatus
		if _, err := unix.Wait4(pid, &status, 0, nil); !errors.Is(err, unix.EINTR) {
			return err == nil && status == 0
		}
	}
}

func (i *Init) call(m *wire.Message) *Process {
	p := &Process{init: i, done: make(chan struct{}), stops: make(chan unix.Signal, 8)}
	i.mu.Lock()
	gone := i.pending == nil
	if !gone {
		i.lastID++
		p.id, m.ID = i.lastID, i.lastID
		i.pending[p.id] = p
	}
	i.mu.Unlock()
	if gone {
		p.finish(ErrGone)
	} else if err := i.conn.Send(m); err != nil && !errors.Is(err, unix.EPIPE) && i.take(p.id) != nil {
		// After EPIPE, receive finds out why, which may be a failed set-up.
		p.finish(err)
	}
	return p
}

func (i *Init) take(id uint64) *Process {
	i.mu.Lock()
	defer i.mu.Unlock()
	p := i.pending[id]
	delete(i.pending, id)
	return p
}

// receive hands PID 1's answers to those who wait for them.
func (i *Init) receive() {
	for {
		m, err := i.conn.Receive()
		if err != nil {
			break
		}
		i.deliver(m)
	}
	i.conn.Close()
	close(i.gone)
	i.mu.Lock()
	pending := i.pending
	i.pending = nil
	i.mu.Unlock()
	for _, p := range pending {
		p.finish(ErrGone)
	}
}

func (i *Init) deliver(m *wire.Message) {
	if m.Op == wire.Stopped {
		i.mu.Lock()
		defer i.mu.Unlock()
		if p := i.pending[m.ID]; p != nil {
			select {
			case p.stops <- m.Signal:
			default:
			}
		}
		return
	}
	i.mu.Lock()
	killed := i.killed
	i.mu.Unlock()
	switch p := i.take(m.ID); {
	case p == nil:
		m.CloseFiles()
	case killed && i.supervises: // it still answers, for the commands that it kills
		m.CloseFiles()
		p.finish(ErrGone)
	case m.Failure != nil:
		p.finish(m.Failure)
	default:
		p.files = m.Files
		if m.Exit != nil {
			p.exit = *m.Exit
		}
		p.finish(nil)
	}
}
