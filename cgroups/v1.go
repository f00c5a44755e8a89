package cgroups

import (
	"errors"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"
)

const (
	fixV1       = "on cgroup v1 only root can set limits: run as root, or boot with systemd.unified_cgroup_hierarchy=1"
	fixReadOnly = "give the container a writable cgroup mount, or set the limit on the container itself"
	fixParent   = "create the cgroup first, and give it to this user"
)

func createV1(h host, o Options) (*Group, error) {
	need := o.Limits.needed()
	if o.NeedCPUTime {
		need |= cpuacct
	}
	g := &Group{}
	var got controllers
	cause := blocked(fixReadOnly, "no cgroup hierarchy is mounted")
	for _, t := range h.hierarchies(need | pids | memory | cpuacct) {
		f, err := makeV1(t, o)
		if err == nil {
			g.folders = append(g.folders, f)
			got |= f.has
			err = limitV1(f, t, o)
		} else if t.has&need == 0 {
			cause = err
			continue
		}
		if err != nil {
			return nil, errors.Join(err, removeFolders(g.folders, false))
		}
	}
	if missing := need &^ got; missing != 0 {
		err := blocked("mount it under "+usualMount+", and check the kernel's cgroup_disable= option", "the %s controller is not mounted", missing)
		return nil, errors.Join(err, removeFolders(g.folders, false))
	}
	if got == 0 {
		return nil, cause
	}
	if got&pids != 0 {
		g.pids = o.pidsCap()
	}
	return g, nil
}

// parentV1 returns the folder to create groups in.
func parentV1(t hierarchy, parent string) (string, error) {
	dir, err := t.resolve(parent)
	if err == nil && !within(dir, t.own) {
		err = blocked("name a cgroup beneath your own, as /proc/self/cgroup writes it", "on cgroup v1 the parent must be beneath %s, and %s is not", t.own, dir)
	}
	return dir, err
}

func makeV1(t hierarchy, o Options) (*folder, error) {
	dir, err := parentV1(t, o.Parent)
	if err != nil {
		return nil, err
	}
	f, err := makeFolder(dir+"/"+o.Name, t.has)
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

func limitV1(f *folder, t hierarchy, o Options) error {
	if n := o.pidsCap(); f.has&pids != 0 && n > 0 {
		if err := f.writeInt("pids.max", n); err != nil {
			return err
		}
	}
	if f.has&memory != 0 && o.Limits.Memory > 0 {
		if err := f.writeInt("memory.limit_in_bytes", o.Limits.Memory); err != nil {
			return err
		}
		if err := limitSwap(f, "memory.memsw.limit_in_bytes", itoa(o.Limits.Memory)); err != nil {
			return err
		}
		// Inherited from the parent; with the killer off, a full group hangs.
		if err := f.write("memory.oom_control", "0"); err != nil {
			return err
		}
	}
	if f.has&cpu != 0 && o.Limits.CPUs > 0 {
		quota, period := o.Limits.bandwidth()
		if err := f.writeInt("cpu.cfs_period_us", period); err != nil {
			return err
		}
		// v1 refuses a share above an ancestor's, which then binds the group anyway.
		err := f.writeInt("cpu.cfs_quota_us", quota)
		if errors.Is(err, unix.EINVAL) && tighterCPU(path.Dir(f.path), t.mount, o.Limits.CPUs) {
			return nil
		}
		return err
	}
	return nil
}

// tighterCPU reports whether dir or an ancestor allows at most cpus.
func tighterCPU(dir, mount string, cpus float64) bool {
	for ; within(dir, mount) && dir != "/"; dir = path.Dir(dir) {
		quota, err1 := byPath(dir).number("cpu.cfs_quota_us", "")
		period, err2 := byPath(dir).number("cpu.cfs_period_us", "")
		if err1 == nil && err2 == nil && quota > 0 && float64(quota) <= cpus*float64(period) {
			return true
		}
	}
	return false
}
