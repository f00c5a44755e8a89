package gitmeta

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/aside"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/treesearch"
	"github.com/isolate/isolate/report"
)

// Finding is a file that a check has moved aside, or that the user should read.
type Finding struct {
	Path, Detail, Hint string
}

// Violation returns the finding as reports hold it.
func (f Finding) Violation() report.Violation {
	return report.Violation{Kind: report.KindProtectedFile, Category: "git", Target: f.Path, Detail: f.Detail, Hint: f.Hint}
}

// check is one pass over what commands have left.
type check struct {
	facts
	// start is when the survey began, and now when this check did. Unless it is 0,
	// end is when the sandbox of a killed launcher was gone.
	start, end, now int64
	// visited says of each folder whether its check was strict.
	visited map[string]bool
	// searchedAll is set if the search left out no folder that commands wrote.
	searchedAll bool
	findings    []Finding
}

// CheckFound moves aside whatever has appeared since the survey that git on the host would
// run, in the repositories that the survey knows and those that a search for [Wanted] found.
// It can be called again and again, but not concurrently.
func (g *Guard) CheckFound(found treesearch.Result) []Finding {
	f := g.facts
	g.checked = make(map[string]bool)
	c := &check{facts: f, start: g.Started(), end: g.ended, now: fileClock(), visited: g.checked, searchedAll: found.Missed == ""}
	g.putBack(c)
	for _, path := range f.paths(factAbsent) {
		c.stillAbsent(path, f.get(factAbsent, path))
	}
	for _, path := range f.paths(factInode) {
		c.stillInPlace(path)
	}
	for _, tree := range append(f.paths(factTree), f.paths(factRemovable)...) {
		c.tree(tree, true)
	}
	for _, dir := range f.paths(factGitFolder) {
		c.gitFolder(dir, true)
	}
	for _, m := range found.Matches {
		c.match(m)
	}
	c.reachedFiles()
	return c.findings
}

// changed goes by the ctime, which no command can set.
func (c *check) changed(path string) bool {
	st, ok := lstat(path)
	return ok && st.Ctim.Nano() >= c.start
}

func (c *check) stillAbsent(path, missing string) {
	// What was in the way is a file, which may have become a symlink.
	if st, ok := lstat(filepath.Dir(missing)); ok && st.Mode&unix.S_IFMT == unix.S_IFLNK {
		c.moveAside(filepath.Dir(missing), "git would follow it", "")
		return
	}
	for at := missing; ; {
		c.unlock(filepath.Dir(at))
		st, ok := lstat(at)
		if !ok {
			return
		}
		if at == path || st.Mode&unix.S_IFMT == unix.S_IFLNK || !hostpath.Within(path, at) {
			c.moveAside(at, "git would run or obey it", "")
			return
		}
		next, _, _ := strings.Cut(path[len(at)+1:], "/")
		at += "/" + next
	}
}

// stillInPlace looks at a path whose mount may be gone: the kernel drops a mount
// when the host replaces the file beneath it, as `git config` does.
func (c *check) stillInPlace(path string) {
	c.unlock(filepath.Dir(path))
	st, ok := lstat(path)
	inode := fmt.Sprint(st.Ino)
	switch {
	case !ok, c.has(factKept, path):
	case c.has(factConfig, path):
		if c.changed(path) || inode != c.get(factInode, path) {
			c.config(path)
		}
	case inode != c.get(factInode, path):
		c.set(factInode, path, inode)
		c.findings = append(c.findings, Finding{Path: path, Hint: "read it before your next git command",
			Detail: path + " was replaced from outside during the run, so for a moment it was writable inside"})
	}
}

