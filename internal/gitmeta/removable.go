package gitmeta

import (
	"path/filepath"
	"slices"

	"github.com/isolate/isolate/internal/hostpath"
)

// `git worktree remove` and `prune` delete a linked worktree's pointers and hooks, which a
// mount on them would forbid. So where commands could do that without a sandbox, these files
// are checked afterwards instead, like those of a worktree that a command has added.

// noteRemovable notes the git folder of a linked worktree as the user's, unprotected, if its
// work tree is gone or lies within a writable folder. It reports whether it did.
func (g *Guard) noteRemovable(linked string) bool {
	pointer := readPath(linked+"/gitdir", "")
	if pointer == "" || g.has(factGitFolder, linked) || !g.writable(linked) || exists(linked+"/modules") {
		return false
	}
	if config, err := readConfig(linked + "/config.worktree"); exists(linked+"/config.worktree") &&
		(err != nil || slices.ContainsFunc(config, func(e entry) bool { return !e.inert() || withoutLogins(e.value) != e.value })) {
		return false
	}
	tree, err := hostpath.Resolve(filepath.Dir(pointer))
	if err == nil && tree.Missing != "" && !exists(linked+"/locked") {
		g.noteGitFolder(linked)
		return true
	}
	r, ok := openRepo(tree.Path)
	if err != nil || !ok || r.dir != linked || !g.writable(filepath.Dir(tree.Path)) || g.has(factWritable, tree.Path) {
		return false
	}
	if !g.has(factRemovable, r.tree) {
		g.set(factRemovable, r.tree, "")
		g.noteUnprotected(r)
	}
	return true
}
