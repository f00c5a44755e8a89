package cgroups

import "time"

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
	u, err := g.measure()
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

// measure reads the CPU time and the peak memory.
func (g *Group) measure() (u Usage, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.folders == nil {
		return u, errRemoved
	}
	for _, f := range g.folders {
		if err := f.driver().measure(&u); err != nil {
			return u, err
		}
	}
	return u, nil
}

// ownEvents reads the events that happened in g itself, which containerd does
// not report. The caller holds g.mu.
func (g *Group) ownEvents() (e events, err error) {
	for _, f := range g.folders {
		if f.has&memory != 0 {
			name := "memory.oom_control"
			if g.v2 {
				// Unlike memory.events, its meaning does not depend on a mount option.
				name = "memory.events.local"
			}
			if e.oomKills, err = readNumber(f.path, name, "oom_kill"); err != nil {
				return e, err
			}
		}
		if f.has&pids != 0 {
			if e.refusedForks, err = readNumber(f.path, "pids.events", "max"); err != nil {
				return e, err
			}
		}
	}
	return e, nil
}

// treeEvents sums the events of g and of its children, removed ones included.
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
