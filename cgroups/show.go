package cgroups

import (
	"slices"
	"strings"
)

// A Mount is a cgroup's folder, and the place where programs look for it.
type Mount struct {
	Source, Target string
	// Foreign is set for the caller's cgroup in a hierarchy that the group has no part in.
	// Only the fact that it is mounted is of use, so it should be covered.
	Foreign bool
}

// Mounts returns what to mount so that programs in g find their limits, as they do in a
// container. Mount it read-only: through a writable one they could lift the limits.
func (g *Group) Mounts() (mounts []Mount) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var shown []string
	for _, f := range g.folders {
		if g.v2 {
			return []Mount{{Source: f.path, Target: usualMount}}
		}
		for _, name := range f.has.names() {
			mounts, shown = append(mounts, Mount{Source: f.path, Target: usualMount + "/" + name}), append(shown, name)
		}
	}
	// On v1 the JVM reads no limit unless all of these are mounted.
	h, _ := readHost() // it was read when g was made
	for _, name := range [...]string{"memory", "cpu", "cpuacct", "cpuset"} {
		for _, m := range slices.Backward(h.mounts) {
			t, ok := locate(m, h.v1[name])
			if ok && m.FSType == "cgroup" && !slices.Contains(shown, name) && slices.Contains(strings.Split(m.VFSOptions, ","), name) {
				mounts, shown = append(mounts, Mount{Source: t.own, Target: usualMount + "/" + name, Foreign: true}), append(shown, name)
			}
		}
	}
	return mounts
}
