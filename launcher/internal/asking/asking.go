// Package asking is sandbox.ask: it makes a denied host, path or command wait for a person,
// and carries out a yes in the running sandbox.
//
// Nothing is enforced here. An answer adds to the allowlist, the mounts or the scanner's
// exceptions, and the denied action is then judged anew by what always judges it.
package asking

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/isolate/isolate/internal/ask"
	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/remembered"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/launcher/internal/stdio"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// An Approver answers a request, and must return soon after ctx has ended.
type Approver func(ctx context.Context, r ask.Request) ask.Answer

// An Asker asks for one sandbox. It may be used by many goroutines. A nil Asker is that of
// a sandbox without sandbox.ask.
type Asker struct {
	// Hosts is nil in ring 3, and Commands unless each execve is judged.
	Hosts    *Hosts
	Commands *Commands

	at       site.Site
	recorder *record.Recorder
	broker   *ask.Broker
	// With an approver, nothing listens for `isolate approve` and the terminal is not used.
	approver      Approver
	stopListening func()
	// job is that of the command in the foreground, if there is one.
	job atomic.Pointer[stdio.Job]
	// telling counts the goroutines that bring a request to a person.
	telling sync.WaitGroup
}

// Start returns the asker for a site, or nil if its policy does not ask. approver may be nil.
// It must come before the plan, which hides the folder that this may create.
func Start(at site.Site, recorder *record.Recorder, approver Approver) (*Asker, error) {
	if !at.Policy.Sandbox().Ask {
		return nil, nil
	}
	a := &Asker{at: at, recorder: recorder, approver: approver, stopListening: func() {}}
	a.broker = ask.NewBroker(recorder.ID, ask.Events{Asked: a.asked, Settled: recorder.Answered, Flooded: a.flooded})
	if at.Policy.Ring() < 3 {
		a.Hosts = &Hosts{asker: a, allowed: at.Policy}
		if at.Policy.Shell().WatchExec {
			a.Commands = &Commands{asker: a}
		}
	}
	if approver == nil {
		stop, err := ask.Listen(a.broker)
		if err != nil {
			return nil, fmt.Errorf("--ask cannot listen for answers: %w", err)
		}
		a.stopListening = stop
	}
	return a, nil
}

// UseTerminal has questions put on the terminal of job, which may be nil, until stop is called.
func (a *Asker) UseTerminal(job *stdio.Job) (stop func()) {
	if a == nil || job == nil {
		return func() {}
	}
	a.job.Store(job)
	return func() { a.job.CompareAndSwap(job, nil) }
}

// Waiting is [ask.Broker.Waiting].
func (a *Asker) Waiting() []ask.Request {
	if a == nil {
		return []ask.Request{}
	}
	return a.broker.Waiting()
}

// Answer is [ask.Broker.Answer] for the program that started the sandbox.
func (a *Asker) Answer(id string, answer ask.Answer) error {
	if a == nil {
		return ask.ErrNotWaiting
	}
	_, err := a.broker.Answer(id, answer, ask.ByAPI)
	return err
}

// Close refuses what is waiting, and all that comes later.
func (a *Asker) Close() {
	if a != nil {
		a.broker.Close()
		a.stopListening()
		a.telling.Wait()
	}
}

func (a *Asker) asked(ctx context.Context, r ask.Request) {
	a.recorder.Asked(r)
	a.telling.Go(func() {
		if a.approver != nil {
			a.settle(ctx, r, a.approver(ctx, r), ask.ByAPI)
		} else if usable := a.askOnTerminal(ctx, r); !usable {
			a.recorder.Notify(fmt.Sprintf("the command waits to %s\n  within %.0f s, answer with: isolate approve [--deny] [--remember] %s", r, ask.Patience.Seconds(), r.ID))
		}
	})
}

