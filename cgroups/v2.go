package cgroups

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/containerd/cgroups/v3/cgroup2"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

const (
	fixDelegate = "run from a login session (ssh, or machinectl shell; not su), set Delegate=yes on the service, or name a delegated cgroup with --cgroup-parent"
	fixBound    = "set Delegate=yes on the service and make isolate its only process, so that the sandbox's cgroup can go beneath that limit"
)

// A site is a v2 cgroup in which a group can be made.
type site struct {
	dir string
	has controllers // enabled for its children
	// pids is the lowest cap on the cgroups that the group would leave, or 0.
	pids int64
	// release, if not nil, undoes what was done to make room.
	release func()
}

// createV2 finds a place, and makes the group's one folder there.
func createV2(h host, o Options) (*Group, error) {
	s, err := findSite(h, o)
	if err != nil {
		return nil, err
	}
	g := &Group{v2: true, release: s.release}
	if s.has&pids != 0 {
		g.pids = lowest(o.pidsCap(), s.pids)
	}
	done := holdOpen(s.dir)
	f, err := makeFolder(s.dir+"/"+o.Name, true, s.has)
	done()
	if err != nil {
		if s.release != nil {
			s.release()
		}
		return nil, err
	}
	g.folders = []*folder{f}
	o.Limits.Pids = g.pids
	if err := f.driver().limit(o.Limits); err != nil {
		return nil, errors.Join(err, g.Remove())
	}
	return g, nil
}

