package launcher

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/isolate/isolate/cgroups"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/longscript"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/explain"
	"github.com/isolate/isolate/launcher/internal/stdio"
	"github.com/isolate/isolate/launcher/internal/view"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// execution is one command's way through a sandbox.
type execution struct {
	sandbox *Sandbox
	command Command
	record  *record.Command
	report  *report.Report // the record's
	limits  policy.Limits
	began   time.Time
	// job is set when the command stands in for this process.
	job *stdio.Job
	// cancels brings the grace of each [Process.Cancel], and givenUp is closed at the first,
	// even if the command has ended by then. Both are nil under Run.
	cancels chan time.Duration
	givenUp chan struct{}

	// start sets the next four. process stays nil if the command does not start.
	group   *cgroups.Group // the command's own; nil where the host offers none
	process backend.Process
	streams *stdio.Streams
	// hints join the report if the command fails.
	hints   []report.Violation
	spawned time.Time
	// pty is set when the command has a terminal of its own.
	pty *stdio.Pty
	// watch is nil unless the policy explains denials.
	watch *explain.Watch

	output  outputLimit
	flushes []func() error

	usage    cgroups.Usage
	usageErr error
	exceeded report.Status
	// graceOver fires at graceEnd, when a command that was cancelled is killed.
	graceOver <-chan time.Time
	graceEnd  time.Time
	// leftNothing is set if the sandbox had no process left when the command ended.
	leftNothing bool
}

// Run runs c and waits until its first process exits. What that leaves running in
// the background goes on, with its output discarded, unless a limit or ctx ended
// the command: those kill all its processes, and no other command's. [Command.Grace]
// gives them time to clean up when ctx ends.
//
// The report is never nil. The error is nil unless isolate itself failed, ctx
// ended the command, or the sandbox was closed.
func (s *Sandbox) Run(ctx context.Context, c Command) (*report.Report, error) {
	if !s.enter() {
		// The command is left out, since the secrets in it can no longer be masked.
		r := report.New(s.ID(), s.policy.Label(), nil)
		r.Ring = s.policy.Ring()
		record.Fail(r, ErrClosed)
		return r, ErrClosed
	}
	defer s.running.Done()
	e := s.newExecution(c)
	if c.Foreground {
		e.job = stdio.NewJob()
		defer e.job.Close()
	}
	err := e.execute(ctx)
	e.record.End()
	return e.report, s.recorder.Secrets.MaskError(err)
}

func (s *Sandbox) newExecution(c Command) *execution {
	e := &execution{sandbox: s, command: c, record: s.recorder.Begin(c.argv()), limits: s.policy.Limits(), began: time.Now()}
	e.report = e.record.Report
	if c.Timeout > 0 && (e.limits.Timeout == 0 || c.Timeout < e.limits.Timeout) {
		e.limits.Timeout = c.Timeout
	}
	return e
}

// execute starts the command, waits for it and fills in its report.
func (e *execution) execute(ctx context.Context) error {
	defer e.sandbox.asker.UseTerminal(e.job)()
	return e.conclude(ctx, e.start(ctx))
}

// conclude does all that follows [execution.start], whose result is err.
func (e *execution) conclude(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		e.report.Cancelled = true
	}
	if e.process != nil {
		err = e.wait(ctx)
	}
	if err != nil {
		err = e.sandbox.explainInitDeath(err)
		record.Fail(e.report, err)
	} else if e.report.Cancelled {
		err = ctx.Err()
	}
	e.finish()
	return err
}

