package wasm

import (
	"errors"
	"fmt"
	"time"

	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm/internal/engine"
)

// maxErrorText bounds what a worker can put in a report.
const maxErrorText = 4096

var failures = [...]struct {
	err      error
	status   report.Status
	exitCode int
}{
	engine.Compilation:   {ErrCompilation, report.Error, report.ExitDenied},
	engine.Instantiation: {ErrInstantiation, report.Error, report.ExitDenied},
	engine.Interface:     {ErrABI, report.Error, report.ExitDenied},
	engine.ABI:           {ErrABI, report.Trap, report.ExitTrap},
	engine.Execution:     {ErrExecution, report.Trap, report.ExitTrap},
	engine.Fuel:          {ErrFuelExhausted, report.FuelExhausted, report.ExitLimit},
	engine.Timeout:       {ErrTimeout, report.Timeout, report.ExitLimit},
}

// describe puts an outcome in the report, and returns the error for [Run].
func (r *run) describe(rep *report.Report, outcome engine.Outcome) error {
	fuel := outcome.Fuel
	if r.limits.Fuel > 0 {
		fuel = min(fuel, uint64(r.limits.Fuel))
	}
	rep.Status, rep.Signal, rep.Error, rep.FuelConsumed = report.Exited, nil, "", &fuel
	rep.DurationMS = float64(outcome.Duration.Microseconds()) / 1000
	rep.ExitCode = int(outcome.ExitCode & 0xff)
	if rep.ExitCode == 0 && outcome.ExitCode != 0 {
		rep.ExitCode = 1 // 256 is no success
	}
	timeout := r.limits.Timeout
	overLimit := func(name, detail string) {
		v := r.overLimit(name, detail, timeout)
		v.Target = rep.Command[0] // with secrets masked
		rep.Violations = append(rep.Violations, v)
	}
	if outcome.OutOfMemory {
		overLimit("memory", "more memory was refused: the limit is "+inUnits(r.limits.Memory))
	}
	if outcome.TooDeep {
		overLimit("stack", fmt.Sprintf("calls were nested too deeply: the limit is %d", r.limits.Stack))
	}
	if outcome.Error == nil {
		return nil
	}
	failure := outcome.Error.Failure
	if failure < 1 || int(failure) >= len(failures) {
		failure = engine.Execution
	}
	row := failures[failure]
	rep.Status, rep.ExitCode = row.status, row.exitCode
	var err error
	switch failure {
	case engine.Fuel:
		err = fmt.Errorf("%w: the limit is %d", row.err, r.limits.Fuel)
		overLimit("fuel", err.Error())
	case engine.Timeout:
		err = fmt.Errorf("%w after %v", row.err, timeout)
		if outcome.Error == errSlowCompiler {
			timeout = r.compileTime()
			err = fmt.Errorf("compilation %w after %v", row.err, timeout)
		}
		overLimit("timeout", err.Error())
	default:
		err = fmt.Errorf("%w: %.*s", row.err, maxErrorText, outcome.Error.Message)
		rep.Error = err.Error()
	}
	return err
}

var errSlowCompiler = &engine.Error{Failure: engine.Timeout}

// timedOut is the outcome of a guest that had to be given up on.
func timedOut(compiled bool, after time.Duration) engine.Outcome {
	if !compiled {
		return engine.Outcome{Error: errSlowCompiler, Duration: after}
	}
	return engine.Outcome{Error: &engine.Error{Failure: engine.Timeout}, Duration: after}
}

// deniedError keeps a guest from starting.
type deniedError struct{ violations []report.Violation }

func (e deniedError) Error() string { return e.violations[0].Detail }

// openLog logs the start of a run that has no sandbox to do so.
func (r *run) openLog(recorder *record.Recorder) error {
	if r.policy == nil {
		return recorder.Open(r.base, nil, []string{"/"}) // the workspace is unknown, and could be anywhere
	}
	untrusted := r.writable()
	if r.view.Root != "" {
		untrusted = append(untrusted, r.view.Root)
	}
	return recorder.Open(r.policy, nil, untrusted)
}

// notStarted reports and logs a guest that was denied its start, or that err kept from it.
func (r *run) notStarted(err error) (*report.Report, error) {
	recorder := record.New(r.base, r.notify)
	logErr := r.openLog(recorder)
	command := recorder.Begin(r.command())
	defer command.EndSandbox()
	rep := command.Report
	var denied deniedError
	if errors.As(err, &denied) {
		rep.Status, rep.ExitCode, rep.Violations = report.Denied, report.ExitDenied, denied.violations
		err = logErr
	}
	if err != nil {
		record.Fail(rep, err)
	}
	if errors.As(err, new(notFoundError)) {
		rep.ExitCode = report.ExitNotFound
	}
	if tooLarge, ok := errors.AsType[*moduleTooLargeError](err); ok {
		tooLarge.violation.Target = rep.Command[0]
		rep.ExitCode, rep.Violations, rep.FuelConsumed = report.ExitDenied, append(rep.Violations, tooLarge.violation), new(uint64)
	}
	return rep, recorder.Secrets.MaskError(err)
}
