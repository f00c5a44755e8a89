package vfork_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/vfork"
)

func run(t *testing.T, s *vfork.Script) (int, error) {
	t.Helper()
	pid := new(int32)
	err := s.Run(0, pid)
	var status unix.WaitStatus
	if _, err := unix.Wait4(int(*pid), &status, 0, nil); err != nil {
		t.Fatal(err)
	}
	return status.ExitStatus(), err
}

func TestExec(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	s := new(vfork.Script)
	s.Descriptors(0, int(w.Fd()), 2)
	s.ResetSignals(0)
	s.Add("exec", unix.SYS_EXECVE, s.String("/bin/sh"), s.Strings([]string{"sh", "-c", "echo $A; exit 3"}), s.Strings([]string{"A=b"}))
	code, err := run(t, s)
	w.Close()
	out, _ := io.ReadAll(r)
	if code != 3 || err != nil || string(out) != "b\n" {
		t.Errorf("got exit %d, error %v, output %q", code, err, out)
	}
}

func TestStopsAtTheFirstFailureThatIsNotTolerated(t *testing.T) {
	dir := t.TempDir()
	s := new(vfork.Script)
	mkdir := func(step, name string) *vfork.Call {
		return s.Add(step, unix.SYS_MKDIRAT, vfork.CWD, s.String(filepath.Join(dir, name)), 0o700)
	}
	mkdir("first", "a")
	mkdir("again", "a").Tolerate(unix.EEXIST)
	mkdir("optional", "no/b").Optional()
	mkdir("other errno", "no/c").Tolerate(unix.EEXIST)
	mkdir("never", "d")
	_, err := run(t, s)
	var failed *vfork.Error
	if !errors.As(err, &failed) || failed.Step != "other errno" || !errors.Is(err, unix.ENOENT) {
		t.Errorf("got %v", err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 || entries[0].Name() != "a" {
		t.Errorf("the child made %v, want only a", entries)
	}
}
