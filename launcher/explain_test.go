package launcher_test

import (
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

func hostFiles(t *testing.T, count int) (dir string) {
	t.Helper()
	dir = t.TempDir()
	for i := range count {
		if err := os.WriteFile(dir+"/"+strconv.Itoa(i), nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestWhatABackgroundProcessIsDeniedIsInTheSummary(t *testing.T) {
	outside, s := hostFiles(t, 1)+"/0", start(t, "sandbox.explain", "true")
	if _, r := run(t, s, launcher.Command{Script: "mkfifo go done; (read <go; cat " + outside + "; echo >done) &"}); len(r.Violations) > 0 {
		t.Errorf("the command has %v", r.Violations)
	}
	if err := os.WriteFile(s.Root()+"/go", []byte("\n"), 0); err != nil {
		t.Fatal(err)
	}
	if _, err := os.ReadFile(s.Root() + "/done"); err != nil {
		t.Fatal(err)
	}
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	if got := s.Summary().Violations; len(got) != 1 || got[0].Target != outside {
		t.Errorf("got %v", got)
	}
}

func TestAFloodOfDenialsIsCutOffAndHidesNoTryAtTheKeys(t *testing.T) {
	dir, s := hostFiles(t, 500), start(t, "sandbox.explain", "true")
	if err := os.WriteFile(dir+"/id_rsa", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	_, r := run(t, s, launcher.Command{Script: "for name in {0..499} id_rsa; do [ -e " + dir + "/$name ]; done"})
	has := func(category string) bool {
		return slices.ContainsFunc(r.Violations, func(v report.Violation) bool { return v.Category == category })
	}
	if len(r.Violations) > 210 || !has("explain.keys") || !has("explain.incomplete") {
		t.Errorf("got %d violations: %.500v", len(r.Violations), r.Violations)
	}
}