// start judges the command and hands it to the back end. A denial is in the report, and
// is no error.
func (e *execution) start(ctx context.Context) (err error) {
	s := e.sandbox
	e.report.Enforced = report.Enforced{Backend: s.backendName(), Seccomp: s.policy.Sandbox().Seccomp, Cgroup: s.limits.Cgroup, Pids: s.limits.Pids}
	e.report.Enforced.System = s.system.Name()
	e.report.Published = s.network.Published()
	if err := errors.Join(e.command.validate(), ctx.Err()); err != nil {
		return err
	}
	spec := e.describe()
	if e.command.Worker == nil {
		if err := s.network.CheckCommandLines(); err != nil {
			return err
		}
		e.askForCommand(ctx)
		result, err := s.judge.Admit(e.command.forJudge(), spec)
		if err != nil {
			return err
		}
		if len(result.Blocking) > 0 {
			e.report.Status, e.report.ExitCode, e.report.Violations = report.Denied, report.ExitDenied, result.Blocking
			return nil
		}
		e.report.Violations, e.hints = append(e.report.Violations, result.Reported...), result.Hints
	}
	e.group = s.limits.Group
	if e.group != nil && !s.single {
		if e.group, err = s.limits.TakeLeaf(); err != nil {
			return err
		}
	}
	if e.job != nil {
		spec.IgnoredSignals, e.job.Awake = e.job.Ignored, e.limits.CPUTime > 0
	}
	if e.streams, err = e.connect(spec); err != nil {
		return err
	}
	if err := e.spawn(spec); err != nil {
		return errors.Join(err, e.streams.Finish(nil))
	}
	e.streams.Started()
	s.plan.KeepFolders()
	if s.single {
		go func() {
			s.recorder.PrepareClose()
			s.home.prepare()
		}()
	}
	return nil
}

// wait supervises a command that was started, until its first process has ended and its
// output has been passed on.
func (e *execution) wait(ctx context.Context) error {
	var following sync.WaitGroup
	if e.job != nil {
		following.Go(func() { e.job.Follow(e.process, e.streams.Terminal) })
	}
	e.enforce(ctx.Done())
	following.Wait()

	exit, err := e.process.Wait()
	e.leftNothing = exit.Alone
	e.readUsage() // before PID 1 ends, since systemd then removes a cgroup that is in its scope
	streamErr := e.streams.Finish(func(done <-chan struct{}) { e.awaitOutput(ctx, exit, done) })
	if !errors.Is(streamErr, stdio.ErrStalled) {
		streamErr = errors.Join(streamErr, e.flushOutput())
	} else if exit.TimedOut || e.report.Cancelled {
		streamErr = nil // the report says why it was cut short
	}
	if errors.Is(err, nsinit.ErrGone) && !e.sandbox.single {
		e.describeUsage(time.Since(e.spawned)) // an interpreter or a server mostly ends with its sandbox
	}
	if err != nil {
		return e.notStarted(err)
	}
	e.describeExit(exit)
	if (e.overAnyLimit() || e.report.Cancelled) && e.group != nil {
		_ = e.group.Kill() // the limit or the cancel may have come only after the exit
	}
	return errors.Join(streamErr, e.usageErr, e.inputError())
}

// finish does what follows each command, whether it ran or not.
func (e *execution) finish() {
	s := e.sandbox
	e.report.Violations = append(e.report.Violations, e.watch.End(e.report.ExitCode != 0)...)
	if e.report.ExitCode != 0 {
		s.git.CommandFailed(s.plan, e.report.Command)
		e.report.Violations = append(e.report.Violations, e.hints...)
		if e.report.Status == report.Exited && e.command.Worker == nil {
			v := view.View{Plan: s.plan, Backend: s.backend, Dir: s.plan.Inside(e.command.Dir)}
			e.report.Violations = append(e.report.Violations, s.withoutGuessedPaths(v.FailureHints(e.command.argv(), e.command.Script, e.hints))...)
			e.report.Violations = append(e.report.Violations, s.network.OfflineHint(s.plan, s.backend.PID())...)
		}
	}
	if e.process != nil {
		s.git.CommandEnded(!s.single && !s.writes.Deferred())
	}
	if !s.single {
		if e.group != nil {
			program := e.report.Command[0]
			s.running.Go(func() {
				s.limits.PrepareLeaf()
				e.watchLeftovers(program)
				s.limits.Retire(e.group)
			})
		}
		s.git.Check()
		s.asked.Check()
		s.masks.CheckGit()
		e.report.Enforced.Search = s.git.Coverage()
		if lostHidden := s.history.Check(); lostHidden && e.report.ExitCode == 0 {
			e.report.ExitCode = report.ExitUnmerged
		}
	}
	if e.command.Worker != nil {
		e.command.Worker.Amend(e.report)
	}
	s.writes.CommandEnded(e.began, e.report.Status == report.FuelExhausted || e.overAnyLimit())
}

func (e *execution) overAnyLimit() bool {
	return slices.Contains([]report.Status{report.Timeout, report.OOM, report.CPULimit, report.OutputLimit}, e.report.Status)
}

