package plan

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/isolate/isolate/internal/site"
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
	at, err := site.Locate(p, site.Caller{Dir: top + "/" + dir, Environ: []string{"HOME=" + top + "/home"}, UID: 1000, GID: 1000})
	if err != nil {
		return nil, err
	}
	l, err := New(at)
	if err == nil {
		t.Cleanup(l.Close)
	}
	return l, err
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
