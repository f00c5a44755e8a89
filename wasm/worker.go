package wasm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/opencontainers/runc/libcontainer/utils"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/worker"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm/internal/engine"
	"github.com/isolate/isolate/wasm/internal/guest"
	"github.com/isolate/isolate/wasm/internal/store"
)

// patience is how long past the deadline a worker has to report it, before it is killed.
const patience = time.Second

var (
	errOverdue  = errors.New("the worker is overdue")
	errProtocol = errors.New("the worker broke the protocol")
)

// session is the host's side of one worker. It trusts nothing that the worker says.
type session struct {
	*run
	conn   guest.Conn
	broker *broker
	// kill ends the worker.
	kill context.CancelCauseFunc
	// terminal, unless it is nil, shows how long the compiler has been at work.
	terminal io.Writer

	compiled bool
	began    time.Time
	ended    *engine.Outcome
}

func (r *run) runInWorker(ctx context.Context) (*report.Report, error) {
	sandbox, err := r.workerPolicy()
	if err != nil {
		return r.notStarted(err)
	}
	text, err := r.policy.MarshalTOML()
	if err != nil {
		return r.notStarted(err)
	}
	ours, theirs, err := utils.NewSockPair("worker")
	if err != nil {
		return r.notStarted(fmt.Errorf("make the worker's socket: %w", err))
	}
	defer ours.Close()
	defer theirs.Close()

	alive, kill := context.WithCancelCause(ctx)
	defer kill(nil)
	serving, stopServing := context.WithCancel(alive)
	s := &session{run: r, conn: guest.Conn{Stream: ours}, broker: &broker{run: r}, kill: kill, terminal: r.terminal(), began: time.Now()}
	served := make(chan struct{})
	go func() {
		defer close(served)
		s.serve(serving, guest.Order{Job: r.job(), Policy: text, AwaitStart: s.terminal != nil})
	}()
	hangUp := func() {
		_ = unix.Shutdown(int(ours.Fd()), unix.SHUT_RDWR) // what was sent can still be read
		stopServing()
		<-served
	}
	defer hangUp()

	var failure error
	amended := false
	g := r.guest
	rep, err := launcher.Run(alive, sandbox, launcher.Command{
		Args: r.command(), Dir: "/", Stdin: g.Stdin, Stdout: g.Stdout, Stderr: g.Stderr, Foreground: g.Foreground, Screen: g.Screen,
		Worker: &worker.Spec{Name: guest.Name, Files: []*os.File{theirs}, Amend: func(rep *report.Report) {
			hangUp()
			failure, amended = s.amend(rep, context.Cause(alive)), true
		}},
	}, r.forLauncher()...)
	if amended && ctx.Err() == nil && errors.Is(err, context.Canceled) || err == nil {
		err = failure
	}
	return rep, err
}

// serve talks to the worker until it has ended.
func (s *session) serve(ctx context.Context, order guest.Order) {
	// The timer outlasts the worker's last message, in case it then stays.
	overdue := time.AfterFunc(s.compileTime(), func() { s.kill(errOverdue) })
	context.AfterFunc(ctx, func() { overdue.Stop() })
	eraseProgress := func() {}
	if s.terminal != nil {
		eraseProgress = showCompiling(s.terminal, time.Tick(time.Second), len(s.guest.Module), s.compileTime())
		defer eraseProgress()
	}

	code := store.CodeFor(s.guest.Module)
	cached := code.Open()
	err := errors.Join(s.conn.Send(order, s.guest.Module), s.conn.SendFile(cached))
	cached.Close()
	if err != nil {
		return
	}
	for s.ended == nil {
		var m guest.Message
		limit := uint32(0)
		if !s.compiled {
			limit = guest.MaxAttachment
		}
		attachment, err := s.conn.Receive(&m, limit)
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, unix.ECONNRESET):
			return
		case err != nil:
			s.kill(errProtocol)
			return
		case m.Ended != nil:
			m.Ended.Duration = max(0, min(m.Ended.Duration, time.Since(s.began)))
			m.Ended.Fuel = max(m.Ended.Fuel, uint64(s.broker.childFuel))
			s.ended = m.Ended
		case m.Compiled && !s.compiled:
			// The worker starts the guest only after it has sent all of this.
			s.compiled = true
			overdue.Stop()
			eraseProgress()
			if order.AwaitStart {
				_ = s.conn.Send(engine.Reply{}, nil) // a worker that has left may have said why
			}
			if s.limits.Timeout > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, s.limits.Timeout)
				defer cancel()
				overdue.Reset(s.limits.Timeout + min(patience, 1<<63-1-s.limits.Timeout))
			}
			if len(attachment) > 0 {
				code.Save(attachment)
			}
		case m.Call != nil && s.compiled:
			reply := s.broker.Call(ctx, *m.Call)
			_ = s.conn.Send(reply, reply.Body) // a worker that has left may have said why
		case m.Denied != nil && s.compiled:
			s.broker.Denied(m.Denied)
		default:
			s.kill(errProtocol)
			return
		}
	}
}

// amend turns the worker's report into the guest's.
func (s *session) amend(rep *report.Report, killedFor error) error {
	s.rehint(rep.Violations)
	s.broker.events.AddTo(rep)
	switch {
	case s.ended != nil && (rep.Status == report.Exited || errors.Is(killedFor, errOverdue)):
		s.broker.suggestFolder(*s.ended)
		return s.describe(rep, *s.ended)
	case errors.Is(killedFor, errOverdue):
		err := s.describe(rep, timedOut(s.compiled, time.Since(s.began)))
		rep.FuelConsumed = nil
		return err
	case errors.Is(killedFor, errProtocol):
		record.Fail(rep, killedFor)
		return killedFor
	case rep.Status == report.Timeout:
		return fmt.Errorf("%w after %v", ErrTimeout, s.base.Limits().Timeout)
	case rep.Status == report.Exited:
		// Go's runtime exits so after a fault in the engine.
		crash := engine.Failf(engine.Compilation, "the engine crashed")
		if s.compiled {
			crash.Failure = engine.Execution
		}
		err := s.describe(rep, engine.Outcome{Error: crash, Duration: time.Since(s.began)})
		rep.FuelConsumed = nil
		return err
	}
	return nil
}
