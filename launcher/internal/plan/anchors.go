package plan

import (
	"path/filepath"
	"slices"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit"
)

// anchors returns the mounts that keep commands from renaming a folder of the sandbox's
// own above a grant, such as ~/src in the private home. The grant would move with it, and
// a cover that the host's change has dropped would then be put back in the wrong place.
func (l *Plan) anchors() (mounts []nsinit.Mount) {
	rootIsWritable := l.System != nil && l.System.Root().Writable
	var fixed []string
	if rootIsWritable {
		fixed = append(fixed, "/dev/pts") // PID 1 opens terminals there
	}
	covered := slices.Clone(l.GitConfigs) // each is covered as soon as the host gives it a login
	for _, cover := range l.Covers() {
		covered = append(covered, cover.Target)
	}
	for _, m := range l.granted {
		if slices.ContainsFunc(covered, func(path string) bool { return hostpath.Within(path, m.Target) }) {
			fixed = append(fixed, m.Target)
		}
	}
	for _, path := range fixed {
		for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
			m := l.MountAt(dir)
			movable := m.Target != dir && (m.Kind == nsinit.Scratch || m.Private) || rootIsWritable && (m.Target == "" || m.Kind == nsinit.Folder)
			if movable && !slices.ContainsFunc(mounts, func(earlier nsinit.Mount) bool { return earlier.Target == dir }) {
				mounts = append(mounts, nsinit.Mount{Kind: nsinit.Folder, Target: dir}, nsinit.Mount{Kind: nsinit.Pin, Target: dir, Writable: true, Private: true})
			}
		}
	}
	return mounts
}
