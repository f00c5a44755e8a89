package cgroups

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

const (
	fixV1       = "on cgroup v1 only root can set limits: run as root, or boot with systemd.unified_cgroup_hierarchy=1"
	fixReadOnly = "give the container a writable cgroup mount, or set the limit on the container itself"
	fixParent   = "create the cgroup first, and give it to this user"
)

// createV1 makes a folder in each hierarchy that is of use. It goes without
// those that it cannot write to, unless a limit needs them.
func createV1(h host, o Options) (*Group, error) {
	need := o.Limits.needed()
	if o.NeedCPUTime {
		need |= cpuacct
	}
	limits := o.Limits
	limits.Pids = o.pidsCap()
	g := &Group{repeated: Limits{Memory: limits.Memory, CPUs: limits.CPUs}}
	var got controllers
	cause := blocked(fixReadOnly, "no cgroup hierarchy is mounted")
	for _, t := range h.hierarchies(need | pids | memory | cpuacct) {
		f, err := makeV1(t, o)
		if err == nil {
			g.folders = append(g.folders, f)
			got |= f.has
			err = f.driver().limit(limits)
		} else if t.has&need == 0 {
			cause = err
			continue
		}
		if err != nil {
			return nil, errors.Join(err, removeFolders(g.folders))
		}
	}
	if missing := need &^ got; missing != 0 {
		err := blocked("inside another sandbox, limit that one; on a host, mount it under "+usualMount+" and check the kernel's cgroup_disable= option", "the %s controller is not mounted", missing)
		return nil, errors.Join(err, removeFolders(g.folders))
	}
	if got == 0 {
		return nil, cause
	}
	if got&pids != 0 {
		g.pids = limits.Pids
	}
	return g, nil
}

// parentV1 returns the folder to create groups in.
func parentV1(t hierarchy, parent string) (string, error) {
	dir, err := t.resolve(parent)
	if err == nil && !hostpath.Within(dir, t.own) {
		err = blocked("name a cgroup beneath your own, as /proc/self/cgroup writes it", "on cgroup v1 the parent must be beneath %s, and %s is not", t.own, dir)
	}
	return dir, err
}

// makeV1 makes the group's folder in one hierarchy, and explains a failure.
func makeV1(t hierarchy, o Options) (*folder, error) {
	dir, err := parentV1(t, o.Parent)
	if err != nil {
		return nil, err
	}
	f, err := makeFolder(dir+"/"+o.Name, false, t.has)
	switch {
	case errors.Is(err, unix.EROFS):
		return nil, &obstacle{err, fixReadOnly}
	case errors.Is(err, fs.ErrPermission):
		return nil, &obstacle{err, fixV1}
	case errors.Is(err, fs.ErrNotExist) && o.Parent != "":
		return nil, &obstacle{err, fixParent}
	}
	return f, err
}
