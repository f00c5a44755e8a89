package danger

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"
)

// This file has what holds only where every execve is judged. Programs run commands that no
// person would, and what a script leaves in doubt is clear when its commands start.

// harmlessWhenWatched adds to the rule of [Smart].
func (s *scan) harmlessWhenWatched(f finding) bool {
	switch {
	case !s.watched || s.view == nil:
		return false
	case f.why == whyUncommitted:
		return f.repository != "" && s.isThrowAwayRepository(f)
	case !f.contained || !f.inArguments || slices.ContainsFunc(f.victims, func(w word) bool { return w.glob }):
		return false
	case !s.trusts(f):
		return f.inScript // its own execve will be judged
	}
	// Scripts such as configure use rm -rf for plain files, and for what may not be there.
	return f.program == "rm" && !slices.ContainsFunc(f.victims, func(w word) bool {
		return slices.ContainsFunc(f.places(w.text), func(name string) bool { return s.mayBeFolder(name) && !s.view.Disposable(name) })
	})
}

func (s *scan) mayBeFolder(name string) bool {
	_, err := s.view.List(name)
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}

// repositoryOf returns the folder that a call of git works in, or "" if that is not plain.
func repositoryOf(c *call) string {
	dirs := c.values("-C")
	switch {
	case c.has("--git-dir --work-tree") || len(dirs) > 1 || !c.startsWith("reset|checkout|restore|read-tree"):
		return ""
	case len(dirs) == 1:
		return dirs[0].text
	}
	return "."
}

// isThrowAwayRepository recognises the temporary clones that package managers make. The folder
// must be a repository's top: in an ignored folder of the workspace, git works on all of that.
func (s *scan) isThrowAwayRepository(f finding) bool {
	f.victims = []word{{text: f.repository}}
	return s.trusts(f) && !slices.ContainsFunc(f.places(f.repository), func(dir string) bool {
		names, _ := s.view.List(dir) // what cannot be listed has no .git
		return !slices.Contains(names, ".git") || !s.view.Disposable(dir)
	})
}

// places returns the paths that a name in a finding may stand for.
func (f finding) places(name string) (paths []string) {
	if strings.HasPrefix(name, "/") {
		return []string{path.Clean(name)}
	}
	for _, dir := range f.dirs {
		paths = append(paths, path.Join(dir, name))
	}
	return paths
}

// gitSteps lists the git commands that run others, which would be dangerous by themselves. No
// alias can have one of these names, so what an alias runs is still judged.
var gitSteps = []struct{ commands, steps string }{
	{"stash", "reset|clean|checkout|read-tree|reflog|update-ref"},
	{"worktree", "reset"},
	{"gc", "reflog|prune"},
	{"maintenance", "reflog|prune"},
	{"merge|pull|rebase|cherry-pick|revert|am", "reset|read-tree|update-ref"},
	{"submodule--helper", "checkout|read-tree"},
	{"bisect|bisect--helper", "checkout|update-ref"},
	{"switch|checkout|restore|reset|read-tree", "read-tree"}, // in submodules
}

// IsStepOf reports whether argv is how the program with the arguments parent does its work,
// as git stash runs git reset --hard. The parent was judged, and its steps need not be.
func IsStepOf(parent, argv []string) bool {
	outer, inner := gitCall(parent), gitCall(argv)
	return outer != nil && inner != nil && slices.ContainsFunc(gitSteps, func(row struct{ commands, steps string }) bool {
		return slices.Contains(strings.Split(row.commands, "|"), outer.operand(0)) && inner.startsWith(row.steps)
	})
}

// gitCall returns nil unless argv runs git.
func gitCall(argv []string) *call {
	if len(argv) == 0 || baseName(argv[0]) != "git" {
		return nil
	}
	c := &call{program: lookup("git"), scan: &scan{budget: workBudget}}
	for _, arg := range argv[1:] {
		c.args = append(c.args, word{text: arg})
	}
	c.sort(c.args, c.valued+" --super-prefix", false)
	return c
}

// IsShell reports whether a program's name or path is a shell's. A login shell's starts with "-".
func IsShell(name string) bool { return listed(shells, strings.TrimPrefix(baseName(name), "-")) }

// allowsWithinScript reports whether a finding in a watched script is a command that is allowed.
// A program wraps each command in a script of its own, which nobody could allow as a whole.
func (sc Scanner) allowsWithinScript(f finding) bool {
	return sc.allowsScript(f.target) || len(f.command) > 0 && sc.allowsArgv(texts(f.command), true)
}