// tree checks the repository in a work tree. Unless strict, files from before
// the run are taken for the user's.
func (c *check) tree(tree string, strict bool) {
	if !c.visit(tree+"/", strict) {
		return
	}
	c.unlock(tree)
	c.unlock(tree + "/.git")
	r, ok := openRepo(tree)
	if !ok {
		return
	}
	strict = strict && !c.wasNested(r.dir)
	c.gitFolder(r.dir, strict)
	if !c.has(factTree, tree) {
		c.newTree(r, strict)
	}
	if !c.writable(tree) && !c.writable(r.dir) && !hostpath.Within(c.root(), tree) {
		return
	}
	if c.has(factPlainIndex, r.dir) && c.get(factPlainIndex, r.dir) == stampOf(r.dir+"/index") && !c.changed(r.dir+"/index") {
		return
	}
	if c.searchedAll && c.wasNested(r.dir) && !c.changed(r.dir+"/index") {
		return // the search has found whatever the index names
	}
	links, _, err := r.gitlinks()
	if err != nil && (c.changed(r.dir+"/index") || strict && !c.has(factGitFolder, r.dir)) {
		c.moveAside(r.dir+"/index", "it cannot be read, and may name a repository for git to enter", "")
	}
	for _, link := range links {
		if sub := realPath(tree + "/" + link); c.writable(sub) {
			c.tree(sub, strict || c.changed(r.dir+"/index"))
		}
	}
}

// visit reports whether a folder still needs a check as strict as this.
func (c *check) visit(dir string, strict bool) bool {
	was, seen := c.visited[dir]
	c.visited[dir] = was || strict
	return !seen || strict && !was
}

// newTree covers a work tree that borrows a trusted config. Git starts a relative
// core.hooksPath at that tree, where no mount protected it.
func (c *check) newTree(r repo, strict bool) {
	suspect := func(path string) bool { return c.changed(path) || strict && exists(path) }
	if !c.writable(r.common) && !c.has(factGitFolder, r.common) {
		if suspect(r.tree+"/.git") || c.changed(r.dir+"/commondir") {
			c.moveAside(r.tree+"/.git", "it would have git use the settings of "+r.common+" there", "")
		}
		return
	}
	for _, rel := range c.paths(factRelative) {
		if c.get(factRelative, rel) == "" && !c.has(factGitFolder, r.common) {
			continue
		}
		// A checkout of the same hooks is as good as the protected ones.
		differs := func(path string) bool {
			text, err := readText(path)
			original, _ := readText(c.root() + strings.TrimPrefix(path, r.tree))
			st, _ := lstat(path)
			return suspect(path) && (err != nil || text != original || st.Mode&unix.S_IFMT != unix.S_IFREG)
		}
		path := filepath.Join(r.tree, rel)
		c.unlock(path)
		switch way, _ := hostpath.Resolve(path); {
		case len(way.Links) > 0:
			if suspect(way.Links[0].Path) {
				c.moveAside(way.Links[0].Path, "git would run what it leads to", "")
			}
		case isFolder(path):
			for _, e := range hostpath.List(path) {
				if hook := path + "/" + e.Name(); !e.IsDir() && !strings.Contains(e.Name(), aside.Mark) && differs(hook) {
					c.moveAside(hook, "git would run it", "")
				}
			}
		case differs(path):
			c.moveAside(path, "git would run it", "")
		}
	}
}

func (c *check) gitFolder(dir string, strict bool) {
	if !c.writable(dir) || !c.visit(dir, strict) {
		return
	}
	c.unlock(dir)
	strict = strict && !c.wasNested(dir)
	suspect := func(path string) bool { return c.changed(path) || strict && exists(path) }
	if !c.has(factGitFolder, dir) {
		if r := repoAt(dir, ""); r.isLinked() {
			c.gitFolder(r.common, strict)
		} else if suspect(dir + "/commondir") {
			c.moveAside(dir+"/commondir", "git would take its config and hooks from there", "")
		}
		for _, name := range [...]string{"/config", "/config.worktree"} {
			if suspect(dir + name) {
				c.config(dir + name)
			}
		}
		c.hooks(dir+"/hooks", suspect)
	}
	c.sequence(dir)
	c.alternates(dir)
	for _, twin := range append(moduleFolders(dir+"/modules", c.subfolders, 0), c.subfolders(dir+"/worktrees")...) {
		c.gitFolder(twin, strict)
	}
}

