package gitmeta

import (
	"fmt"
	"io/fs"
	"slices"

	"github.com/isolate/isolate/internal/hostpath"
)

// Most repositories that no index names are not mounted read-only. File times cannot tell
// the user's from one that a command has put together by renaming old folders, so
// the survey notes those that the check is sure to visit.

// surveyNested notes the repositories directly in root.
func (g *Guard) surveyNested(root string) {
	for _, e := range hostpath.List(root) {
		if e.IsDir() && e.Name() != ".git" {
			g.noteNested(root + "/" + e.Name())
		}
	}
}

func (g *Guard) noteNested(tree string) {
	r, ok := openRepo(tree)
	if !ok || g.has(factTree, tree) || g.wasNested(r.dir) {
		return
	}
	entries, err := readConfig(r.dir + "/config")
	if g.runsOtherFiles(r, entries) {
		g.surveyRepo(r)
		return
	}
	g.set(factNested, identity(r.dir), "")
	g.set(factNested, identity(r.dir+"/hooks"), "")
	if err == nil {
		g.set(factConfig, r.dir+"/config", riskyDigests(entries))
	}
	g.surveySteps(r.dir)
	if !exists(tree + "/.gitmodules") {
		return
	}
	links, _, _ := r.gitlinks() // what is not noted gets the stricter check
	for _, link := range links {
		if sub := realPath(tree + "/" + link); g.writable(sub) {
			g.noteNested(sub)
		}
	}
}

// runsOtherFiles reports whether more than its own config and hooks decide what git
// runs in r. No check follows those ways, so they must be read-only.
func (g *Guard) runsOtherFiles(r repo, config []entry) bool {
	return r.common != r.dir || exists(r.dir+"/config.worktree") ||
		slices.ContainsFunc(config, func(e entry) bool { return e.includes() || len(namedPaths(e)) > 0 }) ||
		slices.ContainsFunc(g.paths(factRelative), func(rel string) bool { return g.get(factRelative, rel) != "" }) ||
		realPath(r.dir+"/hooks") != r.dir+"/hooks" && exists(r.dir+"/hooks") ||
		slices.ContainsFunc(hostpath.List(r.dir+"/hooks"), func(e fs.DirEntry) bool { return e.Type() == fs.ModeSymlink })
}

// wasNested also knows a folder that has been renamed since.
func (f facts) wasNested(dir string) bool {
	id := identity(dir)
	return id != "" && f.has(factNested, id)
}

func identity(path string) string {
	if st, ok := lstat(path); ok {
		return fmt.Sprint(st.Dev, st.Ino)
	}
	return ""
}
