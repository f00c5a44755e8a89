package plan

import (
	"path/filepath"
	"slices"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit"
)

// Covers returns a pin or a mask for each mount that keeps commands from a host's file
// which the mount around it would show, or let them write. The kernel drops such a mount
// when the host replaces the file. Parents come first.
func (l *Plan) Covers() (covers []nsinit.Mount) {
	for _, m := range l.Mounts() {
		if m.System {
			continue
		}
		if around := l.Around(m.Target); around.Kind != nsinit.Bind || !showsHost(around) {
			continue
		}
		switch m.Kind {
		case nsinit.Pin, nsinit.Mask:
			covers = append(covers, m)
		case nsinit.Bind, nsinit.Overlay:
			if m.Kind == nsinit.Overlay || !m.Writable {
				covers = append(covers, nsinit.Mount{Kind: nsinit.Pin, Target: m.Target})
			}
		case nsinit.Scratch:
			covers = append(covers, nsinit.Mount{Kind: nsinit.Mask, Target: m.Target})
		}
	}
	return covers
}

// Around returns the mount that would decide what is at path, were nothing mounted there.
func (l *Plan) Around(path string) nsinit.Mount { return l.MountAt(filepath.Dir(path)) }

// Cover adds a mask on a host path, and on each other path at which a mount shows that. What
// was to be mounted beneath it is dropped.
func (l *Plan) Cover(mask nsinit.Mount) {
	beneath := func(m nsinit.Mount) bool { return m.Target != mask.Target && hostpath.Within(m.Target, mask.Target) }
	l.tree, l.covers = slices.DeleteFunc(l.tree, beneath), slices.DeleteFunc(l.covers, beneath)
	l.Add(mask)
	for _, m := range l.tree {
		// Such as /opt where it is a symlink, with the workspace in its target.
		if again := mask; m.Kind == nsinit.Bind && m.Source != m.Target && hostpath.Within(mask.Target, m.Source) {
			again.Target, again.Optional = m.Target+mask.Target[len(m.Source):], true
			l.Add(again)
		}
	}
}

// GrantedWithin returns the paths that the policy grants at or beneath path.
func (l *Plan) GrantedWithin(path string) (paths []string) {
	for _, m := range l.granted {
		if hostpath.Within(m.Target, path) && !slices.Contains(paths, m.Target) {
			paths = append(paths, m.Target)
		}
	}
	return paths
}

// ShownByChoice reports whether commands see a host path that is not just part of
// the system, which a rule such as /bin/** does not mean.
func (l *Plan) ShownByChoice(path string) bool {
	granted, _ := l.Granted(l.MountAt(path).Target)
	return (granted || hostpath.Within(path, l.Home)) && l.Visible(path)
}
