package nsinit_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit"
)

// build returns the error of building a sandbox with these mounts.
func build(t *testing.T, mounts ...nsinit.Mount) error {
	t.Helper()
	pid1, err := nsinit.Start(func() (*os.File, error) { return nil, errors.ErrUnsupported })
	if err != nil {
		t.Fatal(err)
	}
	defer pid1.Close()
	err = pid1.Setup(&nsinit.Spec{Hostname: "test", Mounts: append(mounts,
		nsinit.Mount{Kind: nsinit.Proc, Target: "/proc"},
		nsinit.Mount{Kind: nsinit.Device, Source: "/dev/null", Target: "/dev/null"})})
	if err != nil {
		t.Fatal(err)
	}
	return pid1.Ready()
}

func TestASwappedSourceIsRefused(t *testing.T) {
	base, err := filepath.EvalSymlinks(t.TempDir())
	var st unix.Stat_t
	if err := errors.Join(err, os.MkdirAll(base+"/a/ws", 0o700), os.MkdirAll(base+"/other/ws", 0o700), unix.Stat(base+"/a/ws", &st)); err != nil {
		t.Fatal(err)
	}
	workspace := nsinit.Mount{Kind: nsinit.Bind, Source: base + "/a/ws", Target: "/ws", Dev: st.Dev, Ino: st.Ino}
	if err := build(t, workspace); err != nil {
		t.Fatalf("before the swap: %v", err)
	}
	if err := errors.Join(os.Rename(base+"/a", base+"/old"), os.Symlink("other", base+"/a")); err != nil {
		t.Fatal(err)
	}
	if err := build(t, workspace); !errors.Is(err, unix.ELOOP) {
		t.Errorf("with a symlink on the way: %v", err)
	}
	if err := errors.Join(os.Remove(base+"/a"), os.Rename(base+"/other", base+"/a")); err != nil {
		t.Fatal(err)
	}
	if err := build(t, workspace); err == nil || !strings.Contains(err.Error(), "was replaced") {
		t.Errorf("with another folder: %v", err)
	}
}

func TestNoPlaceholderIsMadeInAHostFolder(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	host := nsinit.Mount{Kind: nsinit.Bind, Source: dir, Target: "/ws", Writable: true}
	for _, inner := range []nsinit.Mount{
		{Kind: nsinit.Scratch, Target: "/ws/a/b"},
		{Kind: nsinit.File, Target: "/ws/file"},
		{Kind: nsinit.Bind, Source: "/usr", Target: "/ws/usr", System: true, Mode: unix.S_IFDIR},
	} {
		err := build(t, host, inner)
		if entries, _ := os.ReadDir(dir); !errors.Is(err, unix.ENOENT) || len(entries) > 0 {
			t.Errorf("%s: error %v, left %v", inner.Target, err, entries)
		}
	}
	host.Private = true
	err = build(t, host, nsinit.Mount{Kind: nsinit.File, Target: "/ws/file"})
	if _, statErr := os.Stat(dir + "/file"); err != nil || statErr != nil {
		t.Errorf("in a private folder: %v, %v", err, statErr)
	}
}
