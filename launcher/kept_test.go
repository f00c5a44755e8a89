package launcher_test

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/launcher"
)

func TestACommitThatLeavesSomethingIsAnError(t *testing.T) {
	s := start(t, "hide", ".env")
	sh(t, s, "touch .env fine")
	if err := s.Commit(false); !errors.Is(err, launcher.ErrUnmerged) || errors.Is(err, launcher.ErrConflict) {
		t.Errorf("a refusal gave %v", err)
	}
}

func TestADeltaThatAConflictKeptCanBeTriedAndMerged(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	s := start(t, "sandbox.writes", "keep")
	sh(t, s, "echo inside | tee both own")
	must(os.WriteFile(s.Root()+"/both", []byte("host\n"), 0o644))
	if err := s.Commit(false); !errors.Is(err, launcher.ErrConflict) || !errors.Is(err, launcher.ErrUnmerged) {
		t.Fatalf("a conflict gave %v", err)
	}
	d, err := launcher.FindDelta(s.Summary().Delta[:8])
	must(err)
	list, err := launcher.Deltas()
	must(err)
	if d.Root != s.Root() || !slices.ContainsFunc(list, func(listed *launcher.Delta) bool { return listed.ID == d.ID }) {
		t.Errorf("got %+v in %v", d, list)
	}
	var patch strings.Builder
	must(d.Diff(&patch, "both"))
	if !strings.Contains(patch.String(), "-host\n+inside") || strings.Contains(patch.String(), "own") {
		t.Errorf("the patch is %q", &patch)
	}
	out, err := launcher.Capture(t.Context(), nil, launcher.Command{Script: "cat own"}, launcher.WithDir(d.Root), launcher.WithDelta(d.ID))
	if must(err); out.Stdout != "inside\n" {
		t.Errorf("on top of it, got %+v", out)
	}

	if summary, err := d.Commit(false, "own"); err != nil || summary.Delta != d.ID || summary.Unmerged {
		t.Errorf("one path gave %+v and %v", summary, err)
	}
	if lines, err := d.Changes(); err != nil || len(lines) != 1 || !strings.Contains(lines[0], "conflict") {
		t.Errorf("%q is left: %v", lines, err)
	}
	if summary, err := d.Commit(false); !errors.Is(err, launcher.ErrConflict) || len(summary.Violations) != 1 {
		t.Errorf("the rest gave %+v and %v", summary, err)
	}
	must(d.Discard())
	if _, err := d.Commit(true); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after it was discarded, got %v", err)
	}
}
