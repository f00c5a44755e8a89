package launcher

import (
	"errors"

	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// A Preview tells what a sandbox would do, without starting one. It needs no
// privilege and changes nothing.
type Preview struct{ sandbox *Sandbox }

// NewPreview lays out the sandbox that [Start] would start with these arguments.
func NewPreview(p *policy.Policy, opts ...Option) (*Preview, error) {
	s := newSandbox(p, opts)
	s.single = true
	if err := s.layOut(s.showToolchains); err != nil {
		return nil, s.secrets.maskError(err)
	}
	s.plan.Close()
	return &Preview{s}, nil
}

// Workspace returns the path of the workspace that a sandbox started with these
// arguments would have, or "" if it would have none. It fails where the run would be
// refused for its workspace, as when a file rule may be meant for a repository around it.
func Workspace(p *policy.Policy, opts ...Option) (string, error) {
	caller, _ := site.Current(collect(opts).dir) // without a folder there is no default workspace
	at, err := site.Locate(p, caller)
	if errors.Is(err, site.ErrNoFolder) {
		err = nil
	}
	return at.Root, err
}

// Sets reports whether commands would have the environment variable.
func (v *Preview) Sets(name string) bool { return v.sandbox.plan.Env.Get(name) != "" }

// Scan runs the danger scanner on c. It returns the violations that would keep c
// from starting, and those that would only be reported.
func (v *Preview) Scan(c Command) (blocking, reported []report.Violation) {
	if c.Script == "" && len(c.Args) == 0 {
		return nil, nil
	}
	result := v.sandbox.scan(c)
	v.sandbox.secrets.maskViolations(result.Blocking)
	v.sandbox.secrets.maskViolations(result.Reported)
	return result.Blocking, result.Reported
}
