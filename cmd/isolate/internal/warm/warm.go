// Package warm is what the HTTP server and the MCP server share: a sandbox that
// outlasts its calls, and takes commands and file requests from a client.
package warm

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/internal/capture"
	"github.com/isolate/isolate/internal/injection"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// Sandbox is a running sandbox with the policy that it runs under.
type Sandbox struct {
	*launcher.Sandbox
	// Policy knows the workspace.
	Policy *policy.Policy
	notify func(string)
}

// Start starts a sandbox, and has notify called with what its operator should know.
func Start(ctx context.Context, p *policy.Policy, notify func(string), opts ...launcher.Option) (*Sandbox, error) {
	at, err := site.Here(p, "")
	if err != nil {
		return nil, err
	}
	s, err := launcher.Start(ctx, p, append(opts, launcher.WithNotices(notify))...)
	if err != nil {
		return nil, err
	}
	return &Sandbox{s, at.Policy, notify}, nil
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
	v.Target, v.Detail, v.Hint = s.Mask(v.Target), s.Mask(v.Detail), s.Mask(v.Hint)
	s.record(v)
	return &Denial{v}
}

func (s *Sandbox) record(violations ...report.Violation) {
	settings := s.Policy.Audit()
	if settings.Off || len(violations) == 0 {
		return
	}
	var details []audit.Details
	for _, v := range violations {
		details = append(details, audit.Violation(v))
	}
	log, err := audit.Open(settings.Path)
	if err == nil {
		err = log.Append(s.ID(), s.Mask(s.Policy.Label()), details...)
	}
	if err != nil {
		s.notify(fmt.Sprint("an entry is missing from the audit log: ", err))
	}
}

// Secrets returns the values of the policy's secrets.
func (s *Sandbox) Secrets() (values [][]byte) {
	names := s.Policy.Secrets()
	if len(names) == 0 {
		return nil
	}
	for _, pair := range s.Policy.Environ(os.Environ()) {
		if name, value, _ := strings.Cut(pair, "="); slices.Contains(names, name) {
			values = append(values, []byte(value))
		}
	}
	return values
}

// Mask returns text without the values of the policy's secrets.
func (s *Sandbox) Mask(text string) string {
	if secrets := s.Secrets(); len(secrets) > 0 {
		return capture.Mask(text, secrets...)
	}
	return text
}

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
	s.record(found...)
	return found
}
