package plan

import (
	"path/filepath"

	"github.com/isolate/isolate/nsinit"
)

// Covers returns a pin or a mask for each mount that keeps commands from a host's file
// which the mount around it would show, or let them write. The kernel drops such a mount
// when the host replaces the file. Parents come first.
func (l *Plan) Covers() (covers []nsinit.Mount) {
	for _, m := range l.Mounts() {
		if around := l.Around(m.Target); m.System || around.Kind != nsinit.Bind || !showsHost(around) {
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
