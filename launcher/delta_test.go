package launcher_test

import (
	"os"
	"testing"
	"time"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

func TestWritesCutShortAreKeptWhateverFollows(t *testing.T) {
	for script, wantKept := range map[string]bool{"echo half >half; yes": true, "yes": false} {
		s := start(t, "sandbox.writes", "apply", "limits.output", "1k")
		if _, r := run(t, s, launcher.Command{Script: script, Timeout: time.Minute}); r.Status != report.OutputLimit {
			t.Fatalf("%s: the status is %s", script, r.Status)
		}
		run(t, s, launcher.Command{Script: "touch later"})
		if err := s.Close(); err != nil {
			t.Fatal(err)
		}
		merged, _ := os.ReadDir(s.Root())
		if summary := s.Summary(); (summary.Delta != "") != wantKept || summary.Unmerged != wantKept || (len(merged) == 0) != wantKept {
			t.Errorf("%s: got %+v, and the workspace has %v", script, summary, merged)
		}
	}
}
