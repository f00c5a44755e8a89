package launcher

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/isolate/isolate/cgroups"
	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/launcher/internal/stdio"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// A Sandbox runs commands. Files and background processes last from one command
// to the next, and the limits on memory, CPU share and pids bind them all
// together. Its methods may be called from many goroutines.
type Sandbox struct {
	id     string
	policy *policy.Policy
	options
	// single is set when only one command will run.
	single bool
	only   []string // that command
	// job is set when that command stands in for this process.
	job *stdio.Job

	plan     *plan.Plan
	spec     nsinit.Spec
	init     *nsinit.Init
	group    *cgroups.Group // nil where the host offers none
	rlimits  []nsinit.Rlimit
	enforced report.Enforced
	secrets  secrets
	log      *audit.Log // nil if none is kept
	programs func() (*programs, error)
	writes   *deferredWrites // nil unless writes go to a delta
	// offlineTries counts attempts to use a network that is not there.
	offlineTries atomic.Int64
	// gates are the goroutines that judge execve calls.
	gates sync.WaitGroup
	// whileBuilding steps run before the first command, while PID 1 is busy mounting.
	whileBuilding []func()
	// cleanups run last to first, when no process is left.
	cleanups []func() error
	// lastLooks run before that, while files can still be opened inside.
	lastLooks []func()
	// whenSettled are cleanups that can run sooner, while the kernel takes the namespaces
	// apart, if settled says that the workspace can no longer change.
	whenSettled []func()
	settled     bool
	// openHome opens the private home, once. It is nil for any other home.
	openHome func() (*os.File, error)
	// afterCommand steps run after each command unless it is the only one, and may
	// run concurrently.
	afterCommand []func()

	running  sync.WaitGroup
	closing  sync.Once
	closeErr error

	mu         sync.Mutex
	closed     bool
	commands   int
	spareLeaf  *cgroups.Group
	retired    []*cgroups.Group
	executions []*execution
	// cutShort is set when a limit ended the last command, so that what it wrote
	// may be half done.
	cutShort bool
	summary  Summary
}

// Start starts a sandbox. ctx bounds only the start; the sandbox lasts until
// [Sandbox.Close], or until this process ends.
func Start(ctx context.Context, p *policy.Policy, opts ...Option) (*Sandbox, error) {
	s := newSandbox(p, opts)
	err := s.start(ctx)
	if err == nil {
		stop := context.AfterFunc(ctx, s.init.Kill)
		if err = s.ready(); !stop() {
			err = ctx.Err()
		}
	}
	if err != nil {
		err = s.secrets.maskError(err)
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func newSandbox(p *policy.Policy, opts []Option) *Sandbox {
	if p == nil {
		p = policy.Default()
	}
	var id [8]byte
	rand.Read(id[:])
	s := &Sandbox{id: hex.EncodeToString(id[:]), policy: p, options: collect(opts), secrets: findSecrets(p, os.Environ())}
	s.programs = sync.OnceValues(s.findPrograms)
	notify := s.notify
	s.notify = func(text string) {
		s.secrets.mask(&text)
		notify(text)
	}
	return s
}

// ID returns the name that the sandbox has in reports.
func (s *Sandbox) ID() string { return s.id }

// Root returns the workspace's path, which is the same inside and out. It is
// empty if there is no workspace.
func (s *Sandbox) Root() string { return s.plan.Root }

// Workdir returns the folder that commands start in.
func (s *Sandbox) Workdir() string { return s.plan.Workdir }

// OpenFile is like [os.OpenFile] for a path as the sandbox's commands see it, with
// their permissions. A relative name starts at [Sandbox.Workdir]. Nothing in /proc
// can be opened, nor anything through it.
func (s *Sandbox) OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error) {
	f, err := s.init.Open(s.inside(name), flag, perm)
	if errors.Is(err, nsinit.ErrGone) {
		err = &fs.PathError{Op: "open", Path: name, Err: ErrClosed}
	}
	return f, err
}

// Idle reports whether no command is running and none has left a process behind.
func (s *Sandbox) Idle() bool {
	s.mu.Lock()
	running := len(s.executions)
	s.mu.Unlock()
	return running == 0 && !s.init.HasChildren()
}

// inside makes a path absolute. It keeps any "..", which only the kernel can
// resolve.
func (s *Sandbox) inside(name string) string {
	switch {
	case name == "":
		return s.plan.Workdir
	case path.IsAbs(name):
		return name
	}
	return s.plan.Workdir + "/" + name
}

// Close kills every process in the sandbox and removes every trace of it. Commands
// that were running return [ErrClosed]. Later calls return the same result.
func (s *Sandbox) Close() error {
	s.closing.Do(func() {
		s.closeErr = s.secrets.maskError(s.tearDown())
		s.record(audit.Closed{Connections: s.Summary().Connections})
		s.secrets.wipe()
	})
	return s.closeErr
}

func (s *Sandbox) tearDown() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	for _, look := range s.lastLooks {
		look()
	}
	if s.init != nil {
		s.init.Kill()
	}
	s.running.Wait()
	var errs []error
	// The cgroup goes while the kernel takes the namespaces apart.
	if s.group != nil {
		errs = append(errs, s.group.Remove())
	}
	if s.settled {
		for _, step := range s.whenSettled {
			step()
		}
	}
	if s.init != nil {
		s.init.Close()
	}
	s.gates.Wait()
	for _, cleanup := range slices.Backward(s.cleanups) {
		errs = append(errs, cleanup())
	}
	if s.plan != nil {
		s.plan.Close()
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("close the sandbox: %w", err)
	}
	return nil
}

// onClose adds a step to Close. It must be called while starting, or for a command.
func (s *Sandbox) onClose(cleanup func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}
