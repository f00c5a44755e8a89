package launcher

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/isolate/isolate/cgroups"
	"github.com/isolate/isolate/policy"
)

// readingsIn counts the readings of a command that has used no CPU time, while the clock goes on for span.
func readingsIn(w *usageWatch, span time.Duration) (readings int) {
	for over := time.After(span); ; readings++ {
		select {
		case <-w.due:
			w.beforeReading()
			w.afterReading(cgroups.Usage{})
		case <-over:
			return readings
		}
	}
}

func TestAnIdleCommandIsReadOnlyWhenItCouldHavePassedALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := watchUsage(policy.Limits{Memory: 1 << 30}, new(cgroups.Group))
		defer memory.stop()
		if n := readingsIn(memory, time.Hour); n != 1 {
			t.Errorf("a memory limit takes %d readings in an hour", n)
		}
		memory.alarmed()
		if soon, later := readingsIn(memory, 2*oomAftermath), readingsIn(memory, time.Hour); soon < 2 || later != 0 {
			t.Errorf("an alarm is followed by %d readings, and later by %d", soon, later)
		}

		// All the host's CPUs together need a minute for this.
		cpu := watchUsage(policy.Limits{CPUTime: time.Duration(hostCPUs()) * time.Minute}, new(cgroups.Group))
		if n := readingsIn(cpu, time.Hour); n != 60 {
			t.Errorf("a limit on CPU time takes %d readings in an hour", n)
		}
	})
}
