package launcher

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/isolate/isolate/cgroups"
	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/launcher/internal/stdio"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// execution is one command's way through a sandbox.
type execution struct {
	*Sandbox
	command Command
	report  *report.Report
	limits  policy.Limits
	group   *cgroups.Group // the command's own; nil where the host offers none
	process *nsinit.Process
	output  outputLimit
	flushes []func() error
	// hints join the report if the command fails.
	hints []report.Violation
	// events are guarded by the sandbox's mutex. In the report, they follow the
	// first ownViolations violations.
	events        Summary
	ownViolations int

	usage     cgroups.Usage
	usageErr  error
	exceeded  report.Status
	cancelled bool
}

// Run runs c and waits until its first process exits. What that leaves running in
// the background goes on, with its output discarded, unless a limit or ctx ended
// the command: those kill all its processes, and no other command's.
//
// The report is never nil. The error is nil unless isolate itself failed, ctx
// ended the command, or the sandbox was closed.
func (s *Sandbox) Run(ctx context.Context, c Command) (*report.Report, error) {
	e := s.newExecution(c)
	if !s.enter() {
		e.report.Command = []string{} // the secrets in it can no longer be masked
		e.fail(ErrClosed)
		return e.report, ErrClosed
	}
	defer s.running.Done()
	err := e.execute(ctx)
	s.secrets.maskReport(e.report)
	s.record(outcome(*e.report, e.ownViolations)...)
	return e.report, s.secrets.maskError(err)
}

// enter holds off Close until s.running.Done is called, unless it is too late.
func (s *Sandbox) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.running.Add(1)
	}
	return !s.closed
}

func (s *Sandbox) newExecution(c Command) *execution {
	e := &execution{Sandbox: s, command: c, report: report.New(s.id, s.policy.Label(), c.argv()), limits: s.policy.Limits()}
	e.report.Ring = s.policy.Ring()
	if c.Timeout > 0 && (e.limits.Timeout == 0 || c.Timeout < e.limits.Timeout) {
		e.limits.Timeout = c.Timeout
	}
	return e
}

// fail records in the report that isolate itself failed.
func (e *execution) fail(err error) {
	e.report.Status, e.report.ExitCode, e.report.Error = report.Error, report.ExitFailure, err.Error()
}

// execute runs the command and completes its report.
func (e *execution) execute(ctx context.Context) error {
	e.report.Enforced = e.enforced
	e.mu.Lock()
	e.executions = append(e.executions, e)
	e.mu.Unlock()

	err := errors.Join(e.command.validate(), ctx.Err())
	if err == nil {
		err = e.run(ctx)
	}
	if err != nil {
		err = e.blame(err)
		e.fail(err)
	} else if e.cancelled {
		err = ctx.Err()
	}
	if e.report.ExitCode != 0 {
		e.report.Violations = append(e.report.Violations, e.hints...)
		if e.report.Status == report.Exited && e.command.Worker == nil {
			e.report.Violations = append(e.report.Violations, e.offlineHint(&e.offlineTries)...)
		}
	}
	for _, step := range e.afterCommand {
		if !e.single {
			step()
		}
	}
	if e.command.Worker != nil {
		e.command.Worker.Amend(e.report)
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	e.executions = slices.DeleteFunc(e.executions, func(other *execution) bool { return other == e })
	e.ownViolations = len(e.report.Violations)
	e.events.addTo(e.report)
	e.cutShort = e.report.Status == report.FuelExhausted || e.overAnyLimit()
	return err
}

func (e *execution) overAnyLimit() bool {
	return slices.Contains([]report.Status{report.Timeout, report.OOM, report.CPULimit, report.OutputLimit}, e.report.Status)
}

func (e *execution) run(ctx context.Context) error {
	spec := e.describe()
	if allowed, err := e.judge(spec); !allowed {
		return err
	}
	e.noticeOtherProgram(spec)
	if e.group = e.Sandbox.group; e.group != nil && !e.single {
		var err error
		if e.group, err = e.takeLeaf(); err != nil {
			return err
		}
		program := spec.Argv[0]
		defer e.running.Go(func() { e.prepareLeaf(); e.watchLeftovers(program); e.retire(e.group) })
	}
	job := e.job
	if e.command.Foreground && job == nil {
		job = stdio.NewJob()
		defer job.Close()
	}
	if job != nil {
		spec.IgnoredSignals, job.Awake = job.Ignored, e.limits.CPUTime > 0
	}
	streams, err := e.connect(spec)
	if err != nil {
		return err
	}
	if err := e.spawn(spec); err != nil {
		return errors.Join(err, streams.Finish(nil))
	}
	streams.Started()
	if e.single {
		go e.prepareEnd()
	}

	var following sync.WaitGroup
	if job != nil {
		following.Go(func() { job.Follow(e.process, streams.Terminal) })
	}
	e.enforce(ctx.Done())
	following.Wait()

	exit, err := e.process.Wait()
	if e.readUsage(); e.single {
		e.settled = exit.Alone && e.writes == nil
	}
	streamErr := streams.Finish(func(done <-chan struct{}) { e.awaitOutput(ctx, job, exit, done) })
	if !errors.Is(streamErr, stdio.ErrStalled) {
		streamErr = errors.Join(streamErr, e.flushOutput())
	} else if exit.TimedOut || e.cancelled {
		streamErr = nil // the report says why it was cut short
	}
	if err != nil {
		return e.notStarted(err)
	}
	if e.describeExit(exit); e.overAnyLimit() && e.group != nil {
		_ = e.group.Kill() // the limit may have been found only after the exit
	}
	return errors.Join(streamErr, e.usageErr)
}

// prepareEnd does, while the command starts, what would otherwise delay the end.
func (s *Sandbox) prepareEnd() {
	if s.log != nil {
		audit.Prepare()
	}
	if s.openHome != nil {
		_, _ = s.openHome() // the result is kept
	}
}

// awaitOutput waits on a slow reader of the command's output for as long as the
// command itself would have been let.
func (e *execution) awaitOutput(ctx context.Context, job *stdio.Job, exit nsinit.Exit, done <-chan struct{}) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if e.limits.Timeout > 0 {
		defer time.AfterFunc(e.limits.Timeout-exit.Duration, cancel).Stop()
	}
	if job != nil {
		ending := job.Ending
		go func() {
			if ending || job.AwaitEnd(ctx.Done()) {
				cancel()
			}
		}()
	}
	select {
	case <-done:
	case <-ctx.Done():
	case <-e.init.Gone():
	}
}

