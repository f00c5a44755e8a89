package gitmeta

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
)

// Repository is one whose index and refs commands can write. No mount keeps git on the
// host from later checking out what they put there.
type Repository struct {
	// Common is the git folder that has the objects and the refs.
	Common string
	// HashSize returns the length of an object's id in bytes.
	HashSize func() int
	// Trees maps each work tree that is known to its own git folder.
	Trees map[string]string
	// Protected lists what git runs or obeys in those work trees, relative to them. "." is
	// a whole work tree.
	Protected []string
}

// Repositories returns the surveyed repositories that have a work tree, and whose git folder
// commands can write.
func (g *Guard) Repositories() (found []Repository) {
	for _, tree := range append(g.paths(factTree), g.paths(factRemovable)...) {
		r, ok := openRepo(tree)
		if !ok || !g.writable(r.common) {
			continue
		}
		i := slices.IndexFunc(found, func(other Repository) bool { return other.Common == r.common })
		if i < 0 {
			i, found = len(found), append(found, Repository{Common: r.common, HashSize: r.hashSize, Trees: map[string]string{}})
		}
		g.addWorkTree(&found[i], r)
		// From a linked worktree, commands can write the index of the main one too.
		if r.isLinked() && filepath.Base(r.common) == ".git" {
			g.addWorkTree(&found[i], repo{tree: filepath.Dir(r.common), dir: r.common, common: r.common})
		}
	}
	return found
}

func (g *Guard) addWorkTree(to *Repository, r repo) {
	to.Trees[r.tree] = r.dir
	paths := slices.Concat(g.resolved, g.passed)
	if !g.writable(r.tree) || g.has(factRemovable, r.tree) {
		// The survey protects nothing in a work tree that commands cannot write, or may remove.
		outside := &Guard{facts: make(facts), user: g.user, configs: make(map[string][]entry)}
		outside.set(factWritable, r.tree, "")
		outside.surveySettings(r)
		paths = slices.Concat(outside.resolved, outside.passed)
	}
	for _, path := range paths {
		if !hostpath.Within(path, r.tree) || hostpath.Within(path, r.common) || g.explicitlyWritable(path) {
			continue
		}
		// Git checks out nothing that has .git in its path.
		rel, _ := filepath.Rel(r.tree, path)
		if !strings.Contains("/"+rel+"/", "/.git/") && !slices.Contains(to.Protected, rel) {
			to.Protected = append(to.Protected, rel)
		}
	}
}
