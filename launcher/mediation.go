package launcher

import (
	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/launcher/internal/mediate"
)

// Under the Landlock back end, a mediator answers the calls that Landlock does not check.

// startMediator gives the sandbox its mediator, and has its network do without a namespace.
// It must come before the network is planned.
func (s *Sandbox) startMediator() error {
	if err := mediate.Check(); err != nil {
		return err
	}
	s.mediator = mediate.New()
	s.network.ShareHost(s.mediator.Listens)
	return nil
}

// configureMediator tells the mediator what the back end has been set up with.
func (s *Sandbox) configureMediator() {
	b := s.landlock()
	c := mediate.Config{Owns: b.Supervises, Network: s.network.Shared(), Violated: s.recorder.Violated}
	c.Readable, c.Writable = b.Trees()
	c.Kernel.Truncation, c.Kernel.Signals = b.Covers()
	s.mediator.Configure(c)
}

// enforcers returns the handlers that must come last in a command's chain.
func (s *Sandbox) enforcers() []intercept.Handler {
	if s.mediator == nil {
		return nil
	}
	return []intercept.Handler{s.mediator.Handler()}
}
