package limits

import (
	"math"
	"runtime"
	"strconv"

	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
)

// Shown reports whether commands are shown their cgroup, from which runtimes size their
// heaps and their pools of threads. [Limits.Apply] must then come before the mounting.
func Shown(limits policy.Limits) bool { return limits.Memory > 0 || limits.CPUs > 0 }

// Mounts returns the read-only mounts that show the sandbox's cgroup. It leaves out those
// at whose target taken says that there is something else.
func (l *Limits) Mounts(taken func(path string) bool) (mounts []nsinit.Mount) {
	for _, m := range l.Group.Mounts() {
		if taken(m.Target) {
			continue
		}
		mounts = append(mounts, nsinit.Mount{Kind: nsinit.Bind, Source: m.Source, Target: m.Target, Optional: m.Foreign})
		if m.Foreign {
			mounts = append(mounts, nsinit.Mount{Kind: nsinit.Mask, Target: m.Target, Optional: true})
		}
	}
	return mounts
}

// ShowToLeaves makes those mounts work for commands that have cgroups of their own. Some
// runtimes ignore a mount from above the root of their cgroup namespace. On v1 that root
// becomes the sandbox's cgroup. On v2 it cannot, and only Go's runtime minds: gomaxprocs,
// unless it is empty, is the value for the variable GOMAXPROCS.
func (l *Limits) ShowToLeaves(limits policy.Limits) (gomaxprocs string, err error) {
	switch {
	case l.Cgroup == "v1":
		_, l.RootTasks, err = l.Group.Entry()
	case limits.CPUs > 0:
		// As Go's runtime works it out.
		gomaxprocs = strconv.Itoa(min(runtime.NumCPU(), max(2, int(math.Ceil(limits.CPUs)))))
	}
	return gomaxprocs, err
}
