package site

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/policy"
)

// newHost makes the folders beneath a temporary one, and returns that.
func newHost(t *testing.T, folders ...string) string {
	top, err := filepath.EvalSymlinks(t.TempDir())
	for _, folder := range append(folders, "home") {
		if err == nil {
			err = os.MkdirAll(top+"/"+folder, 0o700)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return top
}

// locate finds the site for a caller in top/dir. Settings are KEY=VALUE.
func locate(t *testing.T, top, dir string, settings ...string) (Site, error) {
	p := policy.Default()
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		var err error
		if p, err = p.With(policy.Setting{Key: key, Value: value}); err != nil {
			t.Fatal(err)
		}
	}
	return Locate(p, Caller{Dir: top + "/" + dir, Environ: []string{"HOME=" + top + "/home"}})
}

func TestTheDefaultWorkspace(t *testing.T) {
	top := newHost(t, "repo/.git", "repo/src/deep", "repo/lib/.git", "plain")
	for dir, want := range map[string]string{"repo/src/deep": "/repo", "repo/lib": "/repo/lib", "plain": "/plain", "home": ""} {
		if l, err := locate(t, top, dir); err != nil {
			t.Errorf("in %s: %v", dir, err)
		} else if got := strings.TrimPrefix(l.Root, top); got != want {
			t.Errorf("in %s the workspace is %q, want %q", dir, got, want)
		}
	}
}

func TestARepositoryAroundTheHomeIsTrusted(t *testing.T) {
	top := newHost(t, ".git", "home/outer/.git", "home/outer/inner/.git")
	l, err := locate(t, top, "home/outer/inner")
	if want := []string{top + "/home/outer/inner", top + "/home/outer"}; err != nil || !slices.Equal(l.Untrusted(), want) {
		t.Errorf("got %v, %v", l.Untrusted(), err)
	}
}

func TestRulesThatMayBeForAnEnclosingRepository(t *testing.T) {
	top := newHost(t, "repo/.git", "repo/lib/sub/.git")
	for pattern, refused := range map[string]bool{
		"/lib/sub/key": true, "lib/**/*.key": true, "**/sub/secrets/**": true, "/l*/sub/key": true,
		"/lib/**": true, "sub/": true, top + "/repo/lib/": true, "**/*": false, "*/key": false, "lib/key": false,
		"*.key": false, "/secrets/**": false, "**/secrets/": false, "/src/gen/**": false, top + "/repo/lib/sub/key": false,
	} {
		if _, err := locate(t, top, "repo/lib/sub", "hide="+pattern); (err != nil) != refused {
			t.Errorf("%s: %v", pattern, err)
		}
		if _, err := locate(t, top, "repo/lib/sub", "hide="+pattern, "sandbox.root="+top+"/repo"); err != nil {
			t.Errorf("%s with a named workspace: %v", pattern, err)
		}
	}
}

func TestAPlantedSymlinkCannotChooseTheWorkspace(t *testing.T) {
	top := newHost(t, "ws/sub", "private")
	for link, target := range map[string]string{"ws/out": "../private", "ws/in": "sub", "mine": "private"} {
		if err := os.Symlink(target, top+"/"+link); err != nil {
			t.Fatal(err)
		}
	}
	for link, want := range map[string]string{"ws/out": "", "ws/in": top + "/ws/sub", "mine": top + "/private"} {
		s, err := locate(t, top, "ws", "sandbox.root="+top+"/"+link)
		if s.Root != want || (err != nil) != (want == "") {
			t.Errorf("%s: the workspace is %q, %v", link, s.Root, err)
		}
	}
}

func TestEverySpellingOfTheWorkspaceIsKnown(t *testing.T) {
	top := newHost(t, "real/.git", "real/src")
	if err := os.Symlink("real", top+"/link"); err != nil {
		t.Fatal(err)
	}
	for _, typed := range []string{"/link", "/link/src"} {
		s, err := Here(policy.Default(), top+typed)
		if err != nil || s.Root != top+"/real" || !slices.Equal(s.Policy.RootAliases(), []string{top + "/link"}) {
			t.Errorf("from %s: %s, also known as %v, %v", typed, s.Root, s.Policy.RootAliases(), err)
		}
	}
}
