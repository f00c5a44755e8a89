package site

import (
	"github.com/isolate/isolate/internal/ownfiles"
	"github.com/isolate/isolate/internal/workspace"
)

// RuleWarnings returns a warning for each file rule that misses what it is plainly meant
// for, or hides more than it usually would. They are safe to print. The cost is bounded,
// and low enough for the start of a run unless thorough is set.
func (s *Site) RuleWarnings(thorough bool) []string {
	if s.nested {
		return nil // they have been given
	}
	return append(workspace.Misses(s.Policy, workspace.Search{Thorough: thorough, IsSource: ownfiles.IsSource}), s.warnings...)
}