// awaitOutput waits on a slow reader of the command's output for as long as the
// command itself would have been let.
func (e *execution) awaitOutput(ctx context.Context, exit nsinit.Exit, done <-chan struct{}) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if e.limits.Timeout > 0 {
		defer time.AfterFunc(e.limits.Timeout-exit.Duration, cancel).Stop()
	}
	if e.job != nil {
		ending := e.job.Ending
		go func() {
			if ending || e.job.AwaitEnd(ctx.Done()) {
				cancel()
			}
		}()
	}
	select {
	case <-done:
	case <-ctx.Done():
	case <-e.givenUp:
		e.report.Cancelled = true
	case <-e.sandbox.backend.Gone():
	}
}

// describe returns the command as the back end takes it, still without descriptors.
func (e *execution) describe() *nsinit.Command {
	env := slices.Clone(e.sandbox.plan.Env)
	dir := e.sandbox.plan.Inside(e.command.Dir)
	if !e.sandbox.plan.Policy.NamesVariable("PWD") {
		env.Set("PWD", e.sandbox.plan.TypedPath(filepath.Clean(dir)))
	}
	if e.command.Terminal != nil && !e.sandbox.plan.Policy.NamesVariable("TERM") {
		env.Set("TERM", defaultTerm)
	}
	e.sandbox.recorder.Secrets.Reveal(env.Set)
	for _, variable := range e.command.Env {
		name, value, _ := strings.Cut(variable, "=")
		env.Set(name, value)
	}
	if s := e.sandbox; s.system != nil && e.command.Script != "" {
		bash, _ := hostpath.FindBash(view.View{Plan: s.plan, Backend: s.backend}.Has)
		e.report.Command[0] = cmp.Or(bash, "/bin/sh")
	}
	argv := longscript.Fit(e.sandbox.network.Conceal(e.report.Command))
	return &nsinit.Command{
		Program: argv[0], Argv: argv, Env: e.sandbox.network.Conceal(env), Dir: dir,
		CgroupRootTasks: e.sandbox.limits.RootTasks, Rlimits: e.sandbox.limits.Rlimits, Timeout: e.limits.Timeout, KillAfter: e.limits.KillAfter,
		FollowLeftovers: e.cancels != nil,
	}
}

// connect gives spec its descriptors.
func (e *execution) connect(spec *nsinit.Command) (*stdio.Streams, error) {
	config := stdio.Config{Stdin: e.command.Stdin, Stdout: e.command.Stdout, Stderr: e.command.Stderr, Extra: e.command.ExtraFiles, Watch: e.watchOutput(), HandOver: e.command.HandOver}
	if e.command.Foreground || e.command.Terminal != nil {
		config.OpenPtmx = func() (*os.File, error) { return e.sandbox.backend.Open("/dev/pts/ptmx", os.O_RDWR, 0) }
	}
	if size := e.command.Terminal; size != nil {
		rows, columns := size.orDefault()
		streams, pty, err := stdio.ConnectPty(config, rows, columns)
		if err == nil {
			e.pty, spec.Files, spec.Terminal, spec.OwnSession = pty, streams.Files, streams.Files[0], true
		}
		return streams, err
	}
	streams, err := stdio.Connect(config)
	if err != nil {
		return nil, err
	}
	spec.Files = streams.Files
	if w := e.command.Worker; w != nil {
		spec.Program, spec.Argv, spec.Files = "/proc/self/exe", []string{w.Name}, append(spec.Files, w.Files...)
	}
	if t := streams.Terminal; t != nil {
		spec.Terminal, spec.Background = t.Slave, !t.Interactive || !t.Take()
	}
	return streams, nil
}

// spawn gives spec its cgroup and its judge of execve calls, and starts it.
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
	e.watch = e.sandbox.explainer.Watch(spec, e.command.Worker != nil, e.record.Violated)
	handlers := slices.Concat(e.sandbox.asked.Handlers(), e.watch.Handlers(), e.sandbox.enforcers())
	if err := e.sandbox.judge.GateExec(e.command.forJudge(), e.command.Worker != nil, spec, e.record.Violated, handlers...); err != nil {
		return err
	}
	e.process, e.spawned = e.sandbox.backend.Start(spec), time.Now()
	return nil
}
