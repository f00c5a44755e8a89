package launcher

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/cgroups"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// limit makes the sandbox's cgroup and works out its commands' rlimits.
func (s *Sandbox) limit() error {
	limits := s.policy.Limits()
	var sweeping sync.WaitGroup
	sweeping.Go(func() { cgroups.Sweep(limits.CgroupParent) })
	s.onClose(func() error { sweeping.Wait(); return nil })
	group, err := cgroups.Create(cgroups.Options{
		Name:        "isolate-" + s.id,
		Parent:      limits.CgroupParent,
		Limits:      cgroups.Limits{Memory: limits.Memory, CPUs: limits.CPUs, Pids: limits.Pids},
		DefaultPids: policy.DefaultPids,
		NeedCPUTime: limits.CPUTime > 0,
		InitPID:     s.init.PID,
	})
	switch {
	case errors.Is(err, cgroups.ErrUnavailable):
		s.enforced.Cgroup = "none"
	case err != nil:
		return err
	default:
		s.group, s.enforced.Cgroup, s.enforced.Pids = group, group.Version(), group.Pids()
	}
	return s.chooseRlimits(limits.Rlimits)
}

func (s *Sandbox) chooseRlimits(asked []policy.Rlimit) error {
	byResource := map[int]nsinit.Rlimit{unix.RLIMIT_NOFILE: nsinit.OpenFileLimit()}
	var own unix.Rlimit
	// The kernel counts processes for each user namespace, and so for each sandbox.
	// It exempts the host's root.
	if s.enforced.Pids == 0 && s.plan.Caller.UID != 0 && unix.Getrlimit(unix.RLIMIT_NPROC, &own) == nil {
		byResource[unix.RLIMIT_NPROC] = nsinit.Rlimit{Resource: unix.RLIMIT_NPROC, Soft: min(own.Cur, policy.DefaultPids), Hard: min(own.Max, policy.DefaultPids)}
		s.enforced.Pids = int64(min(own.Max, policy.DefaultPids))
	}
	for _, r := range asked {
		if err := unix.Getrlimit(r.Resource, &own); err != nil {
			return fmt.Errorf("rlimit %s: %w", r.Name, err)
		}
		if r.Value > own.Max {
			return fmt.Errorf("rlimit %s cannot be raised to %d: the caller's hard limit is %d", r.Name, r.Value, own.Max)
		}
		if r.Resource == unix.RLIMIT_NPROC {
			if s.plan.Caller.UID == 0 {
				return errors.New("the kernel does not apply rlimit nproc to root\n  cap processes with: --pids N")
			}
			if _, standsIn := byResource[r.Resource]; standsIn {
				s.enforced.Pids = int64(min(r.Value, 1<<62))
			}
		}
		byResource[r.Resource] = nsinit.Rlimit{Resource: r.Resource, Soft: r.Value, Hard: r.Value}
	}
	for _, r := range byResource {
		s.rlimits = append(s.rlimits, r)
	}
	return nil
}

// takeLeaf returns a cgroup that no command has used.
func (s *Sandbox) takeLeaf() (*cgroups.Group, error) {
	s.mu.Lock()
	leaf := s.spareLeaf
	s.spareLeaf = nil
	s.commands++
	name := strconv.Itoa(s.commands)
	s.mu.Unlock()
	if leaf != nil {
		return leaf, nil
	}
	return s.group.Child(name)
}

// prepareLeaf makes the next command's cgroup between commands: making and removing
// one is a quarter of a short command's time.
func (s *Sandbox) prepareLeaf() {
	leaf, err := s.takeLeaf()
	if err != nil {
		return // the next command tries again, and reports it
	}
	s.mu.Lock()
	leaf, s.spareLeaf = s.spareLeaf, leaf
	s.mu.Unlock()
	if leaf != nil {
		s.retire(leaf)
	}
}

// retire removes a finished command's cgroup, or keeps it for as long as the
// command has background processes.
func (s *Sandbox) retire(group *cgroups.Group) {
	s.mu.Lock()
	waiting := append([]*cgroups.Group{group}, s.retired...)
	s.retired = nil
	s.mu.Unlock()
	// One that cannot be removed now is reported by Close.
	waiting = slices.DeleteFunc(waiting, func(g *cgroups.Group) bool { return g.Empty() && g.Remove() == nil })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retired = append(s.retired, waiting...)
}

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
	overflowed := e.output.overflowed
	for {
		select {
		case <-e.process.Done():
			return
		case <-poll:
			if e.readUsage(); e.exceeded == "" {
				continue
			}
			poll = nil
		case <-overflowed:
			overflowed = nil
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
			e.violatedItself(report.Violation{
				Kind: report.KindResource, Category: "cpu_time", Target: program,
				Detail: fmt.Sprint("its background processes were killed, out of CPU time: the limit is ", e.limits.CPUTime),
				Hint:   "raise it with: --cpu-time",
			})
			return
		}
		select {
		case <-time.After(usagePoll):
		case <-e.init.Gone():
			return
		}
	}
}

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
	switch e.usage = usage; {
	case e.exceeded != "":
	case usage.OOMKills > 0:
		e.exceeded = report.OOM
	case e.limits.CPUTime > 0 && usage.CPUTime > e.limits.CPUTime:
		e.exceeded = report.CPULimit
	}
}
