package plan

import (
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit"
)

// MayBeHidden lets each mount inside the workspace be skipped if its target is not
// there, as when a file rule hides it.
func (l *Plan) MayBeHidden() {
	for _, list := range [][]nsinit.Mount{l.tree, l.covers} {
		for i := range list {
			if m := &list[i]; m.Target != l.Root && hostpath.Within(m.Target, l.Root) {
				m.Optional, m.System = true, false
			}
		}
	}
}
