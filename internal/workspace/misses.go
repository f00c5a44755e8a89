package workspace

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/pathrules"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// Search says how [Misses] looks.
type Search struct {
	// Thorough is for `policy check`. It lists far more entries than the start of a run
	// should, and also guesses at misspelt names.
	Thorough bool
	// Masks says that the rules stand for masks, which cover the target of a symlink too.
	Masks bool
}

// Misses returns a warning for each restricting rule of a rooted policy that misses what
// its author plainly meant. A rule that merely matches nothing gets none, since a policy may
// be written for many projects. The warnings are safe to print.
func Misses(p *policy.Policy, search Search) []string {
	written := slices.DeleteFunc(p.Rules(), func(r policy.FileRule) bool { return r.Level == policy.LevelWrite })
	if len(written) == 0 {
		return nil
	}
	c := &checker{Search: search, policy: p, budget: 5_000}
	if search.Thorough {
		c.budget = 500_000
	}
	if root := p.Sandbox().Root; root != policy.RootNone {
		var err error
		if c.guard, err = NewGuard(p, root, p.RootAliases()...); err != nil {
			return nil // the run reports that
		}
		c.root = root
	}
	c.findMounts()
	// A rule with a fixed start lists little, so those go first.
	slices.SortStableFunc(written, func(a, b policy.FileRule) int {
		return strings.Count(b.Pattern, "/") - strings.Count(a.Pattern, "/")
	})
	if c.guard != nil {
		c.checkWorkspace(written)
	}
	c.checkMounts(written)
	return c.warnings
}

type checker struct {
	Search
	policy *policy.Policy
	// root is "" and guard nil if there is no workspace.
	root  string
	guard *Guard
	// mounts are the --ro and --rw paths outside the workspace.
	mounts []mount
	// budget is for the workspace, and again for the mounts.
	budget   int
	warnings []string
}

type mount struct {
	// name is as it was granted, and path has no symlinks.
	name, path string
	level      policy.Level
}

func (c *checker) warn(problem, remedy string) {
	text := report.Printable(problem) + "\n  " + report.Printable(remedy)
	if !slices.Contains(c.warnings, text) {
		c.warnings = append(c.warnings, text)
	}
}

func (c *checker) describe(r policy.FileRule) string {
	if c.Masks {
		return fmt.Sprintf(`the mask "%s"`, r.Pattern)
	}
	return fmt.Sprintf(`the %s rule "%s"`, r.Level, r.Pattern)
}

// stays says what remains true of a file that the rule misses.
func stays(r policy.FileRule) string {
	return "stays " + [...]string{"visible", "readable", "writable"}[r.Level]
}

func (c *checker) findMounts() {
	mounts, _ := c.policy.Mounts() // a guest's wildcard grants mount nothing by themselves
	for _, m := range mounts {
		r, err := hostpath.Resolve(m.Path)
		if err != nil || r.Missing != "" || c.root != "" && hostpath.Within(r.Path, c.root) {
			continue
		}
		level := policy.LevelRead
		if m.Writable {
			level = policy.LevelWrite
		}
		c.mounts = append(c.mounts, mount{m.Path, r.Path, level})
	}
}

// levelOf returns what commands may do with a host path by the user's choice.
func (c *checker) levelOf(file string, isDir bool) (level policy.Level) {
	if c.root != "" && hostpath.Within(file, c.root) {
		return c.guard.rules.Level(strings.TrimPrefix(file, c.root), isDir)
	}
	for _, m := range c.mounts {
		if hostpath.Within(file, m.path) {
			level = m.level
		}
	}
	return level
}

// reading returns a pattern as it applies from the workspace.
func (c *checker) reading(pattern string) string {
	if c.guard == nil {
		return pattern
	}
	for _, name := range c.guard.terms.names() {
		for _, prefix := range [...]string{pathrules.Quote(name), name} {
			if hostpath.Within(pattern, prefix) {
				return "/" + strings.TrimPrefix(pattern[len(prefix):], "/")
			}
		}
	}
	return pattern
}

func (c *checker) short(file string) string {
	if rel, inside := strings.CutPrefix(file, c.root+"/"); inside && c.root != "" {
		return rel
	}
	return file
}

