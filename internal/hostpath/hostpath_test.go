package hostpath_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

func TestResolve(t *testing.T) {
	base, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	err = errors.Join(
		os.MkdirAll(base+"/ws/src", 0o700), os.MkdirAll(base+"/out/deep", 0o700),
		os.Symlink("src", base+"/ws/in"), os.Symlink(base+"/out/deep", base+"/ws/away"),
		os.Symlink("ws/away", base+"/chain"), os.Symlink("../gone", base+"/ws/dangling"), os.Symlink("loop", base+"/loop"))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		path, want, missing string
		escapes             bool
	}{
		{"/ws/./src/", "/ws/src", "", false},
		{"/ws/in/new/file", "/ws/src/new/file", "/ws/src/new", false},
		{"/ws/away", "/out/deep", "", true},
		{"/ws/away/..", "/out", "", true},
		{"/chain", "/out/deep", "", true},
		{"/ws/dangling", "/gone", "/gone", true},
	} {
		got, err := hostpath.Resolve(base + c.path)
		if c.missing != "" {
			c.missing = base + c.missing
		}
		_, escapes := got.Escape(base + "/ws")
		if err != nil || got.Path != base+c.want || got.Missing != c.missing || escapes != c.escapes {
			t.Errorf("%s: got %+v, escapes %v, error %v", c.path, got, escapes, err)
		}
	}
	if _, err := hostpath.Resolve(base + "/loop"); !errors.Is(err, unix.ELOOP) {
		t.Errorf("a loop gave %v", err)
	}
	if _, err := hostpath.Open(base+"/ws/in", unix.O_PATH); !errors.Is(err, unix.ELOOP) {
		t.Errorf("opening a symlink gave %v", err)
	}
}

func TestWithin(t *testing.T) {
	for _, c := range []struct {
		path, dir string
		want      bool
	}{{"/a", "/a", true}, {"/a/b", "/a", true}, {"/ab", "/a", false}, {"/a", "/", true}, {"/a", "", false}, {"/", "/a", false}} {
		if got := hostpath.Within(c.path, c.dir); got != c.want {
			t.Errorf("Within(%q, %q) = %v", c.path, c.dir, got)
		}
	}
}

func TestSameFile(t *testing.T) {
	t.Chdir(t.TempDir())
	err := errors.Join(os.WriteFile("a", nil, 0o600), os.WriteFile("b", nil, 0o600), os.Link("a", "hard"), os.Symlink("a", "soft"))
	if err != nil {
		t.Fatal(err)
	}
	for pair, want := range map[[2]string]bool{
		{"a", "a"}: true, {"a", "hard"}: true, {"soft", "a"}: true,
		{"a", "b"}: false, {"a", "missing"}: false, {"missing", "missing"}: false,
	} {
		if got := hostpath.SameFile(pair[0], pair[1]); got != want {
			t.Errorf("SameFile(%q) = %v, want %v", pair, got, want)
		}
	}
}

func TestBashIsFoundWithoutPATH(t *testing.T) {
	t.Setenv("PATH", "")
	bash, ok := hostpath.Bash()
	if !ok {
		t.Fatal("bash was not found")
	}
	if err := exec.CommandContext(t.Context(), bash, "-c", `test -n "$BASH_VERSION"`).Run(); err != nil {
		t.Errorf("%s is not bash: %v", bash, err)
	}
}
