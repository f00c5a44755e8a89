package cgroups

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/diagnose"
)

// Limits bind all the processes of a group together. Zero means no limit.
type Limits struct {
	// Memory is in bytes, and includes swap and files in a tmpfs.
	Memory int64
	// CPUs is the CPU time allowed for each second of wall time, from 0.001 up.
	CPUs float64
	// Pids counts processes and threads.
	Pids int64
}

// The kernel's bounds.
const (
	maxPids   = 1 << 22 // PID_MAX_LIMIT
	minQuota  = 1000    // microseconds
	maxPeriod = 1000000 // microseconds
	maxCPUs   = 1 << 20
)

func (l Limits) validate() error {
	switch {
	case l.Memory < 0:
		return fmt.Errorf("memory limit %d is negative", l.Memory)
	case l.Pids < 0:
		return fmt.Errorf("pids limit %d is negative", l.Pids)
	case l.CPUs != 0 && !(l.CPUs >= float64(minQuota)/maxPeriod && l.CPUs <= maxCPUs):
		return fmt.Errorf("CPU limit %g is not between 0.001 and %d", l.CPUs, maxCPUs)
	}
	return nil
}

// bandwidth returns the CPU limit as microseconds in a period.
func (l Limits) bandwidth() (quota, period int64) {
	period = 100000
	if l.CPUs*float64(period) < minQuota {
		period = maxPeriod
	}
	return int64(math.Round(l.CPUs * float64(period))), period
}

// controllers is a set of cgroup controllers.
type controllers uint8

const (
	pids controllers = 1 << iota
	memory
	cpu
	cpuacct // v1 only: every v2 cgroup counts CPU time
)

// controllerNames is in the order of the bits.
var controllerNames = [...]string{"pids", "memory", "cpu", "cpuacct"}

func parseControllers(names []string) (set controllers) {
	for _, name := range names {
		for i, known := range controllerNames {
			if name == known {
				set |= 1 << i
			}
		}
	}
	return set
}

func (c controllers) names() (names []string) {
	for i, name := range controllerNames {
		if c&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

func (c controllers) String() string { return strings.Join(c.names(), " and ") }

// needed returns the controllers without which the limits do not hold.
func (l Limits) needed() (set controllers) {
	if l.Pids > 0 {
		set |= pids
	}
	if l.Memory > 0 {
		set |= memory
	}
	if l.CPUs > 0 {
		set |= cpu
	}
	return set
}

// pidsCap returns the cap on processes to set, or 0 for none.
func (o Options) pidsCap() int64 {
	if o.Limits.Pids > 0 {
		return min(o.Limits.Pids, maxPids)
	}
	return min(max(o.DefaultPids, 0), maxPids)
}

// asked names what the caller cannot do without.
func (o Options) asked() (names []string) {
	for _, a := range []struct {
		set  bool
		name string
	}{
		{o.Limits.Memory > 0, "the memory limit"},
		{o.Limits.CPUs > 0, "the CPU limit"},
		{o.Limits.Pids > 0, "the pids limit"},
		{o.NeedCPUTime, "the CPU time limit"},
		{o.Parent != "", "the cgroup parent"},
	} {
		if a.set {
			names = append(names, a.name)
		}
	}
	return names
}

// An obstacle is a reason why there is no cgroup, with the way round it.
type obstacle struct {
	error
	fix string
}

func (o *obstacle) Unwrap() error { return o.error }

// blocked returns an [obstacle] with a formatted reason.
func blocked(fix, format string, args ...any) error {
	return &obstacle{fmt.Errorf(format, args...), fix}
}

// refuse words the failure to create a group.
func (o Options) refuse(err error) error {
	asked := o.asked()
	if asked == nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	err = fmt.Errorf("cannot enforce %s: %w", strings.Join(asked, " and "), err)
	if known, ok := errors.AsType[*obstacle](err); ok {
		return &diagnose.Error{Err: err, Diagnosis: diagnose.Diagnosis{Fix: known.fix}}
	}
	return err
}

// resources returns those of l that f has controllers for, in the form that
// containerd takes. swapFile is the control file that limits swap.
func (f *folder) resources(l Limits, swapFile string) (*specs.LinuxResources, error) {
	var r specs.LinuxResources
	set := l.needed() & f.has
	if set&pids != 0 {
		r.Pids = &specs.LinuxPids{Limit: &l.Pids}
	}
	if set&cpu != 0 {
		quota, period := l.bandwidth()
		r.CPU = &specs.LinuxCPU{Quota: &quota, Period: new(uint64(period))}
	}
	if set&memory == 0 {
		return &r, nil
	}
	// On v1 the OOM killer's switch is inherited, and with it off a full group hangs.
	r.Memory = &specs.LinuxMemory{Limit: &l.Memory, DisableOOMKiller: new(false)}
	if exists(f.path + "/" + swapFile) {
		r.Memory.Swap = &l.Memory // memory and swap together
		return &r, nil
	}
	// The kernel does not account for swap, which is harmless only while the host has none.
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return nil, fmt.Errorf("look for swap: %w", err)
	}
	if info.Totalswap > 0 {
		return nil, blocked("boot with swapaccount=1, or turn swap off", "the host has swap, and its kernel does not count it by cgroup (no %s)", swapFile)
	}
	return &r, nil
}