func (a *Asker) askOnTerminal(ctx context.Context, r ask.Request) (usable bool) {
	job := a.job.Load()
	if job == nil {
		return false
	}
	reply, usable := job.Ask(ctx, fmt.Sprintf("the command waits to %s (request %s)", r, r.ID))
	if reply != stdio.NoReply {
		a.settle(ctx, r, ask.Answer{Allow: reply != stdio.No, Remember: reply == stdio.YesAndRemember}, ask.ByTerminal)
	}
	return usable
}

// settle gives an answer whose sender cannot be handed an error.
func (a *Asker) settle(ctx context.Context, r ask.Request, answer ask.Answer, by string) {
	if ctx.Err() != nil {
		return
	}
	if _, err := a.broker.Answer(r.ID, answer, by); errors.Is(err, ask.ErrNotStorable) {
		a.recorder.Notify("that answer cannot be remembered, so it holds for this run only")
		_, _ = a.broker.Answer(r.ID, ask.Answer{Allow: answer.Allow}, by) // Asker.report tells of a failure
	}
}

func (a *Asker) flooded(reason string) {
	a.recorder.Violated(report.Violation{Kind: report.KindResource, Category: "requests", Target: "ask", Detail: reason})
}

// A proposal is something to ask for, with the flag that would have allowed it from the start.
type proposal struct {
	ask.Request
	flag policy.Setting
	// refusal is the flag that keeps a no, if there is one.
	refusal policy.Setting
	grant   func() error
}

// ask waits for the answer to p, and reports whether it was granted.
func (a *Asker) ask(ctx context.Context, p proposal) bool {
	q := ask.Question{Request: p.Request, Key: fmt.Sprint(p.Kind, p.Write, p.Target), Grant: p.grant}
	q.Target = a.recorder.Secrets.Mask(p.Target)
	q.Settled = func(o ask.Outcome) { a.report(o, p.flag) }
	leadsTo := ""
	if p.Kind == ask.Path {
		leadsTo = p.Target
	}
	if a.at.Root != "" {
		q.RememberYes = func() error { return remembered.Add(a.at, p.flag, leadsTo) }
		if p.refusal.Key != "" {
			q.RememberNo = func() error { return remembered.Add(a.at, p.refusal, "") }
		}
	}
	return a.broker.Ask(ctx, q)
}

// report records a yes as a denial that flag would have spared, so that `policy suggest`
// learns of it. Under sandbox.explain it is in the report too. A no is recorded where the
// action fails.
func (a *Asker) report(o ask.Outcome, flag policy.Setting) {
	if o.Err != nil {
		a.telling.Go(func() { a.recorder.Notify(message.Of(o.Err)) })
	}
	if !o.Allowed {
		return
	}
	kind := map[string]report.Kind{ask.Path: report.KindPath, ask.Host: report.KindNetwork, ask.Command: report.KindDangerousCommand}[o.Kind]
	v := report.Violation{
		Kind: kind, Category: "approved", Target: o.Target,
		Detail: "allowed for this run: " + o.String(), Hint: "allow it with: " + written(flag),
	}
	if o.Remembered {
		v.Detail = "allowed and remembered: " + o.String()
	}
	if a.at.Policy.Sandbox().Explain {
		a.recorder.Violated(v)
	} else {
		a.recorder.Log(v)
	}
}

// written returns a flag as it is typed in a shell.
func written(flag policy.Setting) string { return flag.Source + " " + danger.Quote(flag.Value) }

// later answers a call once wait has returned. The context of wait ends when the call is
// gone: a signal makes a process repeat its call, and each try would otherwise stay waiting.
func later(c *intercept.Call, wait func(context.Context)) intercept.Answer {
	return intercept.Later(func() intercept.Answer {
		ctx, cancel := context.WithCancel(c.Context)
		var watching sync.WaitGroup
		watching.Go(func() {
			for tick := time.Tick(100 * time.Millisecond); ctx.Err() == nil && c.Waiting(); {
				select {
				case <-tick:
				case <-ctx.Done():
				}
			}
			cancel()
		})
		wait(ctx)
		cancel()
		watching.Wait()
		return intercept.Pass
	})
}
