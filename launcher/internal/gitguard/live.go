package gitguard

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// LiveCovers returns the protections that depend on what git on the host does during the
// run, and the paths to watch for that. A config file may gain a login, and a new worktree
// may appear, which git inside would prune because it cannot see the work tree. It also
// brings the host's new settings into the commands' copies. It works on a nil Guard too.
func (g *Guard) LiveCovers(l *plan.Plan) (covers []nsinit.Mount, paths []string) {
	for _, file := range l.GitConfigs {
		hidden, watched := hiddenWorktrees(l, file)
		covers, paths = append(covers, g.configCover(file, len(hidden) > 0)), append(paths, file)

		// Under an overlay, such a removal is a conflict and is not merged.
		if !l.Writable(filepath.Dir(file)+"/worktrees") || l.Around(file).Kind == nsinit.Overlay {
			continue
		}
		paths = append(paths, watched...)
		for _, linked := range hidden {
			covers = append(covers, nsinit.Mount{Kind: nsinit.Pin, Target: linked})
		}
	}
	return covers, paths
}

func (g *Guard) configCover(file string, sparesWorktrees bool) nsinit.Mount {
	if g != nil {
		if cover, copied := g.copies.Follow(file, sparesWorktrees); copied {
			return cover
		}
	}
	if text, needed := gitmeta.WithoutCredentials(file); needed {
		return nsinit.Mount{Kind: nsinit.Mask, Target: file, Source: text}
	}
	return nsinit.Mount{Kind: nsinit.Pin, Target: file}
}

// hiddenWorktrees returns the git folders of the linked worktrees that commands cannot see,
// in the repository of a config file. It also returns the paths whose change may add one.
func hiddenWorktrees(l *plan.Plan, config string) (hidden, paths []string) {
	if filepath.Base(config) != "config" {
		return nil, nil
	}
	folder := filepath.Dir(config) + "/worktrees"
	paths = []string{folder + "/*"}
	for _, entry := range hostpath.List(folder) {
		linked := folder + "/" + entry.Name()
		switch tree, unfinished := gitmeta.LinkedWorktree(linked); {
		case unfinished:
			paths = append(paths, linked+"/*")
		case tree != "" && !l.Visible(tree), l.Writable(folder) && !l.Writable(linked):
			hidden = append(hidden, linked)
		}
	}
	return hidden, paths
}

// CommandFailed must follow each command that fails. It names the flag that a `git worktree`
// command may have lacked, since git's own message speaks only of a read-only file system.
func (g *Guard) CommandFailed(l *plan.Plan, argv []string) {
	if g == nil {
		return
	}
	g.gitMayHaveDied.Store(true)
	command := strings.Join(argv, " ")
	if !strings.Contains(command, "worktree remove") && !strings.Contains(command, "worktree move") {
		return
	}
	for _, file := range l.GitConfigs {
		hidden, _ := hiddenWorktrees(l, file)
		for _, linked := range hidden {
			if tree, _ := gitmeta.LinkedWorktree(linked); tree != "" && strings.Contains(command, filepath.Base(tree)) {
				g.recorder.Notify(fmt.Sprintf("git inside cannot change the worktree %s, which is outside the workspace\n  do that on the host, or allow it with: --rw %s",
					report.Printable(tree), report.Printable(danger.Quote(filepath.Dir(tree)))))
			}
		}
	}
}
