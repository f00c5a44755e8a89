package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/bmatcuk/doublestar/v4"
	"pgregory.net/rapid"

	"github.com/isolate/isolate/internal/hostpath"
)

func withRules(rules ...FileRule) *Policy {
	p := Default()
	p.rules = rules
	return p
}

// rulesOf compiles rules written LEVEL:GLOB for a workspace at /ws.
func rulesOf(rules string) *FileRules {
	var settings []string
	for _, rule := range strings.Fields(rules) {
		settings = append(settings, "files="+rule)
	}
	return must(with(settings...).FileRules("/ws", "/alias"))
}

// wantLevels takes cases written LEVEL:PATH, where a folder ends in "/".
func wantLevels(t *testing.T, name string, r *FileRules, cases string) {
	t.Helper()
	for _, c := range strings.Fields(cases) {
		want, rel, _ := strings.Cut(c, ":")
		if got := r.Level(rel, strings.HasSuffix(rel, "/")); got.String() != want {
			t.Errorf("%s: %q is %s, want %s", name, rel, got, want)
		}
	}
}

func TestWinner(t *testing.T) {
	for rules, cases := range map[string]string{
		"": "write:a write:./ none:../a",
		"read:**/* none:/secrets/** read:/secrets/public.key": "read:./ read:a none:secrets/ none:secrets/x/y read:secrets/public.key read:a/secrets/x",
		"none:**/* read:/src/**":                              "none:./ read:src/ read:src/a/b none:src none:a/src/b",
		"none:*.key":                                          "none:a.key none:.key none:x/y/a.key none:a.key/b write:a.keys",
		"none:a/b":                                            "none:a/b none:a/b/c write:x/a/b",
		"none:./b":                                            "none:b write:x/b",
		"none:logs/":                                          "none:x/logs/ none:x/logs/a write:x/logs",
		"none:/a/**/b/**/c":                                   "none:a/b/c none:a/x/b/y/z/c write:a/c",
		"view:[a-c]?.\\[x]":                                   "view:bé.[x] write:d1.[x]",
		"read:/a/ none:/a/long-name* write:/a/long-name.txt": "read:a/long-name.md write:a/long-name.txt",
		"none:*.txt write:notes*.txt":                        "write:notes1.txt none:a.txt",
		"write:a* view:*b":                                   "view:ab",
		"none:/ws/key read:/alias/docs/":                     "none:key none:ws/key read:docs/a write:ws/docs/a",
		"read:/ws":                                           "read:./ read:a",
	} {
		wantLevels(t, rules, rulesOf(rules), cases)
	}
	r := must(with("files=write:/a.key", "hide=*.key").FileRules("/ws"))
	equal(t, r.Winner("a.key", false), FileRule{Pattern: "*.key", Level: LevelNone, Priority: 1000})
}

func TestPresetRules(t *testing.T) {
	const secrets = "none:.env none:a/.env.local none:a/secrets/b none:a.key none:a/b.pem none:credentials.json none:secrets/vendor/a "
	const exempt = "L:.env.example L:a/.env.example L:node_modules/a/.env L:.venv/site-packages/certifi/cacert.pem L:vendor/a/credentials.py L:main.go "
	at := func(level string) string { return secrets + strings.ReplaceAll(exempt, "L:", level+":") }
	cases := map[string]string{
		"agent-safe":  at("read") + "none:.git/config write:output/ write:tmp/a none:output/a.key read:a/output/b",
		"development": at("write") + "write:.git/config",
		"agent":       at("write"),
		"review":      at("read") + "read:.git/config",
		"read-only":   "read:.env", "view-only": "view:a/b", "full-access": "write:.env", "strict": "write:a", "ci": "write:.env", "everyday": "write:.env",
		"claude-code": "write:.env", "codex": "write:.env", "gemini-cli": "write:.env",
	}
	wantLevels(t, "everyday's masks", must(must(Preset("everyday")).MasksAsRules().FileRules("/ws")), at("write"))
	equal(t, len(Presets()), len(cases))
	for name, want := range cases {
		wantLevels(t, name, must(must(Preset(name)).FileRules("/ws")), want)
	}
	hidden := must(must(Preset("development")).With(Setting{Key: KeyHide, Value: "*.pem"}))
	wantLevels(t, "--hide", must(hidden.FileRules("/ws")), "none:vendor/a.pem")
}

