package launcher

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/diagnose"
	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/landlock"
	"github.com/isolate/isolate/launcher/internal/limits"
	"github.com/isolate/isolate/launcher/internal/network"
	"github.com/isolate/isolate/launcher/internal/writes"
	"github.com/isolate/isolate/policy"
)

// startBackend starts the back end that the policy names, which comes up while the sandbox
// is planned. After an error there is none.
func (s *Sandbox) startBackend() (err error) {
	if s.policy.Sandbox().Backend == policy.BackendLandlock {
		return s.startLandlock()
	}
	s.backend, err = backend.Namespaces(s.policy.Sandbox().AsRoot)
	return err
}

func (s *Sandbox) startLandlock() error {
	if err := landlock.Check(s.policy); err != nil {
		return err
	}
	if err := s.startMediator(); err != nil {
		return err
	}
	b, err := landlock.Start(s.single)
	if err == nil {
		s.backend, s.limits.SharesUser = b, true
	}
	return err
}

// landlock returns the back end if it is that one, and otherwise nil.
func (s *Sandbox) landlock() *landlock.Backend {
	b, _ := s.backend.(*landlock.Backend)
	return b
}

// backendName returns the value of [report.Enforced.Backend].
func (s *Sandbox) backendName() string {
	if s.landlock() != nil {
		return string(policy.BackendLandlock)
	}
	return string(policy.BackendNamespaces)
}

// namespacesDenied returns why this host grants no namespaces, if the policy allows Landlock
// in their place. err is the result of building the sandbox with namespaces so far.
//
// The failure of this sandbox only raises the question. The answer comes from another, which
// has nothing of the workspace or the policy in it, so that neither can cause the fall-back.
func (s *Sandbox) namespacesDenied(ctx context.Context, err error) *diagnose.Error {
	if s.policy.Sandbox().Backend != policy.BackendAuto {
		return nil
	}
	// Elsewhere, the start goes on while the back end is still mounting.
	if err == nil && (isClosed(s.backend.Built()) || diagnose.MayRefuseLate()) {
		select {
		case <-s.backend.Built():
			err = s.backend.Ready()
		case <-time.After(hangPatience): // it may hang for good, which must not keep signals from ending it
			return backend.NamespacesDenied()
		case <-ctx.Done():
		}
	}
	if _, fromBackend := errors.AsType[*diagnose.Error](err); !fromBackend {
		return nil
	}
	return backend.NamespacesDenied()
}

// fallBack drops the sandbox of namespaces, and has build make one with Landlock.
func (s *Sandbox) fallBack(denied *diagnose.Error, build func(started error) error) error {
	s.home = nil // no command has run
	if err := s.tearDown(false); err != nil {
		return errors.Join(denied, err)
	}
	s.closed, s.limits, s.system = false, limits.Limits{}, nil
	s.backend, s.plan, s.judge, s.keeper, s.git, s.history, s.masks = nil, nil, nil, nil, nil, nil, nil
	s.access, s.explainer, s.sshAgent = nil, nil, nil
	s.writes, s.network = writes.New(s.recorder), network.New(s.recorder, s.options.onDenial)
	notStarted := s.startLandlock()
	switch err := build(notStarted); {
	case notStarted != nil || errors.Is(err, landlock.ErrRefused):
		return fmt.Errorf("%w\n%w", denied, err)
	case err != nil:
		return err // namespaces would not have helped, as with a limit that has no cgroup
	}
	s.recorder.Notify("this host grants no namespaces, so the sandbox uses Landlock, which is weaker: " + landlock.Weaker)
	return nil
}

// tellOnce returns a function that gives the user a plan's notices, but for those that the
// plan before a fall-back had too.
func (s *Sandbox) tellOnce() func(notices []string) {
	var told []string
	return func(notices []string) {
		for _, notice := range notices {
			if !slices.Contains(told, notice) {
				s.recorder.Notify(notice)
			}
		}
		told = notices
	}
}

// rootOpener returns what opens the sandbox's root folder, or nil if that is the host's.
func (s *Sandbox) rootOpener() func() (*os.File, error) {
	if s.landlock() != nil {
		return nil
	}
	return func() (*os.File, error) { return s.backend.Open("/", unix.O_PATH, 0) }
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
