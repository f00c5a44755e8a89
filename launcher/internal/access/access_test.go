package access

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/policy"
)

// newJudge returns a judge without a tree of its own, on a made-up host in the folder top.
// TOP in a setting stands for that folder.
func newJudge(t *testing.T, settings ...string) (j *Judge, top string) {
	t.Helper()
	top, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range strings.Fields("ws/a ws/secret ws/docs/a data/a shown/a home/.ssh/key home/.bashrc home/notes backup/.aws/config") {
		if err := errors.Join(os.MkdirAll(filepath.Dir(top+"/"+file), 0o700), os.WriteFile(top+"/"+file, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	err = errors.Join(
		os.Symlink("../data/a", top+"/ws/out"), os.Symlink("../home/.ssh/key", top+"/data/key"), os.Symlink("loop", top+"/ws/loop"),
		unix.Mkfifo(top+"/data/fifo", 0o600), os.WriteFile(top+"/ws/script", []byte("#!"+top+"/data/a\n"), 0o700))
	if err != nil {
		t.Fatal(err)
	}
	p := policy.Default()
	for _, setting := range append(settings, "sandbox.read_only=TOP/shown") {
		key, value, _ := strings.Cut(strings.ReplaceAll(setting, "TOP", top), "=")
		if p, err = p.With(policy.Setting{Key: key, Value: value}); err != nil {
			t.Fatal(err)
		}
	}
	at, err := site.Locate(p, site.Caller{Dir: top + "/ws", Environ: []string{"HOME=" + top + "/home"}})
	if err != nil {
		t.Fatal(err)
	}
	l, err := plan.New(at)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	l.Remove("/tmp")
	l.Remove(l.Home)
	return New(l, nil), top
}

func TestEachDenialHasItsCauseAndItsFlag(t *testing.T) {
	j, top := newJudge(t, "files=none:secret", "files=read:/docs/")
	t.Chdir(top) // a socket's path must be short
	for _, name := range []string{"data/db.sock", "data/docker.sock"} {
		listener, err := net.Listen("unix", name)
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
	}
	for _, c := range []struct {
		op    Op
		path  string
		cause Cause
		flags string
	}{
		{Read, "ws/a", "", ""},
		{Create, "ws/new", "", ""},
		{Read, "ws/loop", "", ""},
		{Read, "data/missing", "", ""},
		{Create, "missing/new", "", ""},
		{Read, "shown/a", "", ""},
		{MakeFolder, "shown", "", ""},
		{Remove, "shown/missing", "", ""},
		{Read, "data/a", NotShown, "--ro TOP/data/a"},
		{Read, "data/fifo", NotShown, "--ro TOP/data/fifo"},
		{Read, "ws/out", NotShown, "--ro TOP/data/a"},
		{Read, "ws/../data/a", NotShown, "--ro TOP/data/a"},
		{Execute, "ws/script", NotShown, "--ro TOP/data/a"},
		{Create, "data/a", NotShown, "--rw TOP/data/a"},
		{Create, "data/new", NotShown, "--rw TOP/data"},
		{Create, "home/new", NotShown, ""},
		{MakeFolder, "home/new", NotShown, "--rw TOP/home/new"},
		{List, "backup", NotShown, ""},
		{List, ".", NotShown, ""},
		{Write, "shown/a", ReadOnly, "--rw TOP/shown/a"},
		{Remove, "shown/a", ReadOnly, "--rw TOP/shown"},
		{Read, "home/.ssh/key", Keys, ""},
		{Read, "data/key", Keys, ""},
		{Read, "backup/.aws/config", Keys, ""},
		{Connect, "data/db.sock", Socket, "--ro TOP/data/db.sock"},
		{Connect, "data/docker.sock", Socket, ""},
		{Read, "ws/secret", FileRule, "--file read:/secret"},
		{Write, "ws/docs/a", FileRule, "--file write:/docs/a"},
	} {
		d, denied := j.Judge(Request{Op: c.op, Path: top + "/" + c.path})
		if denied != (c.cause != "") || denied && (d.Cause != c.cause || d.Flags != strings.ReplaceAll(c.flags, "TOP", top) || d.Harmless) {
			t.Errorf("%s %s: denied is %v, with %+v; want %q and %q", c.op, c.path, denied, d, c.cause, c.flags)
		}
		if want := c.flags != "" && (c.cause == NotShown || c.cause == ReadOnly); denied && d.Askable() != want {
			t.Errorf("%s %s: askable is %v", c.op, c.path, !want)
		}
	}
}

func TestAShellsOwnFileIsHarmlessToRead(t *testing.T) {
	j, top := newJudge(t)
	for op, want := range map[Op]bool{Read: true, Write: false} {
		if d, denied := j.Judge(Request{Op: op, Path: top + "/home/.bashrc"}); !denied || d.Harmless != want {
			t.Errorf("%s: denied is %v, with %+v", op, denied, d)
		}
	}
}

func TestWhatIsGrantedMeanwhileIsNoLongerDenied(t *testing.T) {
	j, top := newJudge(t)
	j.Granted(top+"/data", false)
	if d, denied := j.Judge(Request{Op: Read, Path: top + "/data/a"}); denied {
		t.Errorf("the read is denied: %+v", d)
	}
	if d, _ := j.Judge(Request{Op: Write, Path: top + "/data/a"}); d.Cause != ReadOnly {
		t.Errorf("the write gives %+v", d)
	}
}

func TestRing3IsNeverAskable(t *testing.T) {
	j, top := newJudge(t, "trust=0.1")
	for path, want := range map[string]string{"/ws/a": "--trust 0.6", "/data/a": "--trust 0.6 --rw " + top + "/data/a"} {
		if d, _ := j.Judge(Request{Op: Write, Path: top + path}); d.Flags != want || d.Askable() {
			t.Errorf("%s gives %+v", path, d)
		}
	}
}

func TestAnAvoidedMountIsNotLookedInto(t *testing.T) {
	j, top := newJudge(t)
	j.host.avoided = map[string]bool{top + "/data": true}
	if _, _, err := j.host.look(top + "/data/a"); !errors.Is(err, errNotLookedUp) {
		t.Errorf("got %v", err)
	}
	j.host.avoided[top+"/data/a"] = false // as once the automounter has mounted it
	if kind, _, err := j.host.look(top + "/data/a"); kind != unix.S_IFREG {
		t.Errorf("got %v", err)
	}
}

func FuzzSocketPath(f *testing.F) {
	f.Add([]byte("\x01\x00/run/a\x00rest"))
	f.Add([]byte("\x01\x00\x00name\x00"))
	f.Fuzz(func(t *testing.T, address []byte) {
		if path, abstract := socketPath(address); strings.ContainsRune(path, 0) || abstract && path[0] != '@' {
			t.Errorf("got %q", path)
		}
	})
}
