package workspace

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/pathrules"
	"github.com/isolate/isolate/internal/workspace/beneath"
)

// searcher finds what patterns match on the host, for advice. It lists each folder once,
// the shallowest first, follows no symlink, and gives up when its budget is spent.
type searcher struct {
	// budget is how many more entries may be listed.
	budget   int
	listings map[string][]beneath.Entry
}

// costOfFolder is what opening a folder costs, in entries.
const costOfFolder = 20

func newSearcher(budget int) *searcher { return &searcher{budget, map[string][]beneath.Entry{}} }

func (s *searcher) list(dir string) []beneath.Entry {
	entries, known := s.listings[dir]
	if known || s.budget <= 0 {
		return entries
	}
	if top, err := beneath.Open(dir); err == nil {
		entries, _ = top.List(".") // what cannot be listed gives no advice
		top.Close()
	}
	slices.SortFunc(entries, func(a, b beneath.Entry) int { return strings.Compare(a.Name, b.Name) })
	s.listings[dir], s.budget = entries, s.budget-len(entries)-costOfFolder
	return entries
}

// query is a search for one rule's matches.
type query struct {
	// at is the state of that rule in the folder dir, where the search starts.
	dir string
	at  *pathrules.Dir
	// skip is a folder to leave out.
	skip string
	// lower has names matched in lower case.
	lower bool
}

// compileOne returns the state of one rule alone, whose matches have the winner 0. It
// returns nil for a pattern that is not valid.
func compileOne(pattern string, except ...string) *pathrules.Dir {
	var rule pathrules.Rule
	var err error
	if rule.Pattern, err = pathrules.Parse(pattern); err != nil {
		return nil
	}
	for _, text := range except {
		if p, err := pathrules.Parse(text); err == nil {
			rule.Except = append(rule.Except, p)
		}
	}
	return pathrules.Root([]pathrules.Rule{rule}, 1)
}

// first returns the host path of the first match that accept takes, or "". kind holds the
// S_IFMT bits of its mode.
func (s *searcher) first(q query, accept func(file string, kind uint32) bool) string {
	type folder struct {
		path string
		at   *pathrules.Dir
	}
	for queue := []folder{{q.dir, q.at}}; q.at != nil && len(queue) > 0; queue = queue[1:] {
		dir := queue[0]
		for _, e := range s.list(dir.path) {
			name := e.Name
			if q.lower {
				name = strings.ToLower(name)
			}
			if e.Type != unix.S_IFDIR {
				if dir.at.File(name) == 0 && accept(path.Join(dir.path, e.Name), e.Type) {
					return path.Join(dir.path, e.Name)
				}
				continue
			}
			below := dir.at.Enter(name)
			if least, _ := below.Bounds(); least != 0 {
				continue
			}
			file := path.Join(dir.path, e.Name)
			if file != q.skip && below.Winner() == 0 && accept(file, e.Type) {
				return file
			}
			if file != q.skip && name != ".git" {
				queue = append(queue, folder{file, below})
			}
		}
	}
	return ""
}
