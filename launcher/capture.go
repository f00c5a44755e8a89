package launcher

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/isolate/isolate/internal/capture"
	"github.com/isolate/isolate/internal/injection"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// Output is a report with the command's output, screened as [Command.Screen]
// says. Of a stream that is longer than the policy's limits.capture, the head and
// the tail are kept, and the cut is marked.
type Output struct {
	*report.Report
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	Truncated bool   `json:"truncated"`
}

// Capture is [Run] for a command whose output is wanted as text. It replaces c's
// Stdout and Stderr.
func Capture(ctx context.Context, p *policy.Policy, c Command, opts ...Option) (*Output, error) {
	return captured(orDefault(p), c, func(c Command) (*report.Report, error) { return Run(ctx, p, c, opts...) })
}

// Capture is [Sandbox.Run] for a command whose output is wanted as text. It
// replaces c's Stdout and Stderr.
func (s *Sandbox) Capture(ctx context.Context, c Command) (*Output, error) {
	return captured(s.plan.Policy, c, func(c Command) (*report.Report, error) { return s.Run(ctx, c) })
}

func captured(p *policy.Policy, c Command, run func(Command) (*report.Report, error)) (*Output, error) {
	stdout, stderr := capture.NewBuffer(p.Limits().Capture), capture.NewBuffer(p.Limits().Capture)
	c.Stdout, c.Stderr, c.Screen = stdout, stderr, true
	r, err := run(c)
	return &Output{r, stdout.String(), stderr.String(), stdout.Truncated() || stderr.Truncated()}, err
}

// watchOutput returns what each of the command's outputs must pass through, or
// nil if they need not pass through this process.
func (e *execution) watchOutput() func(io.Writer) io.Writer {
	secrets, mode := e.sandbox.recorder.Secrets, e.sandbox.plan.Policy.Shell().ScanOutput
	scan := mode == policy.ScanAlways || mode == policy.ScanCaptured && e.command.Screen
	mask := e.command.Screen && len(secrets) > 0
	if e.limits.Output > 0 {
		e.output.set(e.limits.Output)
	} else if !scan && !mask {
		return nil
	}
	return func(w io.Writer) io.Writer {
		if scan {
			scanner := new(injection.Scanner)
			w = io.MultiWriter(scanner, w)
			e.flushes = append(e.flushes, func() error {
				for _, v := range scanner.Finish() {
					if !slices.Contains(e.report.Violations, v) {
						e.report.Violations = append(e.report.Violations, v)
					}
				}
				return nil
			})
		}
		// The limit comes after the mask, or it could cut a secret in two.
		if e.limits.Output > 0 {
			w = e.output.wrap(w)
		}
		if mask {
			var flush func() error
			w, flush = secrets.MaskWriter(w)
			e.flushes = append(e.flushes, flush)
		}
		return w
	}
}

// inputError returns the error of an input that failed, once the streams are finished. What
// the command wrote may then be half done, as after a limit.
func (e *execution) inputError() error {
	err := e.streams.InputError()
	if err == nil || e.report.Cancelled { // the reader may have failed because of the same context
		return nil
	}
	e.sandbox.writes.InputFailed(e.began)
	return err
}

// flushOutput ends what watchOutput started, from the command's side outwards.
func (e *execution) flushOutput() (err error) {
	for _, flush := range slices.Backward(e.flushes) {
		err = errors.Join(err, flush())
	}
	return err
}

// outputLimit lets so many bytes through, of all a command's streams together.
type outputLimit struct {
	left       atomic.Int64
	overflowed chan struct{} // nil if there is no limit
	overflow   func()
}

func (l *outputLimit) set(bytes int64) {
	l.left.Store(bytes)
	l.overflowed = make(chan struct{})
	l.overflow = sync.OnceFunc(func() { close(l.overflowed) })
}

func (l *outputLimit) passed() bool { return l.left.Load() < 0 }

func (l *outputLimit) wrap(w io.Writer) io.Writer { return limitedWriter{w, l} }

type limitedWriter struct {
	to    io.Writer
	limit *outputLimit
}

func (w limitedWriter) Write(p []byte) (int, error) {
	allowed := p
	if left := w.limit.left.Add(-int64(len(p))); left < 0 {
		allowed = p[:max(int64(len(p))+left, 0)]
		w.limit.overflow()
	}
	if len(allowed) > 0 {
		if n, err := w.to.Write(allowed); err != nil {
			return n, err
		}
	}
	return len(p), nil
}
