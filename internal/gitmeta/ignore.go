package gitmeta

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// Ignore answers whether git ignores a path. It reads each file once, when it is
// first needed, and is safe for use by many goroutines.
type Ignore struct {
	root    string
	general func() []ignoreRule
	tracked func() ([]string, error)

	mu      sync.Mutex
	folders map[string][]ignoreRule
}

type ignoreRule struct {
	// glob is relative to the folder of the rule's file.
	glob                string
	negated, folderOnly bool
}

// NewIgnore reads nothing yet. root is a work tree's top level.
func NewIgnore(root string, environ []string) *Ignore {
	return &Ignore{
		root:    root,
		folders: make(map[string][]ignoreRule),
		tracked: sync.OnceValues(func() ([]string, error) { return Tracked(root) }),
		general: sync.OnceValue(func() []ignoreRule {
			u := user{environ}
			r, _ := openRepo(root)
			own, _ := readConfig(r.common + "/config")
			return append(readIgnoreFile(u.ignoreFile(append(u.settings(r), own...))), readIgnoreFile(r.common+"/info/exclude")...)
		}),
	}
}

// Ignored reports whether a path relative to the root is ignored, and neither is
// nor holds anything tracked. A path that does not exist counts as a folder. In
// any doubt, as without a repository or a readable index, it reports false.
func (g *Ignore) Ignored(rel string) bool {
	st, ok := lstat(g.root + "/" + path.Clean(rel))
	return g.IgnoredAs(rel, !ok || st.Mode&modeType == 0o040000)
}

// IgnoredAs is [Ignore.Ignored] for a path that is, or is going to be, a folder or not.
func (g *Ignore) IgnoredAs(rel string, isFolder bool) bool {
	rel = path.Clean(rel)
	parts := strings.Split(rel, "/")
	if !filepath.IsLocal(rel) || rel == "." || parts[0] == ".git" {
		return false
	}
	if _, ok := openRepo(g.root); !ok {
		return false
	}
	// Through a symlink, the path is some other file's.
	if parent := realPath(filepath.Dir(g.root + "/" + rel)); parent != "" && parent != filepath.Dir(g.root+"/"+rel) {
		return false
	}
	for n := range parts {
		if g.excluded(parts[:n+1], isFolder || n < len(parts)-1) {
			return !g.touchesTracked(rel)
		}
	}
	return false
}

// excluded applies the last rule that matches, of the deepest file that has one.
func (g *Ignore) excluded(parts []string, folder bool) bool {
	for depth := len(parts) - 1; depth >= -1; depth-- {
		rules, rest := g.general(), strings.Join(parts[max(depth, 0):], "/")
		if depth >= 0 {
			rules = g.rulesIn(strings.Join(parts[:depth], "/"))
		}
		for _, rule := range slices.Backward(rules) {
			if (folder || !rule.folderOnly) && wildmatch(rule.glob, rest) {
				return !rule.negated
			}
		}
	}
	return false
}

func (g *Ignore) rulesIn(dir string) []ignoreRule {
	g.mu.Lock()
	defer g.mu.Unlock()
	rules, ok := g.folders[dir]
	if !ok {
		rules = readIgnoreFile(filepath.Join(g.root, dir, ".gitignore"))
		g.folders[dir] = rules
	}
	return rules
}

// touchesTracked also counts a path in a submodule, or in a sparse index's folder.
func (g *Ignore) touchesTracked(rel string) bool {
	tracked, err := g.tracked()
	if i, _ := slices.BinarySearch(tracked, rel+"/"); err != nil || i < len(tracked) && strings.HasPrefix(tracked[i], rel+"/") {
		return true
	}
	for ; rel != "."; rel = path.Dir(rel) {
		for _, name := range [...]string{rel, rel + "/"} {
			if _, found := slices.BinarySearch(tracked, name); found {
				return true
			}
		}
	}
	return false
}

func readIgnoreFile(file string) []ignoreRule {
	text, _ := readText(file)
	return parseIgnore(text)
}

func parseIgnore(text string) (rules []ignoreRule) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line = strings.TrimRight(line, "\r\n")
		trimmed := strings.TrimRight(line, " ")
		if trimmed != line && strings.HasSuffix(trimmed, `\`) {
			trimmed += " "
		}
		if trimmed == "" || trimmed[0] == '#' {
			continue
		}
		var rule ignoreRule
		rule.glob, rule.negated = strings.CutPrefix(trimmed, "!")
		rule.glob, rule.folderOnly = strings.CutSuffix(rule.glob, "/")
		if !strings.Contains(rule.glob, "/") {
			rule.glob = "**/" + rule.glob
		}
		rule.glob = strings.TrimPrefix(rule.glob, "/")
		rules = append(rules, rule)
	}
	return rules
}
