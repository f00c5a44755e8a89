package launcher

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/isolate/isolate/internal/ask"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/launcher/internal/asking"
	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/report"
)

// A Request is something that a command was denied under sandbox.ask, and is waiting for.
type Request struct {
	ID      string `json:"id"`
	Sandbox string `json:"sandbox"`
	// Kind is "path", "host" or "command".
	Kind string `json:"kind"`
	// Target is a host path without symlinks, a HOST:PORT, or shell text. The command
	// chose it: pass it through [report.Printable] before it reaches a terminal.
	Target string `json:"target"`
	// Write is set if a path would be writable.
	Write bool `json:"write"`
}

// An Answer settles a [Request] for as long as its sandbox lasts. The zero value is a no.
type Answer struct {
	Allow bool
	// Remember also adds the answer to the workspace's remembered policy.
	Remember bool
}

// ErrNotWaiting is the error for an answer to a request that is unknown or settled.
var ErrNotWaiting = ask.ErrNotWaiting

// WithApprover has approve answer the requests of a policy that sets sandbox.ask, in the
// place of `isolate approve` and the terminal. Calls may overlap. Each must return soon
// after its context has ended, which it does after 60 seconds at the latest; that is a no.
func WithApprover(approve func(context.Context, Request) Answer) Option {
	return func(o *options) {
		o.approver = func(ctx context.Context, r ask.Request) ask.Answer { return ask.Answer(approve(ctx, Request(r))) }
	}
}

// Requests returns what is waiting for an answer, oldest first. It is never nil.
func (s *Sandbox) Requests() []Request {
	requests := []Request{}
	for _, r := range s.asker.Waiting() {
		requests = append(requests, Request(r))
	}
	return requests
}

// Answer settles the request with that id, and returns once the answer is carried out. A
// yes that cannot be carried out is an error, and counts as a no.
func (s *Sandbox) Answer(id string, a Answer) error {
	return s.recorder.Secrets.MaskError(s.asker.Answer(id, ask.Answer(a)))
}

// startAsking does nothing unless the policy asks. It must come before the plan.
func (s *Sandbox) startAsking(at site.Site) (err error) {
	if at.Policy.Sandbox().Ask && !intercept.Available() {
		return errors.New("--ask needs a seccomp listener, and this process is under a filter that has one already, as in WSL2 or in a sandbox")
	}
	s.asker, err = asking.Start(at, s.recorder, s.options.approver)
	if s.asker != nil && s.asker.Hosts != nil {
		s.network.AskWith(s.asker.Hosts)
	}
	return err
}

// askForCommand waits for an answer if the scanner blocks the command, and one could change that.
func (e *execution) askForCommand(ctx context.Context) {
	text := e.sandbox.judge.Askable(e.command.forJudge())
	if text == "" {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		e.sandbox.asker.Commands.Ask(ctx, text)
	}()
	if e.job == nil {
		<-ctx.Done()
		return
	}
	in, _ := e.command.Stdin.(*os.File)
	e.job.AskBeforeStart(in, ctx.Done())
}

// askForPaths lets the judge and the running sandbox's mounts be added to, if the policy asks.
func (s *Sandbox) askForPaths() {
	if s.asker == nil {
		return
	}
	s.judge.AskWith(s.asker.Commands)
	s.asked = s.asker.Paths(asking.Tree{Plan: s.plan, Backend: s.backend, Access: s.access, Hidden: s.options.hidden, Refresh: func() { s.keeper.Refresh() }})
	s.home.asked = s.asked
}

// withoutGuessedPaths drops, if the policy asks, the hints at host paths that a failed
// command may have missed. Those that it did miss are known.
func (s *Sandbox) withoutGuessedPaths(hints []report.Violation) []report.Violation {
	return slices.DeleteFunc(hints, func(v report.Violation) bool {
		return s.asked != nil && v.Kind == report.KindPath && filepath.IsAbs(v.Target) && !hostpath.Within(v.Target, s.plan.Root)
	})
}
