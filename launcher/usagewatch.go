package launcher

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/isolate/isolate/cgroups"
	"github.com/isolate/isolate/policy"
)

const (
	// usagePoll is the shortest time between two readings of a command's cgroup.
	usagePoll = 20 * time.Millisecond
	// oomAftermath is how long after an alarm the kernel's kill is looked for.
	oomAftermath = 2 * time.Second
)

// usageWatch says when to read the cgroup of a command that has a limit which the kernel
// does not end it for. That is only when the limit could have been passed, so that an idle
// command costs nothing.
type usageWatch struct {
	limits policy.Limits
	group  *cgroups.Group
	// due fires when the cgroup is to be read, and alarms when memory has run out.
	due    <-chan time.Time
	alarms <-chan struct{}
	// stopAlarms is nil until the alarms are on.
	stopAlarms func()
	lastAlarm  time.Time
}

// watchUsage leaves the alarms to the first reading, which a short command never sees.
func watchUsage(limits policy.Limits, group *cgroups.Group) *usageWatch {
	w := &usageWatch{limits: limits, group: group}
	if group != nil && (limits.Memory > 0 || limits.CPUTime > 0) {
		w.due = time.After(usagePoll)
	}
	return w
}

// beforeReading turns the alarms on. If the kernel offers none, the readings go on instead.
func (w *usageWatch) beforeReading() {
	if w.limits.Memory > 0 && w.stopAlarms == nil {
		w.alarms, w.stopAlarms, _ = w.group.WatchOOM()
	}
}

// alarmed must follow each value from w.alarms.
func (w *usageWatch) alarmed() {
	if time.Since(w.lastAlarm) > oomAftermath {
		w.due = time.After(0)
	}
	w.lastAlarm = time.Now()
}

// afterReading plans the next reading.
func (w *usageWatch) afterReading(usage cgroups.Usage) {
	switch {
	case w.limits.Memory > 0 && w.stopAlarms == nil, time.Since(w.lastAlarm) <= oomAftermath+usagePoll:
		w.due = time.After(usagePoll)
	case w.limits.CPUTime > 0:
		w.due = time.After(timeToUse(w.limits.CPUTime - usage.CPUTime))
	default:
		w.due = nil
	}
}

// stop ends the readings and the alarms. It may be called again.
func (w *usageWatch) stop() {
	if w.stopAlarms != nil {
		w.stopAlarms()
	}
	w.due, w.alarms, w.stopAlarms = nil, nil, nil
}

// timeToUse returns how long a command needs at least to use so much CPU time.
func timeToUse(cpuTime time.Duration) time.Duration {
	cpus := hostCPUs()
	if cpus == 0 {
		return usagePoll
	}
	return max(cpuTime/time.Duration(cpus), usagePoll)
}

// hostCPUs is at least the number of CPUs, or 0 if that is unknown. runtime.NumCPU would
// count this process's affinity, which a command can widen.
var hostCPUs = sync.OnceValue(func() int {
	list, _ := os.ReadFile("/sys/devices/system/cpu/present") // such as "0-3,8-11"
	text := strings.TrimSpace(string(list))
	highest, err := strconv.Atoi(text[strings.LastIndexAny(text, ",-")+1:])
	if err != nil {
		return 0
	}
	return highest + 1
})