// lowest returns the lower of two caps, where 0 is no cap.
func lowest(a, b int64) int64 {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// findSite tries the places for a group, from the cheapest to the slowest.
func findSite(h host, o Options) (site, error) {
	vacated.Lock()
	t, err := currentTree(h)
	if err != nil {
		vacated.Unlock()
		return site{}, err
	}
	if o.asked() != nil {
		t.userUnits = make(map[string]bool)
	}
	s, err := nearSite(t, o)
	vacated.Unlock()
	if s.has&pids != 0 && err == nil || o.Parent != "" || o.InitPID == nil || !systemdRuns() {
		return s, err
	}
	switch {
	case errors.Is(err, errBound):
		return s, err
	case err != nil && o.asked() != nil:
		return scopeSite(t, o, err)
	case s.release == nil && o.DefaultPids > 0 && os.Geteuid() == 0 && t.scopeShedsNothing():
		// Other users are capped by RLIMIT_NPROC, from which the kernel exempts root.
		if scope, scopeErr := scopeSite(t, o, errors.New("the cgroup has no cap on processes")); scopeErr == nil {
			return scope, nil
		}
	}
	return s, err
}

// currentTree returns the v2 tree, with the cgroup that this process is in now.
// The caller holds the lock on vacated.
func currentTree(h host) (t hierarchy, err error) {
	if vacated.dir != "" { // this process may have moved since h was read
		if h, err = readHost(); err != nil {
			return t, err
		}
	}
	t, ok := h.unified()
	if !ok {
		return t, blocked("mount cgroup2 on "+usualMount, "no cgroup file system that shows the current cgroup is mounted")
	}
	return t, nil
}

// nearSite finds a place without systemd's help.
func nearSite(t hierarchy, o Options) (site, error) {
	need := o.Limits.needed()
	if o.Parent != "" {
		dir, err := t.resolve(o.Parent)
		if err != nil {
			return site{}, err
		}
		return prepare(t, dir, need)
	}
	if t.own == vacated.dir+launcherLeaf {
		return lease(vacated.dir, need)
	}
	own, cause := prepare(t, t.own, need)
	if cause == nil && own.has&pids != 0 {
		return own, nil
	}
	if errors.Is(cause, errOccupied) {
		if s, err := vacate(t, need); err == nil {
			return s, nil
		}
	}
	for _, dir := range t.unmanaged() {
		if dir == t.own {
			continue
		}
		s, err := prepare(t, dir, need)
		better := cause != nil || s.has&pids != 0
		if err == nil && better {
			return s, nil
		}
		if cause != nil && errors.Is(err, errBound) {
			return site{}, err
		}
	}
	return own, cause // at best with CPU time and kill, but no cap on processes
}

// unmanaged lists the caller's cgroup and its ancestors, up to the first that
// is systemd's or is the top of a delegation.
func (t hierarchy) unmanaged() (dirs []string) {
	for dir := t.own; !t.managed(dir); dir = path.Dir(dir) {
		dirs = append(dirs, dir)
		if dir == t.mount || isUnit(dir) {
			break
		}
	}
	return dirs
}

var (
	errOccupied = errors.New("holds other processes, so it cannot have limited children")
	errBound    = errors.New("would not bind the sandbox")
)

// prepare checks that commands may be started in a new child of dir, and
// enables the controllers for it: all of need, and what else is useful.
func prepare(t hierarchy, dir string, need controllers) (site, error) {
	if err := t.usable(dir); err != nil {
		return site{}, err
	}
	return enableSite(t, dir, need)
}

// enableSite is [prepare] for a cgroup that is known to be usable.
func enableSite(t hierarchy, dir string, need controllers) (s site, err error) {
	s.dir = dir
	if s.pids, err = leftBehind(t, dir); err != nil {
		return s, err
	}
	if s.pids > 0 {
		need |= pids
	}
	s.has, err = enable(dir, need)
	return s, err
}

// usable returns an [obstacle] unless this user may make a cgroup in dir and
// start processes there.
func (t hierarchy) usable(dir string) error {
	switch err := writable(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return blocked(fixParent, "there is no cgroup %s", dir)
	case errors.Is(err, unix.EROFS):
		return blocked(fixReadOnly, "%s is mounted read-only", t.mount)
	case err != nil:
		return blocked(fixDelegate, "cgroup %s is not delegated to this user (%w)", dir, err)
	case t.managed(dir):
		return blocked(fixDelegate, "systemd manages cgroup %s and has not delegated it", dir)
	}
	// The kernel lets a process cross only a common ancestor that it could write to.
	if common := commonAncestor(t.own, dir); common != dir && writable(common) != nil {
		return blocked("start isolate from a cgroup inside the same delegated tree", "this user may not move processes from %s to %s", t.own, dir)
	}
	return nil
}

func writable(dir string) error {
	if err := unix.Faccessat(unix.AT_FDCWD, dir+"/cgroup.procs", unix.W_OK, unix.AT_EACCESS); err != nil {
		return err
	}
	return unix.Faccessat(unix.AT_FDCWD, dir, unix.W_OK, unix.AT_EACCESS)
}

func commonAncestor(a, b string) string {
	for !hostpath.Within(b, a) {
		a = path.Dir(a)
	}
	return a
}

func readControllers(dir string, name string) (controllers, error) {
	text, err := readText(dir, name)
	return parseControllers(strings.Fields(text)), err
}

// enable turns controllers on for dir's children, and returns those that are on.
func enable(dir string, need controllers) (controllers, error) {
	on, err := readControllers(dir, "cgroup.subtree_control")
	want := need | pids | memory
	if err != nil || want&^on == 0 {
		return on, err
	}
	offered, err := readControllers(dir, "cgroup.controllers")
	if err != nil {
		return 0, err
	}
	if missing := need &^ offered; missing != 0 {
		return 0, blocked("delegate it (under systemd: Delegate=cpu memory pids, on the service or on user@.service), and check the kernel's cgroup_disable= option",
			"the %s controller is not available in %s", missing, dir)
	}
	// With processes in dir, the kernel would accept pids and cpu, and turn it into
	// a threaded tree whose children nothing can join.
	if occupied(dir) {
		err = blocked("make isolate the only process there, or move the others to a child cgroup (under systemd: DelegateSubgroup=)", "cgroup %s %w", dir, errOccupied)
	} else if err = toggle(dir, want&offered&^on, cgroup2.Enable); err == nil {
		return on | want&offered, nil
	}
	if need&^on == 0 {
		return on, nil
	}
	return 0, err
}

// occupied reports whether processes in dir keep it from having limited children.
func occupied(dir string) bool {
	// The true root, which has no type, may have both processes and controllers.
	if !exists(dir + "/cgroup.type") {
		return false
	}
	processes, err := members(dir)
	return err != nil || len(processes) > 0
}

// bounds are the files that limit a cgroup. Each is empty or starts with "max"
// when it does not.
var bounds = [...]string{"memory.max", "memory.high", "memory.swap.max", "cpu.max", "io.max", "cpuset.cpus", "cpuset.mems"}

// leftBehind looks at the cgroups that hold the caller and would not hold a
// child of dir. A limit on any of them is an error, since a copy would give
// each sandbox the whole allowance again. The exception is the cap on
// processes, which systemd puts on every unit: that is returned, to be copied.
func leftBehind(t hierarchy, dir string) (pidsCap int64, err error) {
	for left := t.own; !hostpath.Within(dir, left); left = path.Dir(left) {
		for _, name := range bounds {
			value, err := readText(left, name)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return 0, err
			}
			if value != "" && !strings.HasPrefix(value, "max") {
				return 0, blocked(fixBound, "%s of %s (%s) %w in %s", name, left, value, errBound, dir)
			}
		}
		if n, err := readNumber(left, "pids.max", ""); err == nil {
			pidsCap = lowest(pidsCap, n)
		}
	}
	return pidsCap, nil
}
