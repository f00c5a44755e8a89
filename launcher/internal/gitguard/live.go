package gitguard

import (
	"path/filepath"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
)

// LiveCovers returns the protections that depend on what git on the host does during the
// run, and the paths to watch for that. A config file may gain a login, and a new worktree
// may appear, which git inside would prune because it cannot see the work tree.
func LiveCovers(l *plan.Plan) (covers []nsinit.Mount, paths []string) {
	for _, file := range l.GitConfigs {
		paths = append(paths, file)
		cover := nsinit.Mount{Kind: nsinit.Pin, Target: file}
		if text, needed := gitmeta.WithoutCredentials(file); needed {
			cover.Kind, cover.Source = nsinit.Mask, text
		}
		covers = append(covers, cover)

		// Under an overlay, such a removal is a conflict and is not merged.
		gitFolder := filepath.Dir(file)
		if filepath.Base(file) != "config" || !l.Writable(gitFolder+"/worktrees") || l.Around(file).Kind == nsinit.Overlay {
			continue
		}
		paths = append(paths, gitFolder+"/worktrees/*")
		for _, entry := range hostpath.List(gitFolder + "/worktrees") {
			linked := gitFolder + "/worktrees/" + entry.Name()
			switch tree, unfinished := gitmeta.LinkedWorktree(linked); {
			case unfinished:
				paths = append(paths, linked+"/*")
			case tree != "" && !l.Visible(tree):
				covers = append(covers, nsinit.Mount{Kind: nsinit.Pin, Target: linked})
			}
		}
	}
	return covers, paths
}
