// Package warm is what the HTTP server and the MCP server share: a sandbox that
// outlasts its calls, and takes commands and file requests from a client.
package warm

import (
	"context"
	"fmt"
	"slices"

	"github.com/isolate/isolate/internal/injection"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// Sandbox is a running sandbox with the policy that it runs under.
type Sandbox struct {
	Launcher *launcher.Sandbox
	// Policy knows the workspace.
	Policy *policy.Policy
	// Secrets are masked in all that a client is told.
	Secrets record.Secrets
	// OwnSecrets is set if a secret of the policy has its value from the client.
	OwnSecrets bool
	recorder   *record.Recorder
	// processesForgotten is set by [Processes.ForgetSandbox], whose mutex guards it.
	processesForgotten bool
}

// Start starts a sandbox, and has notify called with what its operator should know.
// secrets, which may be nil, are as [launcher.WithSecrets] takes them.
func Start(ctx context.Context, p *policy.Policy, secrets map[string]string, notify func(string), opts ...launcher.Option) (*Sandbox, error) {
	at, err := site.Inspect(p, "")
	if err != nil {
		return nil, err
	}
	s, err := launcher.Start(ctx, p, append(opts, launcher.WithNotices(notify), launcher.WithSecrets(secrets))...)
	if err != nil {
		return nil, err
	}
	recorder := record.Attach(s.ID(), at.Policy, secrets, notify)
	own := slices.ContainsFunc(p.Secrets(), func(name string) bool { _, given := secrets[name]; return given })
	return &Sandbox{Launcher: s, Policy: at.Policy, Secrets: recorder.Secrets, OwnSecrets: own, recorder: recorder}, nil
}

// Denial is the error for a request that the policy forbids.
type Denial struct{ report.Violation }

func (d *Denial) Error() string { return d.Detail }

// Invalid is the error for a request that makes no sense under any policy.
type Invalid string

func (e Invalid) Error() string { return string(e) }

// Invalidf formats an [Invalid].
func Invalidf(format string, args ...any) error { return Invalid(fmt.Sprintf(format, args...)) }

// Deny logs a violation and returns it as a [*Denial].
func (s *Sandbox) Deny(v report.Violation) error {
	s.recorder.Log(v)
	return &Denial{s.Secrets.MaskViolation(v)}
}

// Mask returns text without the values of the policy's secrets.
func (s *Sandbox) Mask(text string) string { return s.Secrets.Mask(text) }

// Flag returns and logs what looks like prompt injection in text from source. The
// list is never nil.
func (s *Sandbox) Flag(source, text string) []report.Violation {
	found := []report.Violation{}
	if s.Policy.Shell().ScanOutput != policy.ScanNever {
		found = append(found, injection.Scan([]byte(text))...)
	}
	for i := range found {
		found[i].Target = source
	}
	s.recorder.Log(found...)
	return found
}
