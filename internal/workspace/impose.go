package workspace

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/isolate/isolate/internal/glob"
	"github.com/isolate/isolate/internal/pathrules"
	"github.com/isolate/isolate/policy"
)

// Impose returns p with the file rules and the masks of the run that t came from, so that it
// shows and allows no more than either. It fails if the two sets of rules cannot be joined.
func (t Terms) Impose(p *policy.Policy) (*policy.Policy, error) {
	var masks []policy.Setting
	for _, c := range t.Ceilings {
		// What covers a file of git's is not a mask, and each run lays its own.
		if rel := string(c.Path); c.Level == policy.LevelView && !slices.Contains(strings.Split(rel, "/"), ".git") {
			masks = append(masks, policy.Setting{Key: policy.KeyMask, Value: maskPattern(rel)})
		}
	}
	p, err := p.With(masks...)
	if err != nil {
		return nil, err
	}
	own := rulesOf(p)
	if t.checkWithin(own, t.Rules) == nil {
		return p, nil
	}
	joined := slices.Concat(own, t.Rules)
	if err := errors.Join(t.checkWithin(joined, own), t.checkWithin(joined, t.Rules)); err != nil {
		return nil, fmt.Errorf("one set of file rules would lift the other: %w", err)
	}
	text, err := marshalRules(t.Rules)
	if err != nil {
		return nil, err
	}
	return p.WithLayers(policy.Layer{Name: "the delta's file rules", Text: string(text)})
}

// maskPattern returns the pattern for a path from the root. A pattern must be UTF-8, so a byte
// that is not becomes a wildcard for such bytes.
func maskPattern(rel string) string {
	// Without the dot, a path that repeats the workspace's own would be read as the host's.
	pattern := []byte(".")
	for rest := pathrules.Anchored(rel); rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		if r == utf8.RuneError && size == 1 {
			pattern = append(pattern, glob.StrayByte...)
		} else {
			pattern = append(pattern, rest[:size]...)
		}
		rest = rest[size:]
	}
	return string(pattern)
}

// checkWithin returns an error if rules allow something in t's workspace that limit does not.
func (t Terms) checkWithin(rules, limit []Rule) error {
	child, childErr := t.policyOf(rules)
	parent, parentErr := t.policyOf(limit)
	if err := errors.Join(childErr, parentErr); err != nil {
		return err
	}
	return child.SubsetOf(parent)
}
