// Package cgroups creates, limits, reads, kills and removes the cgroup of one
// sandbox, on cgroup v2 or v1. It drives containerd's cgroups library, and adds
// what that lacks: finding a place where the caller may make a cgroup, asking
// systemd for a user scope, joining without a stall, and sweeping up.
//
// A limit that was asked for is enforced or refused. A group is never put
// where it would be free of a memory, CPU or I/O limit that binds the caller,
// and a cgroup v2 folder that systemd has not delegated is never written to.
//
// Device and address filters that are attached to the caller's own cgroup do
// not follow a group that is made beside it.
package cgroups

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
)

// ErrUnavailable means that the host offers no cgroup and that [Options] asked
// for nothing that needs one, so the caller may go on without.
var ErrUnavailable = errors.New("no cgroup is available")

const namePrefix = "isolate-"

// Options describes the group to create.
type Options struct {
	// Name is the name of the group's folder. It must start with "isolate-".
	Name string
	// Parent is an existing cgroup to create the group in: a path as in
	// /proc/self/cgroup, a folder under the cgroup mount, or a path relative to
	// the caller's own cgroup. By default a place is found.
	Parent string
	// Limits are enforced, or Create fails.
	Limits Limits
	// DefaultPids caps processes where Limits.Pids is 0 and the host allows it. Only
	// root asks systemd for a scope for this alone, and only if the sandbox would
	// leave no limit or filter behind.
	DefaultPids int64
	// NeedCPUTime makes it an error if CPU time cannot be measured.
	NeedCPUTime bool
	// InitPID returns the process that will start the commands, or 0 if it
	// failed to start. It is called only when a systemd scope is needed, and the
	// process is moved there, outside the limits. systemd removes the scope, and
	// the group with it, when that process ends: read [Group.Usage] before.
	// With nil, systemd is not asked.
	InitPID func() int
}

// A Group is a cgroup that this process owns. It is safe for concurrent use.
type Group struct {
	v2     bool
	pids   int64
	parent *Group
	// repeated are the limits that a child on v1 is given too, for runtimes to find there.
	repeated Limits
	// refusedBefore is the parent's count of refused forks at this child's birth.
	refusedBefore int64
	// release undoes what was done to make room for the group.
	release func()

	// memory is the limit that the group was created with. It is 0 for a child.
	memory int64
	// lending guards the next two, and is locked before mu.
	lending sync.Mutex
	// lent is how far [Group.MakeRoom] has raised that limit.
	lent int64
	// killsWhenRoomy is the count of OOM kills when it last found room.
	killsWhenRoomy int64

	mu       sync.Mutex
	folders  []*folder // one on v2, one for each hierarchy on v1; nil once removed
	children map[*Group]struct{}
	departed events // of removed children
}

// Create makes a group with the given limits. The error matches
// [ErrUnavailable] only if nothing was asked for.
func Create(o Options) (*Group, error) {
	if !strings.HasPrefix(o.Name, namePrefix) || !validName(o.Name) {
		return nil, fmt.Errorf("cgroup name %q: want %q and then letters, digits, - or _", o.Name, namePrefix)
	}
	if err := o.Limits.validate(); err != nil {
		return nil, err
	}
	g, err := create(o)
	if err != nil {
		return nil, o.refuse(err)
	}
	g.memory = o.Limits.Memory
	return g, nil
}

func create(o Options) (*Group, error) {
	h, err := readHost()
	if err != nil {
		return nil, err
	}
	if h.usesV1() {
		return createV1(h, o)
	}
	return createV2(h, o)
}

// Version returns "v1" or "v2".
func (g *Group) Version() string {
	if g.v2 {
		return "v2"
	}
	return "v1"
}

// Pids returns the cap on processes and threads, or 0 if there is none.
func (g *Group) Pids() int64 { return g.pids }

// Child makes a group beneath g that shares g's limits and has its own usage.
// Processes go either in g or in its children, never in both.
func (g *Group) Child(name string) (*Group, error) {
	if !validName(name) {
		return nil, fmt.Errorf("cgroup name %q: want letters, digits, - or _", name)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.folders == nil {
		return nil, errRemoved
	}
	if g.children == nil {
		if g.v2 {
			if err := (driverV2{g.folders[0]}).prepareForChildren(); err != nil {
				return nil, err
			}
		}
		g.children = make(map[*Group]struct{})
	}
	own, err := g.ownEvents()
	if err != nil {
		return nil, err
	}
	c := &Group{v2: g.v2, pids: g.pids, parent: g, refusedBefore: own.refusedForks}
	for _, p := range g.folders {
		// The prefix keeps a name from colliding with a control file.
		f, err := makeFolder(p.path+"/cmd-"+name, p.v2, p.has)
		if err == nil {
			c.folders = append(c.folders, f)
			if g.v2 {
				err = driverV2{f}.setOOMGroup(true)
			} else if g.repeated.needed()&f.has != 0 {
				err = f.driver().limit(g.repeated)
			}
		}
		if err != nil {
			return nil, errors.Join(err, removeFolders(c.folders))
		}
	}
	g.children[c] = struct{}{}
	return c, nil
}

// Entry opens what a process needs to join g. On v2 that is dir, for
// CLONE_INTO_CGROUP. On v1 it is tasks, to each of which the thread that is
// about to call execve writes "0". The caller closes the files.
//
// Neither way goes through cgroup.procs, which takes a global lock that stalls
// for an RCU grace period: longer than the whole launch.
func (g *Group) Entry() (dir *os.File, tasks []*os.File, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.folders == nil {
		return nil, nil, errRemoved
	}
	if g.v2 {
		dir, err = os.Open(g.folders[0].path)
		return dir, nil, err
	}
	for _, f := range g.folders {
		t, err := os.OpenFile(f.path+"/tasks", os.O_WRONLY, 0)
		if err != nil {
			for _, t := range tasks {
				t.Close()
			}
			return nil, nil, err
		}
		tasks = append(tasks, t)
	}
	return nil, tasks, nil
}

// Empty reports whether no process is directly in g.
func (g *Group) Empty() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.folders) == 0 {
		return true
	}
	processes, err := members(g.folders[0].path)
	return err == nil && len(processes) == 0
}

// Kill sends SIGKILL to every process in g and its children. It does not wait
// for them to die.
func (g *Group) Kill() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.folders == nil {
		return nil
	}
	// Every hierarchy holds the same processes.
	return g.folders[0].driver().kill()
}

// Remove kills what is left in g and removes it with its children. Calling it
// again does nothing.
func (g *Group) Remove() error {
	// A parent is always locked before its child.
	if p := g.parent; p != nil {
		p.mu.Lock()
		if _, live := p.children[g]; live {
			if e, err := g.treeEvents(); err == nil {
				p.departed.add(e)
			}
			delete(p.children, g)
		}
		p.mu.Unlock()
	}
	return g.remove()
}

func (g *Group) remove() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.folders == nil {
		return nil
	}
	var err error
	for c := range g.children {
		err = errors.Join(err, c.remove())
	}
	err = errors.Join(err, removeFolders(g.folders))
	g.folders, g.children = nil, nil
	if g.release != nil {
		g.release()
	}
	return err
}

var errRemoved = errors.New("the cgroup has been removed")

func validName(name string) bool {
	return name != "" && len(name) <= 128 && !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
	})
}
