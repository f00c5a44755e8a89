// Package limits gives a sandbox its cgroup and its rlimits, and each command of a
// long-lived sandbox a cgroup of its own beneath that.
package limits

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/cgroups"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
)

// Limits are one sandbox's. Once [Limits.Apply] has returned, the methods may be called
// from many goroutines.
type Limits struct {
	// Group is nil where the host offers no cgroup.
	Group *cgroups.Group
	// Rlimits are for every command.
	Rlimits []nsinit.Rlimit
	// RootTasks are every command's [nsinit.Command.CgroupRootTasks].
	RootTasks []*os.File
	// Cgroup and Pids are as in the report's "enforced".
	Cgroup string
	Pids   int64
	// SharesUser must be set before Apply for a sandbox that has no user namespace.
	SharesUser bool

	sweeping sync.WaitGroup

	mu        sync.Mutex
	leaves    int
	spareLeaf *cgroups.Group
	retired   []*cgroups.Group
}

// Apply makes the cgroup of the sandbox id, whose supervisor has the pid that initPID
// returns, and works out the rlimits. Close must follow even after an error.
func (l *Limits) Apply(id string, limits policy.Limits, initPID func() int) error {
	l.sweeping.Go(func() { cgroups.Sweep(limits.CgroupParent) })
	group, err := cgroups.Create(cgroups.Options{
		Name:        "isolate-" + id,
		Parent:      limits.CgroupParent,
		Limits:      cgroups.Limits{Memory: limits.Memory, CPUs: limits.CPUs, Pids: limits.Pids},
		DefaultPids: policy.DefaultPids,
		NeedCPUTime: limits.CPUTime > 0,
		InitPID:     initPID,
	})
	switch {
	case errors.Is(err, cgroups.ErrUnavailable):
		l.Cgroup = "none"
	case err != nil:
		return err
	default:
		l.Group, l.Cgroup, l.Pids = group, group.Version(), group.Pids()
	}
	return l.chooseRlimits(limits.Rlimits)
}

func (l *Limits) chooseRlimits(asked []policy.Rlimit) error {
	byResource := map[int]nsinit.Rlimit{unix.RLIMIT_NOFILE: nsinit.OpenFileLimit()}
	var own unix.Rlimit
	// The kernel counts processes for each user namespace, and so for each sandbox.
	// It exempts the host's root.
	if l.Pids == 0 && os.Geteuid() != 0 && unix.Getrlimit(unix.RLIMIT_NPROC, &own) == nil {
		most := uint64(policy.DefaultPids)
		if l.SharesUser {
			most += threadsOnHost() // the user's other processes count too, and are among these
		}
		byResource[unix.RLIMIT_NPROC] = nsinit.Rlimit{Resource: unix.RLIMIT_NPROC, Soft: min(own.Cur, most), Hard: min(own.Max, most)}
		l.Pids = int64(min(own.Max, most))
	}
	for _, r := range asked {
		if err := unix.Getrlimit(r.Resource, &own); err != nil {
			return fmt.Errorf("rlimit %s: %w", r.Name, err)
		}
		if r.Value > own.Max {
			return fmt.Errorf("rlimit %s cannot be raised to %d: the caller's hard limit is %d", r.Name, r.Value, own.Max)
		}
		if r.Resource == unix.RLIMIT_NPROC {
			if os.Geteuid() == 0 {
				return errors.New("the kernel does not apply rlimit nproc to root\n  cap processes with: --pids N")
			}
			if _, standsIn := byResource[r.Resource]; standsIn {
				l.Pids = int64(min(r.Value, 1<<62))
			}
		}
		byResource[r.Resource] = nsinit.Rlimit{Resource: r.Resource, Soft: r.Value, Hard: r.Value}
	}
	for _, r := range byResource {
		l.Rlimits = append(l.Rlimits, r)
	}
	return nil
}

// threadsOnHost returns 0 if it cannot tell.
func threadsOnHost() (all uint64) {
	var load float64
	var running uint64
	text, _ := os.ReadFile("/proc/loadavg")
	_, _ = fmt.Sscanf(string(text), "%f %f %f %d/%d", &load, &load, &load, &running, &all)
	return all
}

// Close removes the sandbox's cgroup, and kills what is left in it.
func (l *Limits) Close() error {
	defer l.sweeping.Wait()
	for _, f := range l.RootTasks {
		f.Close()
	}
	if l.Group == nil {
		return nil
	}
	return l.Group.Remove()
}

// MakeRoom lets a command start although files in the private folders fill the memory, and takes
// that room back once they are gone. It reports whether they fill it. See [cgroups.Group.MakeRoom].
func (l *Limits) MakeRoom() (full bool) {
	if l.Group != nil {
		full, _ = l.Group.MakeRoom() // the limit then stays as it is, and the next call tries again
	}
	return full
}

// ScratchSize returns the size of the private folders of a sandbox that runs many commands, or 0
// for no limit. Their files must never grow into the room that [Limits.MakeRoom] makes.
func ScratchSize(limits policy.Limits) int64 {
	if limits.Memory > 0 && (limits.TmpSize == 0 || limits.TmpSize > limits.Memory) {
		return limits.Memory
	}
	return limits.TmpSize
}

// TakeLeaf returns a cgroup that no command has used, with room to start one.
func (l *Limits) TakeLeaf() (*cgroups.Group, error) {
	l.MakeRoom()
	l.mu.Lock()
	leaf := l.spareLeaf
	l.spareLeaf = nil
	l.leaves++
	name := strconv.Itoa(l.leaves)
	l.mu.Unlock()
	if leaf != nil {
		return leaf, nil
	}
	return l.Group.Child(name)
}

// PrepareLeaf makes the next command's cgroup between commands: making and removing
// one is a quarter of a short command's time.
func (l *Limits) PrepareLeaf() {
	leaf, err := l.TakeLeaf()
	if err != nil {
		return // the next command tries again, and reports it
	}
	l.mu.Lock()
	leaf, l.spareLeaf = l.spareLeaf, leaf
	l.mu.Unlock()
	if leaf != nil {
		l.Retire(leaf)
	}
}

// Retire removes a finished command's cgroup, or keeps it for as long as the
// command has background processes.
func (l *Limits) Retire(group *cgroups.Group) {
	l.mu.Lock()
	waiting := append([]*cgroups.Group{group}, l.retired...)
	l.retired = nil
	l.mu.Unlock()
	// One that cannot be removed now is reported by Close.
	waiting = slices.DeleteFunc(waiting, func(g *cgroups.Group) bool { return g.Empty() && g.Remove() == nil })
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retired = append(l.retired, waiting...)
}
