package cgroups

import (
	"fmt"
	"path"
	"slices"
	"strings"

	containerd "github.com/containerd/cgroups/v3"
	"github.com/moby/sys/mountinfo"

	"github.com/isolate/isolate/internal/hostmounts"
	"github.com/isolate/isolate/internal/hostpath"
)

// host has all the mounts, among which are the cgroups', and the cgroups that the caller is in.
type host struct {
	mounts []*mountinfo.Info
	v1     map[string]string // by controller
	v2     string
}

// A hierarchy is a mounted cgroup tree that shows the caller's cgroup.
type hierarchy struct {
	has   controllers // v1 only
	mount string      // the mount point
	root  string      // the cgroup that is mounted there: not "/" in many containers
	own   string      // the folder of the caller's cgroup
	// userUnits holds what the user's systemd has said of its units: whether each folder
	// is delegated. If it is nil, that systemd is not asked.
	userUnits map[string]bool
}

func readHost() (h host, err error) {
	if h.mounts, err = hostmounts.Last(); err != nil {
		return h, fmt.Errorf("list the cgroup mounts: %w", err)
	}
	if h.v1, h.v2, err = containerd.ParseCgroupFileUnified("/proc/self/cgroup"); err != nil {
		return h, fmt.Errorf("find the current cgroup: %w", err)
	}
	return h, nil
}

// usesV1 reports whether the controllers are on v1, as on hybrid hosts too.
func (h host) usesV1() bool {
	return slices.ContainsFunc(controllerNames[:], func(name string) bool { return h.v1[name] != "" })
}

// hierarchies lists the v1 trees that hold any of want, in the order of the
// controllers' bits. Controllers that are mounted together share an entry.
func (h host) hierarchies(want controllers) (list []hierarchy) {
	for i, name := range controllerNames {
		// A later mount covers an earlier one.
		for _, m := range slices.Backward(h.mounts) {
			if m.FSType != "cgroup" || want&(1<<i) == 0 {
				continue
			}
			has := parseControllers(strings.Split(m.VFSOptions, ","))
			if t, ok := locate(m, h.v1[name]); ok && has&(1<<i) != 0 {
				t.has = has
				list = append(list, t)
				want &^= has
			}
		}
	}
	return list
}

// unified returns the v2 tree, if a mount shows the caller's cgroup in it.
func (h host) unified() (found hierarchy, ok bool) {
	for _, m := range h.mounts {
		t, shown := locate(m, h.v2)
		// Other mounts of the tree are often a tool's own, and read-only.
		if m.FSType == "cgroup2" && shown && (found.mount != usualMount || t.mount == usualMount) {
			found, ok = t, true
		}
	}
	return found, ok
}

const usualMount = "/sys/fs/cgroup"

// locate returns the tree mounted at m, if it shows the given cgroup of the caller.
func locate(m *mountinfo.Info, cgroup string) (t hierarchy, ok bool) {
	t = hierarchy{mount: m.Mountpoint, root: m.Root}
	t.own, ok = t.folderOf(cgroup)
	return t, ok
}

// folderOf returns the folder of a cgroup, if the mount shows it.
func (t hierarchy) folderOf(cgroup string) (string, bool) {
	// ".." is how the kernel shows a cgroup outside the reader's namespace.
	if !hostpath.Within(cgroup, t.root) || strings.Contains(cgroup+"/", "/../") {
		return "", false
	}
	return path.Join(t.mount, strings.TrimPrefix(cgroup, t.root)), true
}

// resolve returns the folder that [Options.Parent] names.
func (t hierarchy) resolve(parent string) (string, error) {
	dir := path.Clean(parent)
	switch {
	case !path.IsAbs(dir):
		dir = path.Join(t.own, dir)
	case !hostpath.Within(dir, t.mount):
		dir, _ = t.folderOf(dir)
	}
	if !hostpath.Within(dir, t.mount) {
		return "", blocked("name a cgroup under "+t.mount, "%q is outside the cgroup mount", parent)
	}
	return dir, nil
}
