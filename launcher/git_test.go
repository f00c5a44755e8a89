package launcher_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

func startInRepository(t *testing.T, opts ...launcher.Option) *launcher.Sandbox {
	t.Helper()
	root := t.TempDir()
	if out, err := exec.Command("git", "init", "-q", root).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	s, err := launcher.Start(t.Context(), nil, append(opts, launcher.WithDir(root))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func TestGitIsCheckedAfterEachCommand(t *testing.T) {
	s := startInRepository(t)
	planted := s.Root() + "/.git/commondir"
	for range 2 {
		r, err := s.Run(t.Context(), launcher.Command{Args: []string{"touch", planted}})
		if _, statErr := os.Lstat(planted); err != nil || statErr == nil || len(r.Violations) != 1 || r.Violations[0].Kind != report.KindProtectedFile {
			t.Fatalf("got %+v, %v, and the file: %v", r.Violations, err, statErr)
		}
	}

	// What is written between commands is found on closing.
	f, err := s.OpenFile(planted, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		t.Fatal(err)
	}
	f.Close()
	if err := s.Close(); err != nil || len(s.Summary().Violations) != 1 {
		t.Errorf("got %+v, %v", s.Summary(), err)
	}
}

func TestWithoutGitProtection(t *testing.T) {
	r, err := startInRepository(t, launcher.WithoutGitProtection()).Run(t.Context(), launcher.Command{Args: []string{"git", "config", "alias.x", "status"}})
	if err != nil || r.ExitCode != 0 || len(r.Violations) != 0 {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestSettingsAreCarriedAfterEachCommand(t *testing.T) {
	s := startInRepository(t)
	for _, name := range []string{"Kim", "Lee"} {
		r, err := s.Run(t.Context(), launcher.Command{Args: []string{"git", "config", "user.name", name}})
		got, _ := exec.Command("git", "-C", s.Root(), "config", "user.name").Output()
		if err != nil || r.ExitCode != 0 || len(r.Violations) != 0 || string(got) != name+"\n" {
			t.Fatalf("got %+v, %v, and the host has %q", r, err, got)
		}
	}
}
