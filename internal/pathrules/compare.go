package pathrules

import (
	"fmt"
	"slices"

	"github.com/isolate/isolate/internal/glob"
)

const maxComparisons = 20_000_000

// Exceeds returns a path to which child gives a higher level than parent, if
// there is one. It walks a made-up tree with one name for each kind of name
// that the patterns can tell apart, until no folder shows a new state.
func Exceeds(child, parent *Dir) (path string, found bool, err error) {
	var patterns []glob.Pattern
	var texts []string
	for _, st := range slices.Concat(child.set.steps, parent.set.steps) {
		if !slices.Contains(texts, st.text) {
			texts, patterns = append(texts, st.text), append(patterns, st.pattern)
		}
	}
	names, err := glob.Examples(patterns)
	if err != nil {
		return "", false, err
	}
	type pair struct {
		child, parent *Dir
		path          string
	}
	higher := func(c, p int) bool { return child.set.levels[c] > parent.set.levels[p] }
	seen, work := map[string]bool{}, 0
	for queue := []pair{{child, parent, "/"}}; len(queue) > 0; queue = queue[1:] {
		at := queue[0]
		if higher(at.child.winner, at.parent.winner) {
			return at.path, true, nil
		}
		if at.child.most <= at.parent.least {
			continue
		}
		for _, name := range names {
			if work += 100 + 10*(len(at.child.waiting)+len(at.parent.waiting)); work > maxComparisons {
				return "", false, glob.ErrTooComplex
			}
			if higher(at.child.File(name), at.parent.File(name)) {
				return at.path + name, true, nil
			}
			c, p := at.child.Enter(name), at.parent.Enter(name)
			if c == at.child && p == at.parent {
				continue
			}
			if key := fmt.Sprint(c.winner, c.waiting, p.winner, p.waiting); !seen[key] {
				seen[key] = true
				queue = append(queue, pair{c, p, at.path + name + "/"})
			}
		}
	}
	return "", false, nil
}
