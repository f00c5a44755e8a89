package launcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/isolate/isolate/cgroups"
	"github.com/isolate/isolate/internal/worker"
	"github.com/isolate/isolate/launcher/internal/stdio"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// Command is something to run in a sandbox. Set either Args or Script.
type Command struct {
	// Args is the program and its arguments. A program without a slash is looked
	// up on the sandbox's PATH.
	Args []string
	// Script is run by bash -c, or by sh -c where there is no bash.
	Script string
	// Env holds NAME=VALUE pairs to add to the sandbox's environment.
	Env []string
	// Dir is where the command starts, by default [Sandbox.Workdir].
	Dir string
	// A nil stream is /dev/null. As with os/exec, Stdout and Stderr may be the same
	// writer, which is then not called concurrently.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Timeout, unless it is 0, shortens the policy's.
	Timeout time.Duration
	// Foreground has the command stand in for this process, as under `isolate run`:
	// it gets this process's signals and, if a stream is one, its terminal. Only
	// one command at a time should have it.
	Foreground bool
	// Worker is for package wasm. Other modules cannot set it.
	Worker *worker.Spec
}

func (c Command) argv() []string {
	if c.Script == "" {
		return c.Args
	}
	for _, bash := range [...]string{"/usr/bin/bash", "/bin/bash", "/run/current-system/sw/bin/bash"} {
		if _, err := os.Stat(bash); err == nil {
			return []string{bash, "-c", c.Script}
		}
	}
	return []string{"/bin/sh", "-c", c.Script}
}

func (c Command) validate() error {
	switch {
	case c.Script != "" && len(c.Args) > 0:
		return errors.New("a command has both Args and a Script")
	case c.Script == "" && len(c.Args) == 0:
		return errors.New("no command was given")
	case c.Timeout < 0:
		return fmt.Errorf("the timeout %v is negative", c.Timeout)
	}
	for i, variable := range c.Env {
		// The text may be a secret, so errors do not repeat it.
		if strings.IndexByte(variable, '=') < 1 || strings.ContainsRune(variable, 0) {
			return fmt.Errorf("variable %d of the command is not NAME=VALUE", i+1)
		}
	}
	return nil
}

// execution is one command's way through a sandbox.
type execution struct {
	*Sandbox
	command Command
	report  *report.Report
	limits  policy.Limits
	group   *cgroups.Group // the command's own; nil where the host offers none
	process *nsinit.Process
	output  outputLimit

	// events are guarded by the sandbox's mutex.
	events Summary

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
	e := &execution{Sandbox: s, command: c, report: s.newReport(c), limits: s.policy.Limits()}
	if err := errors.Join(c.validate(), ctx.Err()); err != nil {
		return failed(e.report, err)
	}
	number, ok := s.admit(e)
	if !ok {
		return failed(e.report, ErrClosed)
	}
	defer s.running.Done()
	if c.Timeout > 0 && (e.limits.Timeout == 0 || c.Timeout < e.limits.Timeout) {
		e.limits.Timeout = c.Timeout
	}

	err := e.run(ctx, number)
	if err != nil {
		failed(e.report, err) //nolint:errcheck // it returns its arguments
	} else if e.cancelled {
		err = ctx.Err()
	}
	if c.Worker != nil {
		c.Worker.Amend(e.report)
	}
	s.dismiss(e)
	return e.report, err
}

func (s *Sandbox) newReport(c Command) *report.Report {
	r := report.New(s.id, s.policy.Label(), c.argv())
	r.Ring, r.Enforced = s.policy.Ring(), s.enforced
	return r
}

// admit counts a new command in, unless the sandbox is closed.
func (s *Sandbox) admit(e *execution) (number int, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return 0, false
	}
	s.running.Add(1)
	s.commands++
	s.executions = append(s.executions, e)
	return s.commands, true
}

// dismiss completes the report of a command that has ended.
func (s *Sandbox) dismiss(e *execution) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.executions = slices.DeleteFunc(s.executions, func(other *execution) bool { return other == e })
	e.events.addTo(e.report)
	s.cutShort = slices.Contains([]report.Status{report.Timeout, report.OOM, report.CPULimit, report.OutputLimit, report.FuelExhausted}, e.report.Status)
}

func (e *execution) run(ctx context.Context, number int) (err error) {
	spec := e.describe()
	e.noticeOtherProgram(spec)
	if e.group = e.Sandbox.group; e.group != nil && !e.single {
		if e.group, err = e.group.Child(strconv.Itoa(number)); err != nil {
			return err
		}
		defer e.retire(e.group)
	}
	job := e.job
	if e.command.Foreground && job == nil {
		job = stdio.NewJob()
		defer job.Close()
	}
	if job != nil {
		spec.IgnoredSignals = job.Ignored
	}
	streams, err := stdio.Connect(e.streamConfig())
	if err != nil {
		return e.blame(err)
	}
	spec.Files = streams.Files[:]
	if w := e.command.Worker; w != nil {
		spec.Program, spec.Argv, spec.Files = "/proc/self/exe", []string{w.Name}, append(spec.Files, w.Files...)
	}
	if t := streams.Terminal; t != nil {
		spec.Terminal, spec.Background = t.Slave, !t.Interactive || !t.Take()
	}
	if err := e.spawn(spec); err != nil {
		return errors.Join(err, streams.Finish())
	}
	streams.Started()

	var following sync.WaitGroup
	if job != nil {
		following.Go(func() { job.Follow(e.process, streams.Terminal) })
	}
	e.enforce(ctx.Done())
	following.Wait()

	exit, err := e.process.Wait()
	e.readUsage()
	streamErr := streams.Finish()
	if exit.TimedOut || e.exceeded != "" || e.output.passed() {
		e.killRest()
	}
	if err != nil {
		return e.notStarted(err)
	}
	e.record(exit)
	return errors.Join(streamErr, e.usageErr)
}

// killRest kills what a command that passed a limit has left in the background.
func (e *execution) killRest() {
	if e.group != nil && !e.single {
		_ = e.group.Kill() // at the latest, they end with the sandbox
	}
}

func (e *execution) describe() *nsinit.Command {
	env := slices.Clone(e.plan.Env)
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

func (e *execution) streamConfig() stdio.Config {
	config := stdio.Config{Stdin: e.command.Stdin, Stdout: e.command.Stdout, Stderr: e.command.Stderr}
	if e.limits.Output > 0 {
		e.output.set(e.limits.Output)
		config.Watch = e.output.wrap
	}
	if e.command.Foreground {
		config.OpenPtmx = func() (*os.File, error) { return e.init.Open("/dev/pts/ptmx", os.O_RDWR, 0) }
	}
	return config
}

func (e *execution) spawn(spec *nsinit.Command) (err error) {
	if e.group != nil {
		if spec.CgroupDir, spec.CgroupTasks, err = e.group.Entry(); err != nil {
			return err
		}
	}
	e.process = e.init.Run(spec)
	for _, f := range append(spec.CgroupTasks, spec.CgroupDir) {
		f.Close()
	}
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
