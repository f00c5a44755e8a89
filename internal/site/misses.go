package site

import (
	"fmt"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/report"
)

// RuleWarnings returns a warning for each file rule that misses what it is plainly meant
// for, or hides more than it usually would. They are safe to print. The cost is bounded,
// and low enough for the start of a run unless thorough is set.
func (s *Site) RuleWarnings(thorough bool) []string {
	if s.nested {
		return nil // they have been given
	}
	search := workspace.Search{Thorough: thorough}
	warnings := workspace.Misses(s.Policy, search)
	if asRules := s.Policy.MasksAsRules(); asRules != nil {
		search.Masks = true
		warnings = append(warnings, workspace.Misses(asRules, search)...)
	}
	for _, m := range s.Masks {
		if m.Why != "" {
			warnings = append(warnings, report.Printable(fmt.Sprintf("%s is masked, since %s", m.Path, m.Why))+"\n  if it holds no secret, show it with: --rw "+report.Printable(danger.Quote(m.Path)))
		}
	}
	return append(warnings, s.warnings...)
}
