package workspace

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/isolate/isolate/policy"
)

func FuzzAMaskCarriesOverForAnyName(f *testing.F) {
	for _, name := range []string{"a ", " ", "a\t", "a\u00a0", `a\`, `a\ `, "a\xff\xfe", "\xc3 ", "\ufffd", "**", "!a", "${a,b}", "$HOME", "~", "[a-"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if name == "" || name == "." || name == ".." || name == ".git" || len(name) > 255 || strings.ContainsAny(name, "/\x00") {
			return
		}
		for _, rel := range []string{name, name + "/f", "root/" + name} {
			p, err := Terms{Root: "/root", Ceilings: []Ceiling{{Name(rel), policy.LevelView}}}.Impose(policy.Default())
			if err != nil {
				t.Fatalf("%q: %v", rel, err)
			}
			rules, err := p.MasksAsRules().FileRules("/root")
			if err != nil {
				t.Fatalf("%q: %v", rel, err)
			}
			pattern := p.MasksAsRules().Rules()[0].Pattern
			if !utf8.ValidString(pattern) || rules.Level(rel, false) != policy.LevelNone || rules.Level(rel+"x", false) != policy.LevelWrite {
				t.Errorf("%q is not the pattern for %q", pattern, rel)
			}
		}
	})
}