// Past 64 steps, several share one bit of the fast path's masks.
func TestManyRules(t *testing.T) {
	var rules, cases string
	for i := range 200 {
		rules += fmt.Sprintf(" none:/d%d/*.x%d", i, i)
		cases += fmt.Sprintf(" none:d%d/a.x%d write:d%d/a.x%d", i, i, i, i+32)
	}
	wantLevels(t, "200 rules", rulesOf(rules), cases)
}

func TestWalkKnowsWhereToStop(t *testing.T) {
	root := rulesOf("none:**/* read:/src/app/**").Root()
	src := root.Enter("src")
	equal(t, []bool{src.Level() == LevelNone, src.Reachable(), src.Uniform()}, []bool{true, true, false})
	equal(t, []bool{root.Enter("x").Reachable(), root.Enter("x").Uniform(), src.Enter("app").Uniform()}, []bool{false, true, true})
	development := must(must(Preset("development")).FileRules("/ws")).Root()
	equal(t, []bool{development.Enter("node_modules").Uniform(), development.Enter("src").Uniform()}, []bool{true, false})
}

func TestBinds(t *testing.T) {
	for rules, want := range map[string][]Bind{
		"":                             nil,
		"write:*.go":                   nil,
		"read:**/*":                    {{Path: "."}},
		"read:** write:/out/**":        {{Path: "."}, {Path: "out", Writable: true, FolderOnly: true}},
		"read:/a write:/a/b read:/a/c": {{Path: "a"}, {Path: "a/b", Writable: true}},
	} {
		got, ok := rulesOf(rules).Binds()
		if !ok || !slices.Equal(got, want) {
			t.Errorf("%q: got %v, %v; want %v", rules, got, ok, want)
		}
	}
	for _, rules := range []string{"none:/a/", "view:**", "read:docs/", "read:/*.go"} {
		if _, ok := rulesOf(rules).Binds(); ok {
			t.Errorf("%q was said to need only mounts", rules)
		}
	}
}

func TestNearMisses(t *testing.T) {
	workspace := fstest.MapFS{"secrets/a": {}, "app/.env": {}, "token": {}, "id.pem": {}}
	for pattern, want := range map[string]string{
		"/secret/**": "/secrets/**", "/ws/secret": "/secrets", "/.env": "**/.env", "token/": "token", "*.PEM": "*.pem",
		"/secrets/**": "", "/ws/token": "", "*.key": "", "/unrelated": "",
	} {
		got := strings.Join(rulesOf("none:"+pattern).NearMisses(workspace), "\n")
		if (got == "") != (want == "") || want != "" && !strings.Contains(got, `did you mean "`+want+`"`) {
			t.Errorf("%s: got %q, want a suggestion of %q", pattern, got, want)
		}
	}
}

func anyRule() *rapid.Generator[FileRule] {
	pattern := rapid.Custom(func(t *rapid.T) string {
		slash := rapid.SampledFrom([]string{"", "/"})
		return slash.Draw(t, "anchor") + joined("/", 3, "a", "b", "*", "**", "a*", "?", "[!a]").Draw(t, "body") + slash.Draw(t, "folder")
	})
	return rapid.Custom(func(t *rapid.T) FileRule {
		r := FileRule{Pattern: pattern.Draw(t, "pattern"), Level: Level(rapid.IntRange(0, 3).Draw(t, "level")), Priority: rapid.IntRange(0, 1).Draw(t, "priority")}
		if strings.Trim(r.Pattern, "*/") != "" {
			r.Except = rapid.SliceOfN(pattern, 0, 1).Draw(t, "except")
		}
		return r
	})
}

