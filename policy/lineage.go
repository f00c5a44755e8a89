package policy

import (
	"slices"

	"github.com/isolate/isolate/internal/lineage"
)

func init() {
	lineage.CallersFiles = func(policy any) (reads, writes []string) {
		p := policy.(*Policy)
		return p.callersPatterns(FileRead), p.callersPatterns(FileWrite)
	}
}

// callersPatterns is [lineage.CallersFiles] for one kind of grant.
func (p *Policy) callersPatterns(kind Kind) (patterns []string) {
	grants := p.Guest().grantsOf(kind)
	if n := p.narrowed; n != nil {
		chosen := setOf(n.child.Guest().grantsOf(kind))
		grants = slices.DeleteFunc(grants, func(c Capability) bool { return chosen[c] })
		patterns = n.parent.callersPatterns(kind)
	}
	for _, c := range grants {
		patterns = append(patterns, c.Value)
	}
	return patterns
}
