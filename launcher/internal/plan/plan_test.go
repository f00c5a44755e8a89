package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/nsinit"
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

func TestWhatIsRefused(t *testing.T) {
	top := newHost(t, "ws", "private")
	if err := os.Symlink("../private", top+"/ws/link"); err != nil {
		t.Fatal(err)
	}
	for setting, cause := range map[string]string{
		"sandbox.read_only=/":                   "the whole host",
		"sandbox.read_only=/proc/sys":           "a /proc of its own",
		"sandbox.read_write=/sys/kernel":        "kernel settings",
		"sandbox.read_only=/dev/null":           "--device",
		"sandbox.devices=" + top + "/private":   "neither a device",
		"sandbox.read_only=" + top + "/ws/link": "a sandboxed command could have made",
	} {
		if _, err := layOut(t, top, "ws", setting); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", setting, err, cause)
		}
	}
}

func TestTheSpecMountsParentsFirstAndPinsTheWayToAProtectedFile(t *testing.T) {
	top := newHost(t, "ws/a/b/hooks")
	l, err := layOut(t, top, "ws")
	if err == nil {
		err = l.Protect(top + "/ws/a/b/hooks")
	}
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, m := range l.Spec().Mounts {
		if rel, ok := strings.CutPrefix(m.Target, top+"/"); ok && rel != "home" {
			got = append(got, fmt.Sprint(rel, " ", m.Kind == nsinit.Pin, " ", m.Writable))
		}
	}
	if want := []string{"ws false true", "ws/a true true", "ws/a/b true true", "ws/a/b/hooks true false"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAKeptHome(t *testing.T) {
	top := newHost(t, "ws", "kept")
	for _, c := range []struct {
		trust, given string
		want         any
	}{{"0.7", "", nsinit.Scratch}, {"0.7", top + "/kept", nsinit.Bind}, {"0.1", top + "/kept", nsinit.Overlay}} {
		l, err := layOut(t, top, "ws", "trust="+c.trust)
		if err == nil {
			err = l.AddHome(c.given)
		}
		if err != nil {
			t.Fatal(err)
		}
		if m := l.MountAt(top + "/home"); m.Kind != c.want || m.Upper != "" || l.PrivateHome != (c.given == "") {
			t.Errorf("%+v: got %+v", c, m)
		}
	}
}

func TestTheLogStaysOutOfSight(t *testing.T) {
	top := newHost(t, "ws", "data", "logs")
	for dir, cause := range map[string]string{"ws": "could rewrite it", "data": "would be visible", "logs": "<nil>"} {
		l, err := layOut(t, top, "ws", "sandbox.read_only="+top+"/data", "audit.path="+top+"/"+dir+"/log")
		if err != nil {
			t.Fatal(err)
		}
		if err := l.GuardOwnFiles(nil); !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("in %s: got %v, want %q", dir, err, cause)
		}
	}
}
