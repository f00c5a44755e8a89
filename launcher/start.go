package launcher

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/launcher/internal/access"
	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/explain"
	"github.com/isolate/isolate/launcher/internal/gitguard"
	"github.com/isolate/isolate/launcher/internal/history"
	"github.com/isolate/isolate/launcher/internal/judge"
	"github.com/isolate/isolate/launcher/internal/limits"
	"github.com/isolate/isolate/launcher/internal/masking"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/launcher/internal/remount"
	"github.com/isolate/isolate/launcher/internal/sshagent"
	"github.com/isolate/isolate/launcher/internal/system"
	"github.com/isolate/isolate/launcher/internal/view"
	"github.com/isolate/isolate/launcher/internal/writes"
)

// hangPatience is how long [Run] lets a sandbox take to obey a request to end.
const hangPatience = time.Second

// start plans the sandbox and hands the plan to the back end. It does not wait for the
// sandbox to be built.
//
// Until stopWatching is called, the end of ctx kills the whole sandbox after patience.
// That reaches even a PID 1 that hangs in a mount. stopWatching is never nil.
func (s *Sandbox) start(ctx context.Context, patience time.Duration) (stopWatching func() (killed bool), err error) {
	stopWatching = func() bool { return false }
	if !initialized.Load() {
		return stopWatching, ErrNotInitialized
	}
	if err := ctx.Err(); err != nil {
		return stopWatching, err
	}
	deltaErr := s.adoptDelta()
	err = s.startBackend()
	at, siteErr := site.Here(s.policy, s.options.dir)
	tell := s.tellOnce()
	build := func(started error) error {
		stopWatching()
		stopWatching = func() bool { return false }
		if err := cmp.Or(started, deltaErr, siteErr); err != nil {
			return err
		}
		stopWatching = killWhenDone(ctx, patience, s.backend)
		return s.build(ctx, at, tell)
	}
	err = build(err)
	if denied := s.namespacesDenied(ctx, err); denied != nil {
		err = s.fallBack(denied, build)
	}
	if err != nil {
		// A refusal is logged too, unless the log's place may be what was wrong.
		untrusted := at.Untrusted()
		if at.Caller.Dir == "" {
			untrusted = []string{"/"}
		}
		_ = s.recorder.Open(at.Policy, s.singleCommandArgv, untrusted) // the refusal is the error to report
		return stopWatching, err
	}
	return stopWatching, s.recorder.Open(at.Policy, s.singleCommandArgv, nil) // the plan has checked its place
}

// killWhenDone kills b once ctx has been done for patience, unless stop is called first.
func killWhenDone(ctx context.Context, patience time.Duration, b backend.Backend) (stop func() (killed bool)) {
	stopped, verdict := make(chan struct{}), make(chan bool, 1)
	cancel := context.AfterFunc(ctx, func() {
		select {
		case <-stopped:
			verdict <- false
		case <-time.After(patience):
			b.Kill()
			verdict <- true
		}
	})
	return func() bool {
		close(stopped)
		return !cancel() && <-verdict
	}
}

// build takes the sandbox from its site to the back end.
func (s *Sandbox) build(ctx context.Context, at site.Site, tell func(notices []string)) error {
	if system.Wanted(at.Policy) {
		opened, err := system.Open(ctx, &at, system.Options{Keep: s.options.systemDir, Notify: s.recorder.Notify})
		if err != nil {
			return err
		}
		s.system = opened
	}
	if err := s.layOut(at); errors.Is(err, unix.ENOSYS) {
		return backend.Explain(err)
	} else if err != nil {
		return err
	}
	tell(append(at.Policy.Notices(), s.plan.Notices...))
	showsLimits := limits.Shown(at.Policy.Limits())
	if showsLimits {
		if err := s.applyAndShowLimits(at.Policy.Limits()); err != nil {
			return err
		}
	}
	spec := s.plan.Spec()
	if !s.single {
		spec.ScratchSize = limits.ScratchSize(at.Policy.Limits())
	}
	if at.Policy.Sandbox().Explain || s.asker != nil {
		s.access = access.New(s.plan, s.rootOpener())
	}
	if at.Policy.Sandbox().Explain {
		if err := explain.Check(); err != nil {
			return err
		}
		s.explainer = explain.New(view.View{Plan: s.plan, Backend: s.backend}, s.access, s.recorder, spec)
	}
	if err := s.backend.Setup(spec); err != nil {
		return err
	}
	if s.mediator != nil {
		s.configureMediator()
	}
	// The rest is done while the back end is busy mounting.
	s.judge = judge.New(view.View{Plan: s.plan, Backend: s.backend, Fresh: s.single}, s.recorder)
	s.home = newLeftovers(view.View{Plan: s.plan, Backend: s.backend}, s.singleCommandArgv)
	s.git.Attach(s.backend)
	s.askForPaths()
	if s.landlock() == nil {
		s.keeper = remount.Start(s.plan, s.backend, s.recorder, s.git.LiveCovers, s.masks.Moved, s.asked.Covers)
	}
	s.git.Watch(s.writes.Deferred())
	var err error
	if s.history, err = history.Start(s.plan, s.git.Repositories(), s.options.openGit, s.recorder); err != nil {
		return err
	}
	if showsLimits {
		return nil
	}
	return s.limits.Apply(s.recorder.ID, at.Policy.Limits(), s.backend.PID)
}

// layOut plans what the policy grants, and then has each feature add to the plan. The
// order matters: what protects comes after what shows, and the file rules see it all.
func (s *Sandbox) layOut(at site.Site) (err error) {
	o := s.options
	if err := s.startAsking(at); err != nil {
		return err
	}
	if s.plan, err = plan.NewOn(s.system.ForPlan(), at); err != nil {
		return err
	}
	if err := s.checkSecrets(); err != nil {
		return err
	}
	s.plan.WithoutMounts, s.plan.TemporaryRoot = s.landlock() != nil, o.temporaryRoot
	if s.single {
		s.plan.SendEarlyMounts(s.backend.Begin)
	}
	if err := s.plan.CreateFolders(); err != nil {
		return err
	}
	if err := s.plan.AddHome(o.homeDir); err != nil {
		return err
	}
	s.plan.AddToolchains()
	s.plan.AddConfigFiles()
	if err := s.plan.AddCaches(); err != nil {
		return err
	}
	if !o.openGit {
		if s.git, err = gitguard.Plan(s.plan, s.recorder); err != nil {
			return err
		}
	}
	if err := s.plan.ChooseFilters(); err != nil {
		return err
	}
	if err := s.plan.GuardOwnFiles(o.hidden); err != nil {
		return err
	}
	if s.masks, err = masking.Plan(s.plan, s.recorder, s.single); err != nil {
		return err
	}
	if err := s.writes.Plan(s.plan, writes.Options{OpenGit: o.openGit, Announce: s.single, Base: o.delta}); err != nil {
		return err
	}
	if err := s.plan.GuardRootFolder(); err != nil {
		return err
	}
	if err := s.network.Plan(s.plan); err != nil {
		return err
	}
	if s.sshAgent, err = sshagent.Plan(s.plan, s.recorder); err != nil {
		return err
	}
	s.plan.GuardUnasked()
	if s.forWorker {
		s.git.ForgoCopies() // a guest runs no git, and could not follow the symlink to a copy
	}
	s.git.AddCopies(s.plan)
	s.plan.PlaceDiscardedWrites()
	if err := s.plan.ClearKeptHome(o.homeDir != ""); err != nil || s.landlock() == nil {
		return err
	}
	return s.landlock().Relocate(s.plan)
}
