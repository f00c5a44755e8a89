package launcher

import (
	"fmt"
	"time"

	"github.com/isolate/isolate/report"
)

// enforce ends the command when it passes a limit or is cancelled, and returns
// when it has ended.
func (e *execution) enforce(cancelled <-chan struct{}) {
	usage := watchUsage(e.limits, e.group)
	defer usage.stop()
	overflowed, inputFailed := e.output.overflowed, e.streams.InputFailed()
	for {
		select {
		case <-e.process.Done():
			return
		case <-usage.alarms:
			usage.alarmed()
		case <-usage.due:
			usage.beforeReading()
			e.readUsage()
			usage.afterReading(e.usage)
			if e.exceeded != "" {
				usage.stop()
				e.kill()
			}
		case <-overflowed:
			overflowed = nil
			e.kill()
		case <-inputFailed:
			inputFailed = nil
			e.kill()
		case <-cancelled:
			cancelled = nil
			e.cancel(e.command.Grace)
		case grace := <-e.cancels:
			e.cancel(grace)
		case <-e.graceOver:
			e.kill()
		}
	}
}

// cancel asks all the command's processes to end, and has them killed after grace. The
// grace of an earlier call holds if it ends sooner.
func (e *execution) cancel(grace time.Duration) {
	if e.limits.Timeout > 0 {
		// PID 1 stops counting the timeout when the first process exits.
		grace = min(grace, e.limits.Timeout+e.limits.KillAfter-time.Since(e.spawned))
	}
	switch deadline := time.Now().Add(grace); {
	case grace <= 0:
		e.kill()
	case !e.report.Cancelled:
		e.process.Terminate()
		fallthrough
	case deadline.Before(e.graceEnd):
		e.graceEnd, e.graceOver = deadline, time.After(grace)
	}
	e.report.Cancelled = true
}

// leftoverPoll is how long the cgroup of background processes may outlast them.
const leftoverPoll = 5 * time.Second

// watchLeftovers holds a finished command's background processes to its CPU time.
func (e *execution) watchLeftovers(program string) {
	for e.limits.CPUTime > 0 && e.exceeded == "" && !e.group.Empty() {
		usage, err := e.group.Usage()
		if err != nil || usage.CPUTime > e.limits.CPUTime {
			_ = e.group.Kill() // Close reports a group that stays
			e.record.Violated(report.Violation{
				Kind: report.KindResource, Category: "cpu_time", Target: program,
				Detail: fmt.Sprint("its background processes were killed, out of CPU time: the limit is ", e.limits.CPUTime),
				Hint:   "raise it with: --cpu-time",
			})
			return
		}
		select {
		case <-time.After(min(timeToUse(e.limits.CPUTime-usage.CPUTime), leftoverPoll)):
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
