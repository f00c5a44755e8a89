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
	"sync/atomic"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/launcher/internal/stdio"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// ErrNotInitialized is returned when main has not called [Init].
var ErrNotInitialized = errors.New("launcher.Init must be called first in main")

// ErrClosed is returned for a command in a sandbox that is or gets closed.
var ErrClosed = errors.New("the sandbox is closed")

var initialized atomic.Bool

// Init must be the first call in main, or in TestMain. A sandbox re-executes the
// running program, and in such a process Init does not return.
func Init() { initialized.Store(true) }

// An Option adjusts [Start] or [Run].
type Option func(*options)

type options struct {
	notify  func(string)
	dir     string
	hidden  []string
	homeDir string
	openGit bool
}

// WithNotices has notify called with each remark that is meant for the user, such
// as that no workspace was mounted. The text may have several lines, and may hold
// names that a command chose. By default notices are dropped.
func WithNotices(notify func(text string)) Option {
	return func(o *options) { o.notify = notify }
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

// WithoutGitProtection lets commands change hooks and configuration in .git. Use it
// only for a workspace in which git is never run outside a sandbox.
func WithoutGitProtection() Option {
	return func(o *options) { o.openGit = true }
}

func collect(opts []Option) options {
	o := options{notify: func(string) {}}
	for _, apply := range opts {
		apply(&o)
	}
	return o
}

// Run starts a sandbox, runs c in it as [Sandbox.Run] does, and closes it. No
// process of the command's is left when it returns. The report is never nil.
func Run(ctx context.Context, p *policy.Policy, c Command, opts ...Option) (*report.Report, error) {
	s := newSandbox(p, opts)
	s.single = true
	defer s.secrets.wipe()
	e := s.newExecution(c)
	s.only = e.report.Command
	err := s.start(ctx)
	if err != nil {
		e.fail(err)
	} else {
		if c.Foreground {
			// It lasts to the end, so that a second Ctrl-C does not cut a merge short.
			s.job = stdio.NewJob()
			defer func() { go s.job.Close() }() // it takes a thread switch for each signal
		}
		err = e.execute(ctx)
	}
	if closeErr := s.tearDown(); closeErr != nil {
		err = errors.Join(err, closeErr)
		e.fail(err)
	}
	s.Summary().addTo(e.report)
	s.secrets.maskReport(e.report)
	s.record(append(outcome(*e.report, e.ownViolations), audit.Closed{})...)
	return e.report, s.secrets.maskError(err)
}
