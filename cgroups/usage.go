package cgroups

import (
	"errors"
	"io/fs"
	"time"
)

// Usage is what the processes of a group and its children have used so far.
type Usage struct {
	// CPUTime is user and system time together.
	CPUTime    time.Duration
	HasCPUTime bool
	// PeakMemory is in bytes, and includes the page cache that the group
	// filled. On v2 it needs Linux 5.19.
	PeakMemory    int64
	HasPeakMemory bool
	// OOMKills counts the processes killed for lack of memory. On v2 the first
	// kill takes the whole command; on v1 that is left to [Group.Kill].
	OOMKills int64
	// PidsHit says that a cap on processes refused a fork. For a child, it may
	// have been a sibling's fork in the child's lifetime.
	PidsHit bool
}

// events are counters that some kernels keep only in the cgroup where the
// event happened.
type events struct{ oomKills, refusedForks int64 }

func (e *events) add(more events) {
	e.oomKills += more.oomKills
	e.refusedForks += more.refusedForks
}

// Usage reads the group's counters.
func (g *Group) Usage() (Usage, error) {
	u, err := g.meters()
	if err != nil {
		return Usage{}, err
	}
	e, err := g.treeEvents()
	if err != nil {
		return Usage{}, err
	}
	u.OOMKills, u.PidsHit = e.oomKills, e.refusedForks > 0
	// Newer v2 kernels count a refusal where the cap is, not where the fork was.
	if p := g.parent; p != nil && g.v2 && !u.PidsHit {
		p.mu.Lock()
		e, err = p.ownEvents()
		p.mu.Unlock()
		u.PidsHit = e.refusedForks > g.refusedBefore
	}
	return u, err
}

func (g *Group) meters() (u Usage, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.folders == nil {
		return u, errRemoved
	}
	for _, f := range g.folders {
		if g.v2 || f.has&cpuacct != 0 {
			name, key, unit := "cpuacct.usage", "", time.Nanosecond
			if g.v2 {
				name, key, unit = "cpu.stat", "usage_usec", time.Microsecond
			}
			n, err := f.number(name, key)
			if err != nil {
				return u, err
			}
			u.CPUTime, u.HasCPUTime = time.Duration(n)*unit, true
		}
		if f.has&memory != 0 {
			name := "memory.max_usage_in_bytes"
			if g.v2 {
				name = "memory.peak"
			}
			u.PeakMemory, err = f.number(name, "")
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return u, err
			}
			u.HasPeakMemory = err == nil
		}
	}
	return u, nil
}

// ownEvents is called with g.mu held.
func (g *Group) ownEvents() (e events, err error) {
	for _, f := range g.folders {
		if f.has&memory != 0 {
			name := "memory.oom_control"
			if g.v2 {
				// Unlike memory.events, its meaning does not depend on a mount option.
				name = "memory.events.local"
			}
			if e.oomKills, err = f.number(name, "oom_kill"); err != nil {
				return e, err
			}
		}
		if f.has&pids != 0 {
			if e.refusedForks, err = f.number("pids.events", "max"); err != nil {
				return e, err
			}
		}
	}
	return e, nil
}

func (g *Group) treeEvents() (events, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	e, err := g.ownEvents()
	if err != nil {
		return e, err
	}
	e.add(g.departed)
	for c := range g.children {
		more, err := c.treeEvents()
		if err != nil {
			return e, err
		}
		e.add(more)
	}
	return e, nil
}
