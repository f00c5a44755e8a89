package policy

import (
	"slices"
	"strings"

	"github.com/isolate/isolate/policy/internal/hostname"
)

// grantIndex finds the few grants that are likely to cover another, so that comparing
// two long lists does not compare every pair.
type grantIndex struct {
	all []Capability
	has map[Capability]bool
	// byStem holds each grant under its stem, and lengths the lengths of those stems.
	byStem  map[string][]Capability
	lengths []int
}

func indexGrants(grants []Capability) *grantIndex {
	index := &grantIndex{all: grants, has: setOf(grants), byStem: map[string][]Capability{}}
	for _, c := range grants {
		s := stem(c)
		index.byStem[s] = append(index.byStem[s], c)
		index.lengths = append(index.lengths, len(s))
	}
	index.lengths = unique(index.lengths)
	return index
}

// near returns the grants whose stem is a start of c's. They include every grant that
// matches c's value as plain text, where that is a name or a path.
func (index *grantIndex) near(c Capability) (grants []Capability) {
	s := stem(c)
	for _, length := range index.lengths {
		if length <= len(s) {
			grants = append(grants, index.byStem[s[:length]]...)
		}
	}
	return grants
}

// stem returns the start of a grant's value, up to its first wildcard or escape. A host
// is read backwards, since its wildcard comes first.
func stem(c Capability) string {
	const longest = 256
	text := c.Value
	if c.Kind == NetConnect {
		if e, _, err := hostname.Parse(text); err == nil {
			text = e.Host
		}
		backwards := []byte(text)
		slices.Reverse(backwards)
		text = string(backwards)
	}
	if end := strings.IndexAny(text, `*\`); end >= 0 {
		text = strings.TrimSuffix(text[:end], "/") // "/a/**" matches "/a"
	}
	return text[:min(len(text), longest)]
}
