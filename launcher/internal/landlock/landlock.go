// Package landlock is the back end without namespaces. It turns a plan's mounts into
// Landlock rules, gives the sandbox a home and a temporary folder on the host, and runs
// commands beneath a supervisor. It refuses a plan or a policy that it cannot enforce.
//
// Landlock can only allow a file or a whole tree. It hides no name, and cannot take a
// file out of a writable tree.
package landlock

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/rundir"
	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
)

// Weaker names what this back end does not enforce, and the other one does.
const Weaker = "the host's file names, processes and command lines show, the loopback is shared, and git's hooks and settings are checked after the run, not locked"

// Backend is a [backend.Backend]. [Backend.Relocate] must come before Setup.
type Backend struct {
	*nsinit.Init
	built chan struct{}
	// single is set if only one command will run.
	single bool
	abi    int

	// Relocate sets the next two, and Setup the rest.
	plan    *plan.Plan
	private *rundir.Folder
	ruleset *ruleset
}

// Start starts the supervisor, which comes up while the caller plans. With single, the
// sandbox is for one command.
func Start(single bool) (*Backend, error) {
	abi, err := usableABI()
	if err != nil {
		return nil, err
	}
	supervisor, err := nsinit.StartSupervisor()
	if err != nil {
		return nil, fmt.Errorf("cannot start the sandbox's supervisor: %w", err)
	}
	return &Backend{Init: supervisor, built: make(chan struct{}), single: single, abi: abi}, nil
}

// Setup makes the ruleset for the spec's mounts, or says which of them it cannot enforce.
func (b *Backend) Setup(spec *nsinit.Spec) error {
	trees, err := treesOf(spec.Mounts, b.plan)
	if err != nil {
		return err
	}
	if b.ruleset, err = newRuleset(b.abi, b.single, trees); err != nil {
		return err
	}
	// The top bit stays clear, so that a mark never reads as "no limit".
	mark := (1<<30 | rand.Uint64N(1<<30)) << 32
	err = b.Init.Setup(&nsinit.Spec{Filters: spec.Filters, Ruleset: b.ruleset.file, Private: b.private.Lock(), Mark: mark})
	if err != nil {
		return fmt.Errorf("cannot start the sandbox's supervisor: %w", err)
	}
	go func() {
		defer close(b.built)
		_ = b.Init.Ready() // Ready gives the error to whoever asks
	}()
	return nil
}

// Built is closed when the supervisor is ready, or has failed.
func (b *Backend) Built() <-chan struct{} { return b.built }

// Ready waits for that, and returns the failure.
func (b *Backend) Ready() error {
	err := b.Init.Ready()
	if errors.Is(err, nsinit.ErrGone) {
		err = errors.New("its supervisor died while it was starting")
	}
	if err != nil {
		return fmt.Errorf("cannot start the sandbox: %w", err)
	}
	return nil
}

// Start starts a command. It may open its own streams again, as through /dev/stdin.
func (b *Backend) Start(c *nsinit.Command) backend.Process {
	b.ruleset.allowStreams(c)
	return b.Run(c)
}

// Open opens a path as a command would. Unlike a command, it cannot use O_PATH to learn of
// a name outside the sandbox.
func (b *Backend) Open(path string, flags int, perm fs.FileMode) (*os.File, error) {
	if path == "/dev/pts/ptmx" {
		path = "/dev/ptmx" // on a host, only this one may be opened
	}
	if flags&unix.O_TRUNC != 0 && flags&unix.O_ACCMODE == unix.O_RDONLY {
		return nil, &fs.PathError{Op: "open", Path: path, Err: unix.EACCES} // before ABI 3, the right to read would do
	}
	f, err := b.Init.Open(path, flags, perm)
	if err != nil {
		return nil, err
	}
	if resolved, _ := os.Readlink(procPath(f)); !b.ruleset.leadsTo(resolved) {
		f.Close()
		return nil, &fs.PathError{Op: "open", Path: path, Err: unix.EACCES}
	}
	return f, nil
}

// procPath returns the name of an open file in /proc. Unlike f.Fd, it leaves f non-blocking.
func procPath(f *os.File) (path string) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { path = "/proc/self/fd/" + strconv.Itoa(int(fd)) }) // a closed file has no name
	}
	return path
}

// ChmodFolder fails, since Landlock would not confine the change.
func (b *Backend) ChmodFolder(_, _ *os.File, _ string, _ int, _ uint32) error { return unix.EPERM }

// Mount fails, since there are no mounts.
func (b *Backend) Mount(nsinit.Mount) error { return errors.ErrUnsupported }

// Close kills everything in the sandbox, and removes its home and temporary folder.
func (b *Backend) Close() {
	b.Init.Close()
	if b.ruleset != nil {
		b.ruleset.file.Close()
	}
	if b.private != nil {
		_ = b.private.Remove() // gc takes what stays
	}
}

// Trees returns the resolved paths beneath which commands may read, and those beneath which
// they may write too. The second list has the devices. It must follow Setup.
func (b *Backend) Trees() (readable, writable []string) {
	for _, t := range b.ruleset.trees {
		if t.access == reading {
			readable = append(readable, t.path)
		} else {
			writable = append(writable, t.path)
		}
	}
	return readable, writable
}

// Covers says which of these the ruleset holds. The rest is for the seccomp listener. It
// must follow Setup.
func (b *Backend) Covers() (truncation, signals bool) {
	handled := b.ruleset.handled
	return handled.HandledAccessFS&truncate != 0, handled.Scoped&scopeSignals != 0
}

// SharesProcessList marks this back end as one whose commands are among the host's processes.
func (*Backend) SharesProcessList() {}
