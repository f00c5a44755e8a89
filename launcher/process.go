package launcher

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// ErrNoTerminal is returned by [Process.Resize] for a process that has no terminal.
var ErrNoTerminal = errors.New("the process has no terminal")

// A Process is a command that [Sandbox.Start] has started. Its methods may be called from
// many goroutines.
type Process struct {
	execution *execution
	argv      []string // masked
	stdin     *processInput
	stdout    OutputLog
	stderr    OutputLog
	// giveUp closes the execution's givenUp.
	giveUp func()

	// done is closed once the report and err are final.
	done chan struct{}
	err  error
}

// Start starts c as [Sandbox.Run] would, and does not wait for it. ctx bounds only the
// start. The process lasts until it exits, passes a limit or is cancelled, or the sandbox
// is closed.
//
// A nil stream is not /dev/null here. Without c.Stdin, the process reads what
// [Process.WriteStdin] writes. Without c.Stdout or c.Stderr, that stream is kept in an
// [OutputLog], and all output is screened as [Command.Screen] says.
//
// A command that is denied gives a process that has already ended, and whose report says
// why. The error is nil unless c is malformed, isolate itself failed, ctx ended, or the
// sandbox is closed.
func (s *Sandbox) Start(ctx context.Context, c Command) (*Process, error) {
	if c.Foreground {
		return nil, errors.New("a command in the Foreground must be run with Run")
	}
	if !s.enter() {
		return nil, ErrClosed
	}
	select {
	case <-s.backend.Gone():
		s.running.Done()
		return nil, s.explainInitDeath(nsinit.ErrGone)
	default:
	}
	p := &Process{done: make(chan struct{}), stdin: newProcessInput()}
	unattended := c.Stdout == nil
	release, err := p.supplyStreams(&c)
	if err != nil {
		s.running.Done()
		return nil, err
	}
	defer release()
	e := s.newExecution(c)
	e.cancels, e.givenUp = make(chan time.Duration), make(chan struct{})
	p.giveUp = sync.OnceFunc(func() { close(e.givenUp) })
	if unattended {
		e.record.Unattended()
	}
	err = e.start(ctx)
	p.execution = e
	for _, word := range e.report.Command {
		p.argv = append(p.argv, s.recorder.Secrets.Mask(word))
	}
	if e.process == nil {
		p.conclude(ctx, err)
		if p.err != nil {
			return nil, p.err
		}
		return p, nil
	}
	if e.pty != nil {
		p.stdin.useTerminal(e.pty)
	}
	s.processes.add(p)
	go p.conclude(context.WithoutCancel(ctx), nil)
	return p, nil
}

// supplyStreams fills in the streams that c lacks. release must be called once c has started.
func (p *Process) supplyStreams(c *Command) (release func(), err error) {
	if c.Stdout == nil {
		c.Stdout, c.Screen = logWriter{&p.stdout}, true
	}
	if c.Stderr == nil && c.Terminal == nil {
		c.Stderr, c.Screen = logWriter{&p.stderr}, true
	}
	if c.Stdin != nil || c.Terminal != nil {
		return func() {}, nil
	}
	readEnd, err := p.stdin.usePipe()
	c.Stdin = readEnd
	return func() { readEnd.Close() }, err
}

// conclude sees the process to its end.
func (p *Process) conclude(ctx context.Context, startErr error) {
	e, s := p.execution, p.execution.sandbox
	defer s.running.Done()
	p.err = s.recorder.Secrets.MaskError(e.conclude(ctx, startErr))
	e.record.End()
	p.stdin.end()
	s.processes.remove(p)
	close(p.done)
	// Whoever reads to the end of the output then finds the report ready.
	p.stdout.end()
	p.stderr.end()
}

// Processes returns those from [Sandbox.Start] that are still running, oldest first.
func (s *Sandbox) Processes() []*Process {
	s.processes.mu.Lock()
	defer s.processes.mu.Unlock()
	return slices.Clone(s.processes.running)
}

// processList holds a sandbox's running processes.
type processList struct {
	mu      sync.Mutex
	running []*Process
}

func (l *processList) add(p *Process) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running = append(l.running, p)
}

func (l *processList) remove(p *Process) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running = slices.DeleteFunc(l.running, func(other *Process) bool { return other == p })
}

// Command returns the program and its arguments, as the report will have them.
func (p *Process) Command() []string { return slices.Clone(p.argv) }

// Done is closed when [Process.Wait] no longer blocks.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits until the first process has exited and its output has been passed on. The
// report is never nil, and every call returns the same one. The error is nil unless
// isolate itself failed or the sandbox was closed.
func (p *Process) Wait() (*report.Report, error) {
	<-p.done
	return p.execution.report, p.err
}

// Stdout returns what is kept of the standard output, or of the terminal. It stays empty
// if the command has a Stdout.
func (p *Process) Stdout() *OutputLog { return &p.stdout }

// Stderr returns what is kept of the standard error. It stays empty if the command has a
// Stderr or a terminal.
func (p *Process) Stderr() *OutputLog { return &p.stderr }

// Signal sends sig to the process group of the first process. After its end it does nothing.
func (p *Process) Signal(sig syscall.Signal) {
	if process := p.execution.process; process != nil {
		process.Signal(sig)
	}
}

// Cancel ends all the command's processes as [Command.Grace] describes, and does not wait
// for that. A later call can shorten the grace, and cannot extend it. If the process has
// ended already, it ends what that has left running, and the report stays as it is.
func (p *Process) Cancel(grace time.Duration) {
	p.giveUp()
	e := p.execution
	if e.process == nil {
		return
	}
	select {
	case e.cancels <- grace:
	case <-e.process.Done():
		if grace <= 0 {
			e.process.Kill()
			return
		}
		e.process.Terminate()
		time.AfterFunc(grace, e.process.Kill)
	}
}

// Resize changes the size of the process's terminal, which sends it SIGWINCH. After its end
// it does nothing.
func (p *Process) Resize(size WindowSize) error {
	e := p.execution
	if e.command.Terminal == nil {
		return ErrNoTerminal
	}
	if e.pty != nil {
		_ = e.pty.Resize(size.orDefault()) // it fails only once the terminal is closed
	}
	return nil
}