func (c *check) hooks(dir string, suspect func(string) bool) {
	if st, _ := lstat(dir); st.Mode&unix.S_IFMT == unix.S_IFLNK {
		if suspect(dir) {
			c.moveAside(dir, "git would run the hooks that it leads to", "")
		}
		return
	}
	// Renaming a folder leaves the times of its files as they were.
	movedIn := c.changed(dir) && !c.wasNested(dir)
	for _, e := range c.list(dir) {
		// No hook has a dot in its name: those are samples, or were moved aside.
		if path := dir + "/" + e.Name(); !strings.Contains(e.Name(), ".") && !e.IsDir() && (movedIn || suspect(path)) {
			c.moveAside(path, "git would run it", "")
		}
	}
}

// config keeps the settings that are inert, or were there before.
func (c *check) config(path string) {
	entries, err := readConfig(path)
	if st, _ := lstat(path); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		c.moveAside(path, "it is not a plain git config file", "")
		return
	}
	var dropped []string
	before := strings.Fields(c.get(factConfig, path))
	entries = slices.DeleteFunc(entries, func(e entry) bool {
		ownTree := e.name() == "core.worktree" && c.writable(realPath(from(filepath.Dir(path), e.value)))
		drop := !e.inert() && !ownTree && !slices.Contains(before, e.digest())
		if drop && len(dropped) < 5 && !slices.Contains(dropped, e.name()) {
			dropped = append(dropped, e.name())
		}
		return drop
	})
	if len(dropped) > 0 {
		c.moveAside(path, "it sets "+strings.Join(dropped, ", ")+", which could have git run a program",
			formatConfig("isolate took out settings that were made during a sandboxed run.", entries))
	}
}

// unlock gives the owner back the access to a folder that a command took away to
// hide something: git needs less of it than a check does.
func (c *check) unlock(dir string) {
	var st unix.Stat_t
	err := unix.Lstat(dir, &st)
	if errors.Is(err, unix.EACCES) && c.writable(dir) {
		c.unlock(filepath.Dir(dir))
		err = unix.Lstat(dir, &st)
	}
	if err == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR && st.Mode&0o500 != 0o500 && st.Ctim.Nano() >= c.start && c.writable(dir) {
		_ = hostpath.ChmodFolder(dir, st.Mode|0o500) // then it is another user's, and no command's doing
	}
}

func (c *check) list(dir string) []fs.DirEntry {
	c.unlock(dir)
	return hostpath.List(dir)
}

func (c *check) subfolders(dir string) []string {
	for _, e := range c.list(dir) {
		c.unlock(dir + "/" + e.Name())
	}
	return subfolders(dir)
}

// moveAside renames a file, and puts the replacement in its place unless that is "". If
// it succeeds, the last finding says so.
func (c *check) moveAside(path, why, replacement string) (moved bool) {
	if !c.writable(filepath.Dir(path)) || c.explicitlyWritable(path) {
		return false
	}
	f, what := Finding{Path: path}, "was written"
	switch st, _ := lstat(path); {
	case st.Ctim.Nano() < c.start:
		what = "came into git's reach"
	case c.end != 0 && c.end < st.Ctim.Nano() && st.Ctim.Nano() < c.now:
		f.Detail = fmt.Sprintf("%s has changed since a run here was killed, and %s; it is left as it is", path, why)
		f.Hint = "unless that was you, read it before your next git command"
		c.findings = append(c.findings, f)
		return false
	}
	switch newName, err := aside.Move(path, replacement); {
	case errors.Is(err, fs.ErrNotExist):
		return false // another sandbox's check was first
	case err != nil:
		f.Detail = fmt.Sprintf("%s %s during the run, and %s; moving it aside failed: %v", path, what, why, err)
		f.Hint = "remove it before your next git command"
	default:
		f.Detail = fmt.Sprintf("%s %s during the run, and %s; it is now %s", path, what, why, newName)
		f.Hint = "if it is yours or you want it, read it and move it back"
		moved = true
	}
	c.findings = append(c.findings, f)
	return moved
}
