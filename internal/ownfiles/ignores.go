package ownfiles

import (
	"cmp"
	"path"
	"path/filepath"
	"strings"

	"github.com/isolate/isolate/internal/gitmeta"
)

// ignoreTexts are the patterns that start at one folder. See [gitmeta.IgnoreTexts].
type ignoreTexts struct {
	Own     []byte `json:"own,omitempty"`
	General []byte `json:"general,omitempty"`
}

// ignores says what git ignores now, and what it did at the start of the last run. Each
// list of patterns is asked alone, so a new .gitignore with "!" cannot undo another.
// Folders are named relative to the workspace.
type ignores struct {
	Workspace
	current map[string]ignoreTexts
	// last is read when it is first needed. lastErr is set if it could not be.
	last    map[string]ignoreTexts
	lastErr error
	parsed  map[string]gitmeta.IgnoreList
}

func newIgnores(w Workspace) *ignores {
	return &ignores{Workspace: w, current: map[string]ignoreTexts{}, parsed: map[string]gitmeta.IgnoreList{}}
}

func (g *ignores) currentAt(dir string) ignoreTexts {
	texts, known := g.current[dir]
	if !known {
		own, general := gitmeta.IgnoreTexts(filepath.Join(g.Root, dir), g.Environ)
		texts = ignoreTexts{[]byte(own), []byte(general)}
		g.current[dir] = texts
	}
	return texts
}

func (g *ignores) readLast() {
	if g.last == nil && g.lastErr == nil {
		g.last, g.lastErr = readIgnores(g.Root)
	}
}

// now reports whether a pattern covers the file.
func (g *ignores) now(file string) bool { return g.covers(file, g.currentAt) }

// earlier reports whether a pattern did when the last run started, or if that is unknown.
// This protects a file that the host made during that run.
func (g *ignores) earlier(file string) bool {
	g.readLast()
	return g.lastErr != nil || g.covers(file, func(dir string) ignoreTexts { return g.last[dir] })
}

func (g *ignores) covers(file string, textsAt func(dir string) ignoreTexts) bool {
	file, top := path.Join(g.Root, file), cmp.Or(g.Top, g.Root)
	for dir := path.Dir(file); ; dir = path.Dir(dir) {
		rel, _ := filepath.Rel(g.Root, dir) // both are absolute
		texts := textsAt(rel)
		for _, text := range [...][]byte{texts.Own, texts.General} {
			list, known := g.parsed[string(text)]
			if !known {
				list = gitmeta.ParseIgnoreList(string(text))
				g.parsed[string(text)] = list
			}
			if list.Covers(strings.TrimPrefix(file[len(dir):], "/")) {
				return true
			}
		}
		if dir == top || dir == "/" {
			return false
		}
	}
}
