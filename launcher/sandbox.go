package launcher

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/launcher/internal/access"
	"github.com/isolate/isolate/launcher/internal/asking"
	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/explain"
	"github.com/isolate/isolate/launcher/internal/gitguard"
	"github.com/isolate/isolate/launcher/internal/history"
	"github.com/isolate/isolate/launcher/internal/judge"
	"github.com/isolate/isolate/launcher/internal/limits"
	"github.com/isolate/isolate/launcher/internal/masking"
	"github.com/isolate/isolate/launcher/internal/mediate"
	"github.com/isolate/isolate/launcher/internal/network"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/launcher/internal/remount"
	"github.com/isolate/isolate/launcher/internal/sshagent"
	"github.com/isolate/isolate/launcher/internal/system"
	"github.com/isolate/isolate/launcher/internal/writes"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// A Sandbox runs commands. Files and background processes last from one command
// to the next, and the limits on memory, CPU share and pids bind them all
// together. Its methods may be called from many goroutines.
type Sandbox struct {
	// policy is as the caller gave it. The plan has it rooted.
	policy  *policy.Policy
	options options
	// single is set when only one command will run, which is singleCommandArgv.
	single            bool
	singleCommandArgv []string
	// forWorker is set when that command is the worker of a WASM guest.
	forWorker bool

	// The next five are nil if the start failed before them.
	backend backend.Backend
	plan    *plan.Plan
	judge   *judge.Judge
	home    *leftovers
	keeper  *remount.Keeper
	// mediator is set under the Landlock back end.
	mediator *mediate.Mediator

	// The next two are nil unless the policy needs them.
	access    *access.Judge
	explainer *explain.Explainer

	recorder *record.Recorder
	system   *system.System // nil on the host's
	git      *gitguard.Guard
	history  *history.Guard
	masks    *masking.Masks
	writes   *writes.Writes
	network  *network.Network
	sshAgent *sshagent.Agent
	limits   limits.Limits
	// asker and asked are nil without sandbox.ask.
	asker *asking.Asker
	asked *asking.Paths

	// running counts the commands, and the work that goes on after one has ended.
	running   sync.WaitGroup
	processes processList
	closing   sync.Once
	closeErr  error

	mu     sync.Mutex
	closed bool
	// chosen is what Commit or Discard has put in the place of the policy's mode of writing.
	chosen *policy.WriteMode
	forced bool

	// heldBack is set if writes that were to be merged are kept for what they do to git's history.
	heldBack atomic.Bool
}

// Summary is what happened in a sandbox apart from any one command.
type Summary struct {
	// Violations and Connections date from between commands, or from closing.
	Violations  []report.Violation
	Connections []report.Connection
	// Delta is the id of the writes that were kept, if any were.
	Delta string
	// Unmerged is set when writes that were to be merged were not, or not all.
	Unmerged bool
}

// Start starts a sandbox. ctx bounds only the start; the sandbox lasts until
// [Sandbox.Close], or until this process ends.
func Start(ctx context.Context, p *policy.Policy, opts ...Option) (*Sandbox, error) {
	s := newSandbox(p, opts)
	stopWatching, err := s.start(ctx, 0)
	if err == nil {
		err = s.backend.Ready()
	}
	if killed := stopWatching(); killed {
		err = ctx.Err()
	}
	if err != nil {
		err, s.home = s.recorder.Secrets.MaskError(err), nil
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func newSandbox(p *policy.Policy, opts []Option) *Sandbox {
	p, o := orDefault(p), collect(opts)
	recorder := record.NewWithSecrets(p, o.secrets, o.notify)
	s := &Sandbox{policy: p, options: o, recorder: recorder, writes: writes.New(recorder), network: network.New(recorder, o.onDenial)}
	s.network.FreePorts = o.freePorts
	return s
}

// ID returns the name that the sandbox has in reports.
func (s *Sandbox) ID() string { return s.recorder.ID }

// Root returns the workspace's path, which is the same inside and out. It is
// empty if there is no workspace.
func (s *Sandbox) Root() string { return s.plan.Root }

// Workdir returns the folder that commands start in.
func (s *Sandbox) Workdir() string { return s.plan.Workdir }

// TempDir returns the sandbox's own folder for temporary files. That is /tmp, except under
// Landlock, where /tmp is the host's.
func (s *Sandbox) TempDir() string {
	if b := s.landlock(); b != nil {
		return b.TempDir()
	}
	return "/tmp"
}

// Idle reports whether no command is running and none has left a process behind.
func (s *Sandbox) Idle() bool { return s.recorder.Idle() && !s.backend.HasChildren() }

// Summary returns what has been found so far. It is complete after Close.
func (s *Sandbox) Summary() Summary {
	violations, connections := s.recorder.Between()
	outcome := s.writes.Outcome()
	return Summary{Violations: violations, Connections: connections, Delta: outcome.Kept, Unmerged: outcome.Unmerged || s.heldBack.Load()}
}

// Close kills every process in the sandbox and removes every trace of it. Commands
// that were running return [ErrClosed]. Later calls return the same result.
func (s *Sandbox) Close() error {
	s.closing.Do(func() {
		s.closeErr = s.recorder.Secrets.MaskError(s.tearDown(false))
		s.recorder.Close()
	})
	return s.closeErr
}

// tearDown ends the sandbox, and closes its features in the reverse order of layOut. If
// it is known to be empty of processes, git is checked while the kernel takes it apart.
func (s *Sandbox) tearDown(empty bool) error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.asker.Close()
	if s.backend == nil {
		return nil
	}
	s.explainer.Close()
	s.home.nameLeftovers(s.recorder.Notify)
	if !empty && (s.single || !s.recorder.Attended()) {
		s.git.StopGit()
	}
	s.backend.Kill()
	s.keeper.Close()
	s.running.Wait()
	limitsErr := s.limits.Close()
	if empty && !s.writes.Deferred() {
		s.git.Close()
		s.history.Close()
	}
	s.backend.Close()
	if s.judge != nil {
		s.judge.Close()
	}
	s.sshAgent.Close()
	if s.mediator != nil {
		s.mediator.Close()
	}
	s.asked.Close()
	s.access.Close()
	networkErr := s.network.Close()
	if s.options.temporaryRoot && s.writes.Deferred() {
		s.choose(policy.WritesDiscard, false)
	}
	s.reviewHistory()
	_ = s.writes.Use(func(d *delta.Delta) error { s.git.WatchMerge(d); return nil }) // it cannot fail
	writesErr := s.writes.Close()
	s.git.Close()
	s.history.Close()
	s.masks.Close()
	s.git.Settle(s.fateOfWrites(writesErr))
	if s.plan != nil {
		if writesErr == nil {
			s.settleCaches()
		}
		s.plan.Close()
	}
	s.system.Close()
	if err := errors.Join(limitsErr, networkErr, writesErr); err != nil {
		return fmt.Errorf("close the sandbox: %w", err)
	}
	return nil
}

// enter holds off Close until s.running.Done is called, unless it is too late.
func (s *Sandbox) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.running.Add(1)
	}
	return !s.closed
}

// explainInitDeath returns the failure of the sandbox as a whole, if that lies behind err.
func (s *Sandbox) explainInitDeath(err error) error {
	if !errors.Is(err, nsinit.ErrGone) {
		return err
	}
	s.mu.Lock()
	closed := s.closed
	s.mu.Unlock()
	if closed {
		return ErrClosed
	}
	if err := s.backend.Ready(); err != nil {
		return err
	}
	return fmt.Errorf("%w: its PID 1 was killed", ErrClosed)
}