func (e *execution) describe() *nsinit.Command {
	env := slices.Clone(e.plan.Env)
	e.secrets.addTo(&env)
	for _, variable := range e.command.Env {
		name, value, _ := strings.Cut(variable, "=")
		env.Set(name, value)
	}
	argv := e.report.Command
	return &nsinit.Command{
		Program: argv[0], Argv: argv, Env: env, Dir: e.inside(e.command.Dir),
		Rlimits: e.rlimits, Timeout: e.limits.Timeout, KillAfter: e.limits.KillAfter,
	}
}

// connect gives spec its descriptors.
func (e *execution) connect(spec *nsinit.Command) (*stdio.Streams, error) {
	config := stdio.Config{Stdin: e.command.Stdin, Stdout: e.command.Stdout, Stderr: e.command.Stderr, Watch: e.watchOutput(), HandOver: e.command.HandOver}
	if e.command.Foreground {
		config.OpenPtmx = func() (*os.File, error) { return e.init.Open("/dev/pts/ptmx", os.O_RDWR, 0) }
	}
	streams, err := stdio.Connect(config)
	if err != nil {
		return nil, err
	}
	spec.Files = streams.Files[:]
	if w := e.command.Worker; w != nil {
		spec.Program, spec.Argv, spec.Files = "/proc/self/exe", []string{w.Name}, append(spec.Files, w.Files...)
	}
	if t := streams.Terminal; t != nil {
		spec.Terminal, spec.Background = t.Slave, !t.Interactive || !t.Take()
	}
	return streams, nil
}

func (e *execution) spawn(spec *nsinit.Command) (err error) {
	defer func() {
		for _, f := range append(spec.CgroupTasks, spec.CgroupDir, spec.ExecGate) {
			f.Close()
		}
	}()
	if e.group != nil {
		if spec.CgroupDir, spec.CgroupTasks, err = e.group.Entry(); err != nil {
			return err
		}
	}
	if err := e.gateExec(spec); err != nil {
		return err
	}
	e.process = e.init.Run(spec)
	return nil
}

// blame returns the failure of the sandbox as a whole, if that lies behind err.
func (s *Sandbox) blame(err error) error {
	if !errors.Is(err, nsinit.ErrGone) {
		return err
	}
	s.mu.Lock()
	closed := s.closed
	s.mu.Unlock()
	if closed {
		return ErrClosed
	}
	if err := s.ready(); err != nil {
		return err
	}
	return fmt.Errorf("%w: its PID 1 was killed", ErrClosed)
}
