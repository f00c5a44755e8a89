package record

import (
	"slices"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/report"
)

// A Command records one command of a sandbox.
type Command struct {
	// Report is the caller's to fill in. Violations that it puts there are logged at the
	// end, and those that come through the recorder as they happen.
	Report *report.Report

	recorder *Recorder
	events   Events // guarded by the recorder's mutex
	// unattended is guarded likewise. See [Command.Unattended].
	unattended bool
}

// Begin starts the record of a command. It must be ended with [Command.End] or
// [Command.EndSandbox].
func (r *Recorder) Begin(argv []string) *Command {
	c := &Command{Report: report.New(r.ID, r.policy.Label(), argv), recorder: r}
	c.Report.Ring = r.policy.Ring()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running = append(r.running, c)
	return c
}

// Unattended says that perhaps nobody will read this command's report. While only such
// commands run, what happens is therefore also kept for [Recorder.Between].
func (c *Command) Unattended() {
	c.recorder.mu.Lock()
	defer c.recorder.mu.Unlock()
	c.unattended = true
}

// Violated is [Recorder.Violated] for a violation that is known to be this command's.
// Its background processes may cause one after it has ended.
func (c *Command) Violated(v report.Violation) {
	v = c.recorder.Secrets.MaskViolation(v)
	c.recorder.add(c, func(e *Events) (report.Violation, bool) { return e.AddViolation(v) })
}

// Fail says in a report that isolate itself failed.
func Fail(r *report.Report, err error) {
	r.Status, r.ExitCode, r.Error = report.Error, report.ExitFailure, message.Of(err)
}

// End completes the report, masks it and logs it.
func (c *Command) End() { c.recorder.append(c.complete()...) }

// EndSandbox is [Command.End] and [Recorder.Close] in one write to the log, for the only
// command of a sandbox.
func (c *Command) EndSandbox() {
	c.recorder.append(append(c.complete(), audit.Closed{})...)
	c.recorder.Secrets.Wipe()
}

// complete returns the entries that the log still lacks.
func (c *Command) complete() []audit.Details {
	r := c.recorder
	r.mu.Lock()
	r.running = slices.DeleteFunc(r.running, func(other *Command) bool { return other == c })
	r.mu.Unlock()

	r.Secrets.MaskReport(c.Report)
	unlogged := len(c.Report.Violations)
	c.events.AddTo(c.Report)
	outcome := *c.Report
	outcome.Violations = outcome.Violations[:unlogged]
	return audit.Outcome(&outcome)
}
