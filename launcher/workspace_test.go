package launcher_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/launcher"
)

func writeInside(t *testing.T, s *launcher.Sandbox) {
	t.Helper()
	f, err := s.OpenFile("note", os.O_WRONLY|os.O_CREATE, 0o644)
	if err == nil {
		_, err = io.WriteString(f, "hello\n")
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestLiveDeltaIsShownThenCommitted(t *testing.T) {
	s := start(t, "sandbox.writes", "keep")
	writeInside(t, s)
	var patch strings.Builder
	if err := s.Diff(&patch); err != nil || !strings.HasSuffix(patch.String(), "+++ b/note\n@@ -0,0 +1,1 @@\n+hello\n") {
		t.Errorf("Diff: %v, %q", err, patch.String())
	}
	if lines, err := s.Changes(); err != nil || !slices.Equal(lines, []string{"A note"}) {
		t.Errorf("Changes: %v, %q", err, lines)
	}
	if _, err := os.Stat(s.Root() + "/note"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("before the commit: %v", err)
	}
	if err := s.Commit(false); err != nil || s.Summary().Delta != "" {
		t.Fatalf("Commit: %v, %+v", err, s.Summary())
	}
	if text, err := os.ReadFile(s.Root() + "/note"); string(text) != "hello\n" {
		t.Errorf("after the commit: %q, %v", text, err)
	}
	if err := s.Diff(io.Discard); !errors.Is(err, launcher.ErrClosed) {
		t.Errorf("Diff after the commit: %v", err)
	}
}

func TestDiscardOverridesApply(t *testing.T) {
	s := start(t, "sandbox.writes", "apply")
	writeInside(t, s)
	if err := s.Discard(); err != nil || s.Summary().Delta != "" {
		t.Fatalf("Discard: %v, %+v", err, s.Summary())
	}
	if _, err := os.Stat(s.Root() + "/note"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after the discard: %v", err)
	}
}

func TestDirectWritesHaveNoDelta(t *testing.T) {
	settings := []string{"sandbox.writes", "direct"}
	if device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0); err == nil {
		device.Close()
		settings = append(settings, "hide", ".env") // so this process serves its own requests
	}
	s := start(t, settings...)
	for _, err := range []error{s.Diff(io.Discard), s.Commit(false), s.Discard()} {
		if !errors.Is(err, launcher.ErrNoDelta) {
			t.Errorf("got %v, want ErrNoDelta", err)
		}
	}
	writeInside(t, s)
	if text, err := os.ReadFile(s.Root() + "/note"); string(text) != "hello\n" {
		t.Errorf("on the host: %q, %v", text, err)
	}
}
