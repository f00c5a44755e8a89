// Package wasm runs untrusted WebAssembly modules under a [policy.Policy], with
// limits on fuel, time, memory and call depth.
//
// A guest is a WASI command, a function that is called with numbers, or a skill with
// the JSON ABI of LibreFang and OpenFang. It starts with no files, variables or
// network, and gets what the policy grants.
//
// The engine runs in a sandbox of its own, so that a bug in it is contained too. For
// that, main must call [launcher.Init] first. [InProcess] gives this up for speed.
package wasm

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// The ways in which a guest can fail. [Run] returns an error that wraps one of them.
var (
	// ErrCompilation is a module that is malformed, invalid or beyond a cap.
	ErrCompilation = errors.New("compilation failed")
	// ErrInstantiation is a module whose imports or initial memory cannot be had.
	ErrInstantiation = errors.New("instantiation failed")
	// ErrExecution is a trap.
	ErrExecution = errors.New("execution failed")
	// ErrFuelExhausted is a guest that needed more than wasm.fuel.
	ErrFuelExhausted = errors.New("fuel exhausted")
	// ErrTimeout is a guest, or its compilation, that took too long.
	ErrTimeout = errors.New("timed out")
	// ErrABI is a missing export, a bad argument or pointer, or a result that is not JSON.
	ErrABI = errors.New("ABI violation")
)

// Guest is something to run. It is a function if Invoke is set, a skill if Input is
// or if it exports execute and no _start, and otherwise a WASI command.
type Guest struct {
	// Path is a module's file, or a folder with a skill.toml. If Module is set, Path
	// only names it in the report.
	Path string
	// Module is a module's binary.
	Module []byte
	// Args are a command's arguments after its name, or the numbers for Invoke.
	Args []string
	// Invoke is the export to call. Its results go to Stdout, one a line.
	Invoke string
	// Input is what a skill is given, by default {}. Its result goes to Stdout, and
	// its log to Stderr.
	Input json.RawMessage
	// A nil stream is /dev/null.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Timeout, unless it is 0, shortens the policy's.
	Timeout time.Duration
	// Foreground and Screen are as in [launcher.Command]. Neither goes with [InProcess].
	Foreground, Screen bool
}

// An Option adjusts [Run].
type Option func(*options)

type options struct {
	inProcess bool
	dir       string
	notify    func(string)
	hidden    []string
}

// InProcess runs the engine in the calling process. The guest is metered and held to
// its grants as always, but nothing contains a bug in the engine, and a compilation
// that has timed out goes on in the background. A policy that needs a sandbox, such
// as one with limits.memory or with writes that are deferred, is refused.
//
// A call to one of the guest's streams that is blocked at the deadline is left behind.
func InProcess() Option { return func(o *options) { o.inProcess = true } }

// WithDir is [launcher.WithDir]. A relative [Guest.Path] starts there too.
func WithDir(dir string) Option { return func(o *options) { o.dir = dir } }

// WithNotices is [launcher.WithNotices].
func WithNotices(notify func(text string)) Option { return func(o *options) { o.notify = notify } }

// WithHidden is [launcher.WithHidden].
func WithHidden(paths ...string) Option {
	return func(o *options) { o.hidden = append(o.hidden, paths...) }
}

func (o *options) forLauncher(hidden ...string) []launcher.Option {
	notify := func(text string) { o.notify(withoutNativeHints(text)) }
	return []launcher.Option{launcher.WithDir(o.dir), launcher.WithNotices(notify), launcher.WithHidden(o.hidden...), launcher.WithHidden(hidden...)}
}

// Run runs g to its end. A nil policy is the default one. The report is never nil.
//
// The error is nil if the guest exited, with any code, or was denied its start. It
// wraps [ErrCompilation] or one of its fellows if the guest failed, and is another if
// isolate itself failed or ctx ended the guest.
func Run(ctx context.Context, p *policy.Policy, g Guest, opts ...Option) (*report.Report, error) {
	if p == nil {
		p = policy.Default()
	}
	r := &run{options: options{notify: func(string) {}}, base: p, guest: g}
	for _, apply := range opts {
		apply(&r.options)
	}
	if err := errors.Join(r.prepare(), ctx.Err()); err != nil {
		return r.notStarted(err)
	}
	return r.start(ctx)
}
