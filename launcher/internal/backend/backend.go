// Package backend is the seam between the launcher and what enforces a plan. The
// launcher decides and supervises; a back end builds the sandbox and starts processes.
package backend

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit"
)

// A Backend is one sandbox in the kernel. Once Setup has returned, its methods may be
// called from many goroutines, and Kill may be at any time. After the sandbox has ended,
// calls fail with [nsinit.ErrGone].
type Backend interface {
	// Begin may come before Setup, with mounts to make ahead of time. See [nsinit.Init.Begin].
	Begin([]nsinit.Mount)
	// Setup starts to build the sandbox, and does not wait: later calls queue up behind
	// it. It must come before the others, and after an error only Kill and Close may follow.
	Setup(*nsinit.Spec) error
	// Built is closed when the building has ended, well or not.
	Built() <-chan struct{}
	// Ready waits for that, and returns why the sandbox could not be built.
	Ready() error
	// Start starts a command, and does not wait. Its files remain the caller's.
	Start(*nsinit.Command) Process
	// Open opens an absolute path as a command would.
	Open(path string, flags int, perm fs.FileMode) (*os.File, error)
	// Remove, Rename and Symlink change names as a command would. See [nsinit.Init.Remove].
	Remove(path string) error
	Rename(from, to string) error
	Symlink(target, path string) error
	// ChmodFolder changes a folder's mode as a command would. See [nsinit.Init.ChmodFolder].
	ChmodFolder(root, dir *os.File, path string, flags int, mode uint32) error
	// Mount adds a pin or a mask to the running sandbox.
	Mount(nsinit.Mount) error
	// HasChildren reports whether any process of a command is left.
	HasChildren() bool
	// PID returns the host's id of the process that supervises the commands.
	PID() int
	// Gone is closed when the sandbox has ended.
	Gone() <-chan struct{}
	// Kill starts to kill everything in the sandbox.
	Kill()
	// Close kills everything in the sandbox, and returns when it is all gone.
	Close()
}

// AmongHostProcesses is a [Backend] whose commands have no PID namespace of their own.
type AmongHostProcesses interface {
	// Supervises tells a command's process. See [nsinit.Init.Supervises].
	Supervises(pid int) bool
	// SharesProcessList does nothing. It marks such a back end, since both have Supervises.
	SharesProcessList()
}

// A Process is a command that was started. [nsinit.Process] has each method's contract.
type Process interface {
	Done() <-chan struct{}
	Wait() (nsinit.Exit, error)
	Stops() <-chan unix.Signal
	Signal(unix.Signal)
	Terminate()
	Kill()
	Suspend()
	Resume(foreground bool)
}
