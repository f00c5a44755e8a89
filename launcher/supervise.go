package launcher

import (
	"fmt"
	"time"

	"github.com/isolate/isolate/report"
)

// usagePoll is how often a command's cgroup is read while it has a limit that the
// kernel does not end it for.
const usagePoll = 20 * time.Millisecond

// enforce kills the command when it passes a limit or is cancelled, and returns
// when it has ended.
func (e *execution) enforce(cancelled <-chan struct{}) {
	var poll <-chan time.Time
	if e.limits.Memory > 0 || e.limits.CPUTime > 0 {
		ticker := time.NewTicker(usagePoll)
		defer ticker.Stop()
		poll = ticker.C
	}
	overflowed, inputFailed := e.output.overflowed, e.streams.InputFailed()
	for {
		select {
		case <-e.process.Done():
			return
		case <-poll:
			e.readUsage()
			if e.exceeded == "" {
				continue
			}
			poll = nil
		case <-overflowed:
			overflowed = nil
		case <-inputFailed:
			inputFailed = nil
		case <-cancelled:
			cancelled, e.cancelled = nil, true
		}
		e.kill()
	}
}

// watchLeftovers holds a finished command's background processes to its CPU time.
func (e *execution) watchLeftovers(program string) {
	for e.limits.CPUTime > 0 && e.exceeded == "" && !e.group.Empty() {
		if usage, err := e.group.Usage(); err != nil || usage.CPUTime > e.limits.CPUTime {
			_ = e.group.Kill() // Close reports a group that stays
			e.record.Violated(report.Violation{
				Kind: report.KindResource, Category: "cpu_time", Target: program,
				Detail: fmt.Sprint("its background processes were killed, out of CPU time: the limit is ", e.limits.CPUTime),
				Hint:   "raise it with: --cpu-time",
			})
			return
		}
		select {
		case <-time.After(usagePoll):
		case <-e.sandbox.backend.Gone():
			return
		}
	}
}

// kill kills all the command's processes.
func (e *execution) kill() {
	e.process.Kill()
	if e.group != nil {
		_ = e.group.Kill() // PID 1 does the same, if more slowly against a fork bomb
	}
}

// readUsage reads the command's cgroup, and notes the first limit that it passed.
func (e *execution) readUsage() {
	if e.group == nil {
		return
	}
	usage, err := e.group.Usage()
	if err != nil {
		// A limit that cannot be watched is not being enforced.
		if e.limits.CPUTime > 0 && e.exceeded == "" {
			e.exceeded, e.usageErr = report.Error, err
		}
		return
	}
	e.usage = usage
	switch {
	case e.exceeded != "":
	case usage.OOMKills > 0:
		e.exceeded = report.OOM
	case e.limits.CPUTime > 0 && usage.CPUTime > e.limits.CPUTime:
		e.exceeded = report.CPULimit
	}
}
