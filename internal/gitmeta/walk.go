package gitmeta

import (
	"maps"
	"path/filepath"
	"slices"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/treesearch"
)

// Wanted reports whether a name is the sign of a repository, which a search must find.
func Wanted(name string) bool { return name == ".git" || name == "HEAD" }

// LeadsToRepository reports whether the last check found a repository, or a file that one
// runs, in or beneath dir. Such a folder must stay open, so that the next survey can read it.
func (g *Guard) LeadsToRepository(dir string) bool {
	paths := slices.Concat(slices.Collect(maps.Keys(g.checked)), g.paths(factInode), g.paths(factAbsent), g.paths(factReached))
	return slices.ContainsFunc(paths, func(path string) bool { return hostpath.Within(filepath.Clean(path), dir) })
}

// match checks a folder that the search found.
func (c *check) match(m treesearch.Match) {
	dir, head := m.Dir, m.Dir+"/HEAD"
	if slices.Contains(m.Names, ".git") {
		// The survey itself has seen all that were near the top.
		c.tree(dir, m.Covered || dir == c.root() || filepath.Dir(dir) == c.root())
	}
	switch {
	case !slices.Contains(m.Names, "HEAD") || !looksLikeGitFolder(dir):
	case exists(dir + "/.git"):
		// Git falls back on this layout as soon as the .git beside it is damaged.
		if c.changed(dir) || c.changed(dir+"/.git") {
			c.moveAside(head, "it makes git take "+dir+" itself for a git folder", "")
		}
	default:
		c.gitFolder(dir, m.Covered || c.changed(head) && c.changed(dir+"/config"))
	}
}
