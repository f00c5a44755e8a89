package site

import (
	"fmt"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/pathrules"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// checkAnchors refuses a default workspace within another repository if a rule seems
// to be written for the outer one. Read from the inner one, it would match nothing.
func (s *Site) checkAnchors() error {
	if s.Policy.Sandbox().Root != "" {
		return nil
	}
	rules := s.Policy.Rules()
	if asRules := s.Policy.MasksAsRules(); asRules != nil {
		rules = append(rules, asRules.Rules()...)
	}
	for _, outer := range s.Enclosing {
		between := strings.Split(s.Root[len(outer)+1:], "/")
		for _, rule := range rules {
			if rule.Level == policy.LevelWrite || hostpath.Within(rule.Pattern, s.Root) {
				continue
			}
			text := rule.Pattern
			if hostpath.Within(text, outer) {
				text = text[len(outer):]
			}
			if pattern, err := pathrules.Parse(text); err == nil && pattern.LeadsThrough(between) {
				return fmt.Errorf("the rule %s could be meant for %s, or for the repository %s within it\n  name the workspace with: --root DIR", report.Printable(rule.Pattern), report.Printable(outer), report.Printable(s.Root))
			}
		}
	}
	return nil
}
