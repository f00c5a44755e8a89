// Package launcher runs commands in a sandbox of Linux namespaces, a seccomp
// filter and cgroup limits, under a [policy.Policy].
//
// A program that uses it must call [Init] first in main. [Run] then runs one
// command in a sandbox of its own, and [Start] gives a [Sandbox] for many. A
// command that fails, is killed or is denied is not an error: its
// [report.Report] says what happened.
//
// A sandbox shares the host's kernel, and does not protect against a bug in it.
// Whatever a command leaves in a writable folder is as untrusted as the command.
package launcher

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"

	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/launcher/internal/asking"
	"github.com/isolate/isolate/launcher/internal/stdio"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// ErrNotInitialized is returned when main has not called [Init].
var ErrNotInitialized = errors.New("launcher.Init must be called first in main")

// ErrClosed is returned for a command in a sandbox that is or gets closed.
var ErrClosed = errors.New("the sandbox is closed")

var initialized atomic.Bool

// Init allows this program to start sandboxes, and must be called before the first one,
// best at the start of main or TestMain. It does nothing else, and always returns.
//
// By calling it, a program accepts that each sandbox re-executes it. That copy is taken
// over while its packages are being initialised, so it never reaches main. The init
// functions of packages that do not import this one may run in it.
func Init() { initialized.Store(true) }

// An Option adjusts [Start] or [Run].
type Option func(*options)

type options struct {
	notify    func(string)
	dir       string
	hidden    []string
	homeDir   string
	systemDir string
	openGit   bool
	freePorts bool
	// temporaryRoot is set by [WithTemporaryWorkspace].
	temporaryRoot bool
	onDenial      func(report.Violation)
	approver      asking.Approver
	secrets       map[string]string
	delta         *string
}

// WithNotices has notify called with each remark that is meant for the user, such
// as that no workspace was mounted. The text may have several lines, and may hold
// names that a command chose. By default notices are dropped.
func WithNotices(notify func(text string)) Option {
	return func(o *options) { o.notify = notify }
}

// WithDenials has tell called when a lookup or a connection is denied, once for each
// different denial. The report holds an equal violation. Calls come one at a time, and the
// command waits for each. Without this option, denials are only in the report.
func WithDenials(tell func(report.Violation)) Option {
	return func(o *options) { o.onDenial = tell }
}

// WithSecrets gives this sandbox the values of the policy's secrets and credentials, by the
// names of their variables. A name that is left out has its value from this process's
// environment. The start fails if the policy has no secret or credential of a given name.
func WithSecrets(values map[string]string) Option {
	values = maps.Clone(values)
	return func(o *options) { o.secrets = values }
}

// WithDir makes dir count as the current folder in finding the workspace and the
// folder that commands start in. The default is the process's.
func WithDir(dir string) Option {
	return func(o *options) { o.dir = dir }
}

// WithHidden keeps existing host paths, such as a server's socket, out of the
// sandbox whatever the policy mounts.
func WithHidden(paths ...string) Option {
	return func(o *options) { o.hidden = append(o.hidden, paths...) }
}

// WithHomeDir makes an existing host folder the sandbox's $HOME, in the place of
// the policy's. What commands leave in it is untrusted.
func WithHomeDir(dir string) Option {
	return func(o *options) { o.homeDir = dir }
}

// WithSystemDir keeps what root changes in an image (see sandbox.as_root) in an existing
// host folder, so that a later sandbox with this folder goes on from there, in the same
// image. Only one sandbox may use it at a time. By default the changes end with the sandbox.
func WithSystemDir(dir string) Option {
	return func(o *options) { o.systemDir, o.hidden = dir, append(o.hidden, dir) }
}

// WithDelta has commands see the workspace as it would be after a merge of the kept delta
// with this id, which stays as it is. The file rules and masks of the run that wrote it apply
// as well as the policy's. What commands write is discarded, unless sandbox.writes is "keep":
// a new delta then has the changes of both.
func WithDelta(id string) Option {
	return func(o *options) { o.delta = &id }
}

// WithoutGitProtection lets commands change hooks and configuration in .git. Use it
// only for a workspace in which git is never run outside a sandbox.
func WithoutGitProtection() Option {
	return func(o *options) { o.openGit = true }
}

// WithTemporaryWorkspace says that the caller removes the workspace once the sandbox has
// closed. Nothing is then kept for it: a delta is dropped, and so is what was added to caches.
func WithTemporaryWorkspace() Option {
	return func(o *options) { o.temporaryRoot = true }
}

func collect(opts []Option) options {
	o := options{notify: func(string) {}}
	for _, apply := range opts {
		apply(&o)
	}
	return o
}

func orDefault(p *policy.Policy) *policy.Policy {
	if p == nil {
		return policy.Default()
	}
	return p
}

// Run starts a sandbox, runs c in it as [Sandbox.Run] does, and closes it. No
// process of the command's is left when it returns. The report is never nil.
func Run(ctx context.Context, p *policy.Policy, c Command, opts ...Option) (*report.Report, error) {
	s := newSandbox(p, opts)
	s.single, s.singleCommandArgv, s.forWorker = true, c.argv(), c.Worker != nil
	e := s.newExecution(c)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopWatching, err := s.start(ctx, max(c.Grace, c.Grace+hangPatience, hangPatience)) // the sum may overflow
	if err == nil {
		if c.Foreground {
			// It lasts to the end, so that a second Ctrl-C does not cut a merge short.
			e.job = stdio.NewJob()
			defer func() { go e.job.Close() }() // it takes a thread switch for each signal
			e.job.WatchStart(s.backend.Built(), hangPatience, cancel)
		}
		err = e.execute(ctx)
	}
	if killed := stopWatching(); killed && err != nil && e.report.Status != report.Signaled {
		err = fmt.Errorf("the sandbox hung, and was killed: %w", ctx.Err())
	}
	if err != nil && (e.report.Status == "" || e.report.Status == report.Error) {
		record.Fail(e.report, err)
	}
	if e.process == nil {
		s.home = nil // nothing can be in it, and a PID 1 that hangs could not tell
	}
	if closeErr := s.tearDown(e.leftNothing); closeErr != nil {
		err = errors.Join(err, closeErr)
		record.Fail(e.report, err)
	}
	e.report.Enforced.Search = s.git.Coverage()
	outcome := s.writes.Outcome()
	if outcome.Kept != "" {
		e.report.Delta = &outcome.Kept
	}
	if (outcome.Unmerged || s.history.LostHidden()) && e.report.ExitCode == 0 {
		e.report.ExitCode = report.ExitUnmerged
	}
	err = s.recorder.Secrets.MaskError(err)
	e.record.EndSandbox()
	return e.report, err
}
