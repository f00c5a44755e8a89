package policy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/isolate/isolate/internal/document"
	"github.com/isolate/isolate/internal/pathrules"
	"github.com/isolate/isolate/internal/spelling"
)

func fileKeys() []key {
	return []key{
		single("sandbox.writes", keyword[WriteMode]("direct", "apply", "keep", "discard"),
			func(p *Policy) *WriteMode { return &p.sandbox.Writes }, writesWithin),
		{
			name: "files", shape: shapeRules, set: setFileRule, bind: bindFileRule, subset: filesWithin, validate: recheckSpares,
			reset: func(p *Policy) { p.rules = nil },
		},
		maskKey(),
		{
			name: KeyHide, shape: shapeFlag, subset: rulesWithin,
			set: func(p *Policy, glob string, from origin) error {
				return p.addRule(FileRule{Level: LevelNone, Priority: hidePriority}, glob, from)
			},
		},
	}
}

func filesWithin(child, parent *Policy) error {
	if err := rulesWithin(child, parent); err != nil {
		return err
	}
	return sparesWithin(child, parent)
}

// writesWithin ranks automatic with direct, which it usually is.
func writesWithin(child, parent WriteMode) bool {
	return parent == WritesAuto || ordered(WritesDiscard, WritesKeep, WritesApply, WritesDirect, WritesAuto)(child, parent) ||
		child == WritesAuto && parent == WritesDirect
}

func parseLevel(s string) (Level, error) {
	name, err := parseKeyword(s, levelNames...)
	return Level(slices.Index(levelNames, name)), err
}

func parseRulePattern(written string, from origin) (string, error) {
	s := strings.TrimSpace(written)
	// White space that a backslash escapes is part of the pattern.
	if _, trimmed, _ := strings.Cut(written, s); strings.HasSuffix(s, `\`) {
		_, size := utf8.DecodeRuneInString(trimmed)
		s += trimmed[:size]
	}
	// "~$*" and "*~" are ordinary patterns.
	if strings.HasPrefix(s, "~/") || strings.HasPrefix(s, "$HOME") || strings.Contains(s, "${") {
		home, rest, err := from.anchor(s)
		if err != nil {
			return "", err
		}
		s = pathrules.Quote(strings.TrimSuffix(home, "/")) + rest
	}
	if _, err := pathrules.Parse(s); err != nil {
		return "", fmt.Errorf("%.200q: %w", s, err)
	}
	return s, nil
}

// finishRule gives a rule its pattern, and finds what is wrong with the whole.
func finishRule(rule FileRule, pattern string, from origin) (_ FileRule, err error) {
	switch rule.Pattern, err = parseRulePattern(pattern, from); {
	case err != nil:
	case rule.ExceptSource && rule.Level > LevelView:
		err = errors.New("except_source is for none and view rules")
	case (len(rule.Except) > 0 || rule.ExceptSource) && isWholeWorkspace(rule.Pattern):
		err = errors.New("a rule for the whole workspace has no exceptions: give those rules of their own")
	}
	return rule, err
}

func isWholeWorkspace(validPattern string) bool {
	parsed, _ := pathrules.Parse(validPattern)
	rel, fixed := parsed.Path()
	return fixed && rel == ""
}

func (p *Policy) addRule(rule FileRule, pattern string, from origin) error {
	rule, err := finishRule(rule, pattern, from)
	if err == nil && !slices.ContainsFunc(p.rules, rule.equal) {
		p.rules = append(slices.Clip(p.rules), rule)
	}
	return err
}

func setFileRule(p *Policy, s string, from origin) error {
	name, pattern, ok := strings.Cut(s, ":")
	if !ok {
		return fmt.Errorf("%q is not LEVEL:GLOB, such as read:/docs/**", s)
	}
	level, err := parseLevel(name)
	if err != nil {
		return err
	}
	return p.addRule(FileRule{Level: level}, pattern, from)
}

func bindFileRule(b binder, table *document.Node) error {
	if table.Kind != document.Table {
		return b.mismatch("files", table, "a table with a pattern and a permission")
	}
	var rule FileRule
	for _, n := range table.Children {
		if err := bindRuleField(b, "files", []string{"pattern", "permission", "priority", "except", "except_source"}, &rule, n); err != nil {
			return err
		}
	}
	pattern := table.Child("pattern")
	if pattern == nil || table.Child("permission") == nil {
		return b.doc.Errorf(table.At, "files: a rule needs a pattern and a permission (none, view, read or write)")
	}
	if err := b.policy.addRule(rule, pattern.Text, b.from); err != nil {
		return b.doc.Errorf(pattern.At, "files.pattern: %w", err)
	}
	return nil
}

// bindRuleField reads one of the fields that a table of the given key may have.
func bindRuleField(b binder, key string, fields []string, rule *FileRule, n *document.Node) (err error) {
	name := key + "." + n.Key
	if !slices.Contains(fields, n.Key) {
		if n.Key == "extends" || findKey(n.Key) != nil {
			return b.unknown(name, n)
		}
		return b.doc.Errorf(n.KeyAt, "unknown key %q %s", name, spelling.Hint(n.Key, fields))
	}
	switch n.Key {
	case "pattern":
		if n.Kind != document.String {
			return b.mismatch(name, n, "text")
		}
	case "permission":
		rule.Level, err = parseLevel(n.Text)
	case "priority":
		priority, bad := strconv.ParseInt(strings.TrimSpace(n.Text), 10, 32)
		rule.Priority = int(priority)
		if bad != nil {
			err = fmt.Errorf("%q is not a whole number of up to 9 digits", n.Text)
		}
	case "except_source":
		rule.ExceptSource, err = parseBool(n.Text, b.from)
	case "except":
		if n.Kind != document.List {
			return b.mismatch(name, n, "a list in [brackets]")
		}
		for _, item := range n.Children {
			if item.Kind != document.String {
				return b.mismatch(name, item, "text")
			}
			pattern, err := parseRulePattern(item.Text, b.from)
			if err != nil {
				return b.doc.Errorf(item.At, "%s: %w", name, err)
			}
			rule.Except = append(rule.Except, pattern)
		}
	}
	if err != nil {
		return b.doc.Errorf(n.At, "%s: %w", name, err)
	}
	return nil
}
