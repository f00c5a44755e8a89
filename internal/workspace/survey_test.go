package workspace_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
)

func describe(prefix string, n *workspace.Node) (lines []string) {
	for _, child := range n.Children {
		line := prefix + child.Name + ":" + child.Level.String()
		if child.Writable && child.Level != policy.LevelNone {
			line += "+w"
		}
		if child.Missing {
			line += "+new"
		}
		lines = append(append(lines, line), describe(prefix+child.Name+"/", child)...)
	}
	slices.Sort(lines)
	return lines
}

func TestSurveyFindsTheFewestNodes(t *testing.T) {
	root := t.TempDir()
	build := exec.Command("sh", "-ec", "mkdir -p src/sub docs secrets; touch .env src/a.c src/sub/b.c docs/x.md secrets/key secrets/public; ln secrets/key docs/twin")
	if build.Dir = root; build.Run() != nil {
		t.Fatal("cannot build the tree")
	}
	dir, err := beneath.Open(root)
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	for rules, want := range map[string]string{
		"none:.env":          ".env:none",
		"none:/secrets/":     "docs/twin:none docs:write+w secrets:none",
		"view:key":           "docs/twin:view docs:write+w secrets/key:view secrets:write+w",
		"read:/src/**":       "src:read",
		"read:*.c":           "src/a.c:read src/sub/b.c:read src/sub:write+w src:write+w",
		"none:**/* read:b.c": ".env:none docs:none secrets:none src/a.c:none src:view",
		"read:**/* write:/src/sub/ write:/o/u/**": "o/u:write+w+new o:read+new src/sub:write+w src:read",
		"read:**/* write:/docs/*.md":              ".env:read docs/twin:read docs:read+w secrets:read src:read",
	} {
		p := policy.Default()
		for rule := range strings.FieldsSeq(rules) {
			if p, err = p.With(policy.Setting{Key: "files", Value: rule}); err != nil {
				t.Fatal(err)
			}
		}
		guard, err := workspace.NewGuard(p, root)
		if err != nil {
			t.Fatal(err)
		}
		survey, err := guard.Survey(dir, false)
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(describe("", survey.Top), " "); got != want {
			t.Errorf("%s:\n got %s\nwant %s", rules, got, want)
		}
	}
}

// A later commit has only the terms, and must judge as the run did.
func TestTermsKeepEveryVerdict(t *testing.T) {
	for _, name := range policy.Presets() {
		p, err := policy.Preset(name)
		if err == nil {
			p, err = p.With(policy.Setting{Key: policy.KeyHide, Value: "/alias/private"}, policy.Setting{Key: "files", Value: `view:a\[1]"'`})
		}
		if err != nil {
			t.Fatal(err)
		}
		guard, err := workspace.NewGuard(p, "/project", "/alias")
		if err != nil {
			t.Fatal(err)
		}
		guard.Cap("locked", policy.LevelRead)
		guard.Cap("locked/open", policy.LevelWrite)
		again, err := guard.Terms().Guard()
		if err != nil {
			t.Fatal(err)
		}
		for _, rel := range []string{".", "private", `a[1]"'`, ".env", ".env.example", "vendor/a.pem", "b/a.pem", "output/x", "locked/a", "locked/open/a"} {
			if got, want := again.Level(rel, false), guard.Level(rel, false); got != want {
				t.Errorf("%s: %s is %s, and was %s", name, rel, got, want)
			}
		}
		if again.Level("private", false) != policy.LevelNone || again.Ceiling("locked/a") != policy.LevelRead || again.Ceiling("locked/open/a") != policy.LevelWrite {
			t.Errorf("%s: an alias or a ceiling was lost", name)
		}
	}
}

// Stored baselines hold these numbers.
func TestKeysNeverChange(t *testing.T) {
	key := workspace.RootKey.Child("src").Child("a.c")
	if got := fmt.Sprintf("%x %x %x", key, key.WithInode(7), key.WithMode(0o755)); got != "35318b51a13f7e0b b4cacaaa5e6eeaef a26fb0dd739a077e" {
		t.Errorf("got %s", got)
	}
}

func TestCaseIsNotTakenForIgnored(t *testing.T) {
	root := t.TempDir()
	for _, name := range []string{"1", "README", "readme", "src"} {
		if err := os.Mkdir(root+"/"+name, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	dir, err := beneath.Open(root)
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	if workspace.IgnoresCase(dir) {
		t.Error("two names that differ in case were taken for one")
	}
}
