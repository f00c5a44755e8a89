package gitmeta

import (
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/treesearch"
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
	entries, _ := readConfig(r.dir + "/config") // a damaged one leads nowhere
	if g.runsOtherFiles(r, entries) {
		g.surveyRepo(r)
		return
	}
	g.noteGitFolder(r.dir)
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

// Note takes the repositories that a search found before any command ran for the user's
// own. They keep the hooks and settings that they have. It adds nothing to what is protected.
func (g *Guard) Note(found []treesearch.Match) {
	for _, m := range found {
		if slices.Contains(m.Names, ".git") && !g.has(factTree, m.Dir) {
			if r, ok := openRepo(m.Dir); ok {
				g.noteUnprotected(r)
			}
		}
		if slices.Contains(m.Names, "HEAD") && looksLikeGitFolder(m.Dir) && !g.has(factGitFolder, m.Dir) {
			g.noteUnprotected(repoAt(m.Dir, ""))
		}
	}
}

func (g *Guard) noteUnprotected(r repo) {
	if g.wasNested(r.dir) && r.tree == "" {
		return
	}
	if entries := g.noteGitFolder(r.dir); !g.runsOtherFiles(r, entries) {
		return
	}
	// A survey of its own tells what would be protected, without protecting it.
	trial := &Guard{facts: make(facts), user: g.user, configs: make(map[string][]entry)}
	for _, dir := range g.Writable() {
		trial.set(factWritable, dir, "")
	}
	trial.surveySettings(r)
	checkedAnyway := []string{r.common + "/hooks", r.common + "/config", r.dir + "/config.worktree"}
	for _, path := range slices.Concat(trial.resolved, trial.passed) {
		if !slices.Contains(checkedAnyway, path) && !g.Covers(path) && !g.explicitlyWritable(path) {
			g.set(factReached, path, "")
			eachContent(path, func(file, sum string) { g.set(factContent, file, sum) })
		}
	}
}

// noteGitFolder notes a git folder of the user's that is not protected, and returns its config.
func (g *Guard) noteGitFolder(dir string) (config []entry) {
	for _, name := range [...]string{"/config", "/config.worktree"} {
		entries, err := readConfig(dir + name)
		if err == nil && !g.has(factConfig, dir+name) {
			g.set(factConfig, dir+name, riskyDigests(entries))
		}
		config = append(config, entries...)
	}
	if !g.wasNested(dir) {
		g.surveySteps(dir)
	}
	g.noteAlternates(dir)
	g.set(factNested, identity(dir), "")
	g.set(factNested, identity(dir+"/hooks"), "")
	return config
}

// reachedFiles reports changes to what a nested repository runs from outside its git
// folder. Those are often tracked files, which a checkout changes, so they stay in place.
func (c *check) reachedFiles() {
	for _, path := range c.paths(factReached) {
		c.unlock(path)
		eachContent(path, func(file, sum string) {
			if sum != c.get(factContent, file) {
				c.set(factContent, file, sum)
				c.findings = append(c.findings, Finding{Path: file, Hint: "read it before your next git command there",
					Detail: file + " was changed during the run, and git would run or obey it in a nested repository"})
			}
		})
	}
}

// eachContent visits a file, or the files directly in a folder, with a digest of each.
func eachContent(path string, visit func(file, sum string)) {
	files := []string{path}
	for _, e := range hostpath.List(path) {
		files = append(files, path+"/"+e.Name())
	}
	for _, file := range files {
		if info, err := os.Stat(file); err == nil && !info.IsDir() {
			text, err := readText(file)
			if err != nil {
				text = stampOf(file)
			}
			visit(file, digest(fmt.Sprint(info.Mode()&0o111 != 0, text)))
		}
	}
}

// runsOtherFiles reports whether more than its own config and hooks decide what git
// runs in r. Near the top those files are read-only, and further down they are watched.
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
