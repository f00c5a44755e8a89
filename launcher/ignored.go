package launcher

import (
	"strings"

	"github.com/isolate/isolate/internal/gitmeta"
)

// ignored reports whether git ignores a path in the workspace, and tracks nothing in
// it. It reads afresh, since earlier commands may have changed the answer.
func (s *Sandbox) ignored(path string) bool {
	rel, ok := strings.CutPrefix(path, s.plan.Root+"/")
	return ok && s.plan.Root != "" && gitmeta.NewIgnore(s.plan.Root, s.plan.Caller.Environ).Ignored(rel)
}
