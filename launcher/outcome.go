package launcher

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// describeExit fills in the report of a command that ran.
func (e *execution) describeExit(exit nsinit.Exit) {
	r := e.report
	r.CPUMS = new(milliseconds(exit.CPU))
	e.describeUsage(exit.Duration)
	r.Status, r.ExitCode = report.Exited, exit.Status.ExitStatus()
	if exit.Status.Signaled() {
		r.Signal = new(int(exit.Status.Signal()))
		r.Status, r.ExitCode = report.Signaled, report.ExitSignalBase+*r.Signal
	}

	if e.usage.PidsHit {
		e.overLimit("pids", "--pids", fmt.Sprintf("a new process or thread was refused: the limit is %d", e.sandbox.limits.Pids))
	}
	switch {
	case e.exceeded == report.OOM:
		r.Status, r.ExitCode = report.OOM, report.ExitOOM
		if e.limits.Memory > 0 {
			e.overLimit("memory", "--memory", "out of memory: the limit is "+size(e.limits.Memory))
			if !e.sandbox.single && e.sandbox.limits.MakeRoom() {
				r.Violations[len(r.Violations)-1].Hint = "files in /tmp, /dev/shm and the home count too, and now fill it: remove some, or raise it with: --memory"
			}
		} else {
			e.overLimit("memory", "", "out of memory: the host, or the caller's own cgroup, had no more")
		}
	case e.exceeded == report.CPULimit:
		r.Status, r.ExitCode = report.CPULimit, report.ExitLimit
		e.overLimit("cpu_time", "--cpu-time", fmt.Sprint("out of CPU time: the limit is ", e.limits.CPUTime))
	case e.output.passed():
		r.Status, r.ExitCode = report.OutputLimit, report.ExitLimit
		e.overLimit("output", "--max-output", "too much output: the limit is "+size(e.limits.Output))
	case exit.TimedOut:
		r.Status, r.ExitCode = report.Timeout, report.ExitLimit
		e.overLimit("timeout", "--timeout", fmt.Sprint("timed out after ", e.limits.Timeout))
		if e.limits.Timeout != e.sandbox.policy.Limits().Timeout {
			// The call's own timeout was the shorter one, so a longer one in the policy would change nothing.
			r.Violations[len(r.Violations)-1].Hint = "give this call a longer timeout"
		}
	}
}

// describeUsage fills in how long the command ran, and what its cgroup has counted.
func (e *execution) describeUsage(duration time.Duration) {
	r := e.report
	r.DurationMS = milliseconds(duration)
	if e.usage.HasCPUTime {
		r.CPUMS = new(milliseconds(e.usage.CPUTime))
	}
	if e.usage.HasPeakMemory {
		r.PeakMemoryBytes = new(e.usage.PeakMemory)
	}
}

func (e *execution) overLimit(category, flag, detail string) {
	v := report.Violation{Kind: report.KindResource, Category: category, Target: e.report.Command[0], Detail: detail}
	if flag != "" {
		v.Hint = "raise it with: " + flag
	}
	e.report.Violations = append(e.report.Violations, v)
}

// notStarted fills in the report of a program that could not be executed, which
// is the command's failure as it would be in a shell. Any other err is ours.
func (e *execution) notStarted(err error) error {
	var failure *nsinit.Failure
	if !errors.As(err, &failure) {
		return err
	}
	if e.limits.Memory > 0 && failure.Errno == unix.ENOMEM {
		e.exceeded = report.OOM
		e.describeExit(nsinit.Exit{})
		return nil
	}
	if !failure.Exec {
		return err
	}
	r := e.report
	r.Status, r.ExitCode, r.Error = report.Error, report.ExitDenied, failure.Text
	if program := r.Command[0]; failure.Errno == unix.ENOENT || failure.Errno == unix.ENOTDIR {
		r.ExitCode = report.ExitNotFound
		if !strings.Contains(program, "/") {
			r.Error = program + ": command not found"
		}
		r.Error += e.whyMissing(program)
	}
	return nil
}

// whyMissing adds a line on a program that is there all the same.
func (e *execution) whyMissing(program string) string {
	if !strings.Contains(program, "/") {
		if strings.ContainsAny(program, " |;") {
			return "\n  run a shell script with: -c SCRIPT"
		}
		return ""
	}
	if !strings.HasPrefix(program, "/") {
		program = e.sandbox.plan.Inside(e.command.Dir) + "/" + program
	}
	f, err := e.sandbox.OpenFile(program, unix.O_RDONLY, 0)
	if err != nil {
		return ""
	}
	f.Close()
	return "\n  the file is there, but its interpreter is not"
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func size(bytes int64) string {
	unit := 0
	for ; bytes%1024 == 0 && unit < 3; unit++ {
		bytes /= 1024
	}
	return fmt.Sprint(bytes, " ", [...]string{"bytes", "KiB", "MiB", "GiB"}[unit])
}
