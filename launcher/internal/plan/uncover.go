package plan

import (
	"slices"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit"
)

// ReplaceCovers puts m, which must show nothing of the host's, in the place of the pins at and
// beneath its target, and of a mask there that holds the text mask. It does nothing and
// returns false if anything else is mounted there, since the policy asked for that.
func (l *Plan) ReplaceCovers(m nsinit.Mount, mask string) bool {
	inside := func(old nsinit.Mount) bool { return hostpath.Within(old.Target, m.Target) }
	if !l.Visible(m.Target) && mask == "" || slices.ContainsFunc(l.tree, inside) || slices.ContainsFunc(l.covers, func(old nsinit.Mount) bool {
		return inside(old) && old.Kind != nsinit.Pin && (mask == "" || old.Source != mask)
	}) {
		return false
	}
	l.covers = slices.DeleteFunc(l.covers, inside)
	l.Add(m)
	return true
}