// slowMatch is the definition of a pattern, in terms of doublestar.
func slowMatch(pattern, rel string, isDir bool) bool {
	body := strings.Trim(pattern, "/")
	if !strings.Contains(strings.TrimSuffix(pattern, "/"), "/") {
		body = "**/" + body
	}
	folderOnly := strings.HasSuffix(pattern, "/")
	for strings.HasSuffix(body, "/**") {
		body, folderOnly = strings.TrimSuffix(body, "/**"), true
	}
	return body == "**" || (isDir || !folderOnly) && doublestar.MatchUnvalidated(body, rel)
}

func slowApplies(r FileRule, rel string, isDir bool) bool {
	names := strings.Split(rel, "/")
	for n := 1; n <= len(names); n++ {
		matches := func(pattern string) bool { return slowMatch(pattern, path.Join(names[:n]...), isDir || n < len(names)) }
		if slices.ContainsFunc(r.Except, matches) {
			return false
		}
		if matches(r.Pattern) {
			return true
		}
	}
	return false
}

func TestMatcherAgreesWithDoublestarInAnyOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rules := rapid.SliceOfN(anyRule(), 1, 5).Draw(t, "rules")
		r, shuffled := withRules(rules...).compileRules(), withRules(rapid.Permutation(rules).Draw(t, "order")...).compileRules()
		binds, onlyMounts := r.Binds()
		for _, rel := range rapid.SliceOfN(joined("/", 4, "a", "b", "ab", "c"), 8, 8).Draw(t, "paths") {
			for _, isDir := range []bool{false, true} {
				want := LevelWrite
				if i := slices.IndexFunc(r.ranked[:len(rules)], func(r rankedRule) bool { return slowApplies(r.FileRule, rel, isDir) }); i >= 0 {
					want = r.ranked[i].Level
				}
				if got, other := r.Level(rel, isDir), shuffled.Level(rel, isDir); got != want || other != want {
					t.Fatalf("%s (folder: %v) is %s, or %s in another order; want %s", rel, isDir, got, other, want)
				}
				d := r.Root()
				for name := range strings.SplitSeq(rel, "/") {
					if least, most := d.Bounds(); want < least || want > most {
						t.Fatalf("%s is %s, outside the bounds %s to %s", rel, want, least, most)
					}
					d = d.Enter(name)
				}
				writable := true
				for _, b := range binds {
					if b.Path == "." || hostpath.Within(rel, b.Path) && (rel != b.Path || isDir || !b.FolderOnly) {
						writable = b.Writable
					}
				}
				if onlyMounts && (want < LevelRead || writable != (want == LevelWrite)) {
					t.Fatalf("%s is %s, which the binds %v do not give", rel, want, binds)
				}
			}
		}
	})
}

// BenchmarkWalk judges 100,000 names in 5,000 folders by 20 rules.
func BenchmarkWalk(b *testing.B) {
	p := must(Preset("agent-safe"))
	for _, glob := range strings.Fields("*.p12 *.pfx id_rsa* .npmrc .netrc *.tfstate /deploy/prod/** **/config/*.secret *.sqlite *_token.* .aws/") {
		p = must(p.With(Setting{Key: KeyHide, Value: glob}))
	}
	root := must(p.FileRules("/ws")).Root()
	var names []string
	for i := range 1000 {
		names = append(names, fmt.Sprintf("%c%d_file.%s", 'a'+i%26, i, []string{"go", "py", "json", "c", "md", "ts"}[i%6]))
	}
	for b.Loop() {
		for i := range 5000 {
			d := root.Enter(names[i%1000])
			for j := range 19 {
				d.File(names[(i+j*50)%1000])
			}
		}
	}
}
