package plan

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

// layOut plans for a caller in top/dir. Settings are KEY=VALUE.
func layOut(t *testing.T, top, dir string, settings ...string) (*Plan, error) {
	p := policy.Default()
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		var err error
		if p, err = p.With(policy.Setting{Key: key, Value: value}); err != nil {
			t.Fatal(err)
		}
	}
	l, err := New(p, Host{Dir: top + "/" + dir, Environ: []string{"HOME=" + top + "/home"}, UID: 1000, GID: 1000})
	if err == nil {
		t.Cleanup(l.Close)
	}
	return l, err
}

func TestTheDefaultWorkspace(t *testing.T) {
	top := newHost(t, "repo/.git", "repo/src/deep", "repo/lib/.git", "plain")
	for dir, want := range map[string]string{"repo/src/deep": "/repo", "repo/lib": "/repo/lib", "plain": "/plain", "home": ""} {
		if l, err := layOut(t, top, dir); err != nil {
			t.Errorf("in %s: %v", dir, err)
		} else if got := strings.TrimPrefix(l.Root, top); got != want {
			t.Errorf("in %s the workspace is %q, want %q", dir, got, want)
		}
	}
}

func TestARepositoryAroundTheHomeIsNotHostile(t *testing.T) {
	top := newHost(t, ".git", "home/outer/.git", "home/outer/inner/.git")
	l, err := layOut(t, top, "home/outer/inner")
	if want := []string{top + "/home/outer/inner", top + "/home/outer"}; err != nil || !slices.Equal(l.Hostile(), want) {
		t.Errorf("got %v, %v", l.Hostile(), err)
	}
}

func TestWhatCommandsSeeAndWrite(t *testing.T) {
	top := newHost(t, "ws/conf", "data", "out", "other")
	l, err := layOut(t, top, "ws", "sandbox.read_only="+top+"/data", "sandbox.read_write="+top+"/out")
	if err == nil {
		err = l.Protect(top + "/ws/conf")
	}
	if err != nil {
		t.Fatal(err)
	}
	type access struct{ visible, writable bool }
	for path, want := range map[string]access{
		top + "/ws/a": {true, true}, top + "/ws/conf/a": {true, false}, top + "/data/a": {true, false}, top + "/out/a": {true, true},
		top + "/other/a": {}, top + "/home/.ssh": {}, "/usr/bin/env": {true, false}, "/etc/shadow": {}, "/etc/passwd": {},
	} {
		if got := (access{l.Visible(path), l.Writable(path)}); got != want {
			t.Errorf("%s: %+v, want %+v", path, got, want)
		}
	}
}

func TestRulesThatMayBeForAnEnclosingRepository(t *testing.T) {
	top := newHost(t, "repo/.git", "repo/lib/sub/.git")
	for pattern, refused := range map[string]bool{
		"/lib/sub/key": true, "lib/**/*.key": true, "**/sub/secrets/**": true, "/l*/sub/key": true,
		"/lib/**": true, "sub/": true, top + "/repo/lib/": true, "**/*": false, "*/key": false, "lib/key": false,
		"*.key": false, "/secrets/**": false, "**/secrets/": false, "/src/gen/**": false, top + "/repo/lib/sub/key": false,
	} {
		if _, err := layOut(t, top, "repo/lib/sub", "hide="+pattern); (err != nil) != refused {
			t.Errorf("%s: %v", pattern, err)
		}
		if _, err := layOut(t, top, "repo/lib/sub", "hide="+pattern, "sandbox.root="+top+"/repo"); err != nil {
			t.Errorf("%s with a named workspace: %v", pattern, err)
		}
	}
}
