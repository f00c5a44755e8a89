package launcher_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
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

func TestAChildPolicyReachesNoHooksOfTheRepositoryAroundItsMount(t *testing.T) {
	repo := t.TempDir()
	const setUp = `git init -q && git config core.hooksPath tools/hooks && mkdir -p tools/hooks && touch tools/hooks/pre-commit`
	if out, err := exec.Command("sh", "-c", `cd "$0" && `+setUp, repo).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	parent, err := policy.Default().With(policy.Setting{Key: "sandbox.read_write", Value: repo})
	if err != nil {
		t.Fatal(err)
	}
	startWith := func(path string) (*launcher.Sandbox, error) {
		child, err := parent.Narrow(fmt.Appendf(nil, "sandbox.read_write = [%q]", repo+path))
		if err != nil {
			t.Fatal(err)
		}
		return launcher.Start(t.Context(), child, launcher.WithDir(t.TempDir()))
	}
	for _, path := range []string{"/.git/hooks", "/.git/config", "/tools/hooks/pre-commit"} {
		s, err := startWith(path)
		if err == nil {
			s.Close()
		}
		if err == nil || !strings.Contains(err.Error(), "git on the host runs or obeys it") {
			t.Errorf("%s: %v", path, err)
		}
	}

	s, err := startWith("/tools")
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	out := sh(t, s, "cd "+repo+" && touch tools/made && ls -A . tools; touch tools/hooks/update")
	if !strings.HasPrefix(out, ".:\ntools\n\ntools:\nhooks\nmade\n") || !strings.Contains(out, "Read-only file system") {
		t.Errorf("got %s", out)
	}
}

func TestAChildPolicyReadsNoLoginOfTheRepositoryAroundItsMount(t *testing.T) {
	repo := t.TempDir()
	if out, err := exec.Command("sh", "-c", `cd "$0" && git init -q && git remote add o https://ada:made-up-token@example.com/x`, repo).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	config := repo + "/.git/config"
	for granted, want := range map[string]string{config: "made-up-token", repo: "https://example.com/x"} {
		p, err := policy.Default().With(policy.Setting{Key: "sandbox.read_only", Value: granted})
		if err == nil {
			p, err = p.Narrow(fmt.Appendf(nil, "sandbox.read_only = [%q]", config))
		}
		if err != nil {
			t.Fatal(err)
		}
		out, err := launcher.Capture(t.Context(), p, launcher.Command{Args: []string{"cat", config}}, launcher.WithDir(t.TempDir()))
		if err != nil || !strings.Contains(out.Stdout, want) {
			t.Errorf("beneath %s: got %q, %v", granted, out.Stdout, err)
		}
	}
}
