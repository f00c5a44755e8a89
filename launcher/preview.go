package launcher

import (
	"errors"

	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/launcher/internal/judge"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/launcher/internal/system"
	"github.com/isolate/isolate/launcher/internal/view"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// A Preview tells what a sandbox would do, without starting one. It needs no
// privilege and changes nothing.
type Preview struct {
	plan    *plan.Plan
	judge   *judge.Judge
	secrets record.Secrets
}

// NewPreview lays out the sandbox that [Start] would start with these arguments.
func NewPreview(p *policy.Policy, opts ...Option) (*Preview, error) {
	p, o := orDefault(p), collect(opts)
	recorder := record.NewWithSecrets(p, o.secrets, o.notify)
	at, err := site.Inspect(p, o.dir)
	if err != nil {
		return nil, recorder.Secrets.MaskError(err)
	}
	l, err := plan.NewOn(system.Preview(p).ForPlan(), at)
	if err != nil {
		return nil, recorder.Secrets.MaskError(err)
	}
	defer l.Close()
	l.AddToolchains()
	return &Preview{l, judge.New(view.View{Plan: l, Fresh: true}, recorder), recorder.Secrets}, nil
}

// Workspace returns the path of the workspace that a sandbox started with these
// arguments would have, or "" if it would have none. It fails where the run would be
// refused for its workspace, as when a file rule may be meant for a repository around it.
func Workspace(p *policy.Policy, opts ...Option) (string, error) {
	caller, _ := site.Current(collect(opts).dir) // without a folder there is no default workspace
	at, err := site.Locate(orDefault(p), caller)
	if errors.Is(err, site.ErrNoFolder) {
		err = nil
	}
	return at.Root, err
}

// Sets reports whether commands would have the environment variable.
func (v *Preview) Sets(name string) bool { return v.plan.Env.Get(name) != "" }

// Scan runs the danger scanner on c. It returns the violations that would keep c
// from starting, and those that would only be reported.
func (v *Preview) Scan(c Command) (blocking, reported []report.Violation) {
	if c.Script == "" && len(c.Args) == 0 {
		return nil, nil
	}
	result := v.judge.Scan(c.forJudge())
	v.secrets.MaskReport(&report.Report{Violations: result.Blocking})
	v.secrets.MaskReport(&report.Report{Violations: result.Reported})
	return result.Blocking, result.Reported
}
