package plan

import (
	"slices"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit"
)

// SendEarlyMounts gives begin the mounts of the system that later steps of planning are unlikely
// to change, if there are any. They are most of a sandbox's, and the back end can make them in
// the meantime. [Plan.Spec] puts them first if it can.
func (l *Plan) SendEarlyMounts(begin func([]nsinit.Mount)) {
	if l.WithoutMounts || l.System != nil || l.Policy.Limits().TmpSize > 0 {
		return
	}
	mounts := slices.DeleteFunc(l.Mounts(), func(m nsinit.Mount) bool { return !isOfSystem(m) || slices.Contains(serviceFolders[:], m.Target) })
	l.early = make(map[string]bool, len(mounts))
	for _, m := range mounts {
		l.early[m.Target] = true
	}
	begin(mounts)
}

func isOfSystem(m nsinit.Mount) bool {
	return m.System || m.Kind == nsinit.Proc || m.Kind == nsinit.Ptys
}

// earlyFirst moves the early mounts to the front of a list that has parents first. If one of them
// has to come after another mount, it leaves the list as it is.
func (l *Plan) earlyFirst(mounts []nsinit.Mount) []nsinit.Mount {
	early := make([]nsinit.Mount, 0, len(mounts))
	var later []nsinit.Mount
	for _, m := range mounts {
		switch {
		case !l.early[m.Target] || !isOfSystem(m):
			later = append(later, m)
		case slices.ContainsFunc(later, func(parent nsinit.Mount) bool { return hostpath.Within(m.Target, parent.Target) }):
			return mounts
		default:
			early = append(early, m)
		}
	}
	return append(early, later...)
}