func (c *checker) checkWorkspace(rules []policy.FileRule) {
	s := newSearcher(c.budget)
	rest := c.guard.terms.Rules
	for _, r := range rules {
		at := compileOne(c.reading(r.Pattern), r.Except...)
		if at == nil || at.Winner() == 0 {
			continue // it is for the whole workspace
		}
		matched := false
		s.first(query{dir: c.root, at: at}, func(file string, kind uint32) bool {
			matched = true
			return c.Masks || kind == unix.S_IFLNK && c.checkSymlink(r, file)
		})
		// Rules with exceptions are written for any project, as in the presets.
		if !matched && len(r.Except) == 0 && c.checkSlips(s, r) {
			rest = slices.DeleteFunc(slices.Clone(rest), func(other Rule) bool { return other.Pattern == r.Pattern })
		}
	}
	if !c.Thorough {
		return
	}
	if others, err := c.guard.terms.compile(rest); err == nil {
		c.warnings = append(c.warnings, others.NearMisses(os.DirFS(c.root))...)
	}
}

// checkSymlink warns if a link that r restricts leads to something less restricted.
func (c *checker) checkSymlink(r policy.FileRule, link string) (warned bool) {
	target, err := filepath.EvalSymlinks(link)
	if err != nil || c.levelOf(link, false) != r.Level {
		return false
	}
	info, err := os.Stat(target)
	if err != nil || c.levelOf(target, info.IsDir()) <= r.Level {
		return false
	}
	rel := c.short(target)
	if rel == target {
		c.warn(fmt.Sprintf("%s matches the symlink %s, whose target %s %s", c.describe(r), c.short(link), target, stays(r)), grantLess)
		return true
	}
	// A link to what the rule excepts, as from .env to .env.example, gives nothing away.
	if r.ExceptSource && IsSource(rel) || len(r.Except) > 0 && compileOne(c.reading(r.Pattern)).Lookup(rel, info.IsDir()) == 0 {
		return false
	}
	// A link in a read-only folder, such as one to a package of the project, is ordinary.
	if c.levelOf(path.Dir(link), true) <= r.Level && r.Level == policy.LevelRead {
		return false
	}
	c.warn(fmt.Sprintf("%s matches the symlink %s, whose target %s %s", c.describe(r), c.short(link), rel, stays(r)),
		"file rules follow no symlink: add a rule for "+pathrules.Anchored(rel))
	return true
}

const grantLess = "file rules end at the workspace: grant only the paths that are needed"

// checkMounts warns once for each mount that holds what a rule names.
func (c *checker) checkMounts(rules []policy.FileRule) {
	for _, m := range c.mounts {
		s := newSearcher(c.budget / min(len(c.mounts), 5))
		for _, r := range rules {
			if m.level > r.Level && c.checkMount(s, r, m) {
				break
			}
		}
	}
}

func (c *checker) checkMount(s *searcher, r policy.FileRule, m mount) (warned bool) {
	at := compileOne(r.Pattern, r.Except...)
	onHost := path.IsAbs(r.Pattern)
	anywhere := !strings.Contains(strings.TrimRight(r.Pattern, "/"), "/") || strings.HasPrefix(r.Pattern, "**/")
	// A read rule for any depth is about the project, and says nothing against --rw.
	if at == nil || at.Winner() == 0 || c.reading(r.Pattern) != r.Pattern || !onHost && (!anywhere || r.Level == policy.LevelRead) {
		return false
	}
	if onHost && c.root != "" && exists(c.root+"/"+firstName(r.Pattern)) && !hostpath.Within(r.Pattern, m.name) && !hostpath.Within(r.Pattern, m.path) {
		return false // such as /data/**, for the workspace's own folder "data"
	}
	for _, name := range slices.Compact([]string{m.path, m.name}) {
		inside := at
		for folder := range strings.SplitSeq(strings.Trim(name, "/"), "/") {
			inside = inside.Enter(folder)
		}
		named := onHost && hostpath.Within(r.Pattern, name) && strings.Count(strings.TrimRight(r.Pattern, "/*"), "/") > 1 && (c.root == "" || !exists(c.root+"/"+firstName(r.Pattern)))
		if inside.Winner() == 0 && !named {
			continue // the user granted this very path
		}
		file := s.first(query{dir: m.path, at: inside, skip: c.root}, func(file string, kind uint32) bool {
			if r.ExceptSource && (IsSource(file) || kind == unix.S_IFDIR) {
				return false
			}
			return kind != unix.S_IFLNK && c.levelOf(file, kind == unix.S_IFDIR) > r.Level
		})
		if file != "" {
			c.warn(fmt.Sprintf("%s %s, though %s matches it", file, stays(r), c.describe(r)), grantLess)
			return true
		}
		if named && (c.root == "" || !hostpath.Within(c.root, m.path)) {
			c.warn(fmt.Sprintf("%s has no effect in %s", c.describe(r), name), grantLess)
			return true
		}
	}
	return false
}

func firstName(pattern string) string {
	name, _, _ := strings.Cut(strings.TrimLeft(pattern, "/"), "/")
	return name
}

func exists(file string) bool {
	_, err := os.Lstat(file)
	return err == nil
}
