package audit

import (
	"bytes"
	"os"
	"testing"
)

// Whatever becomes of the two files, no reader crashes, and beside the true head
// only the true log verifies.
func FuzzLogFiles(f *testing.F) {
	l := filled(f, 1, 0)
	trueLog, trueHead := read(f, l.Path), read(f, l.headPath())
	f.Add(trueLog, trueHead)
	f.Add(trueLog[:10], []byte(`{"version":1,"count":0,"hash":"`+genesis+`","pending":{"start":0,"end":99,"count":1,"hash":"`+genesis+`"}}`))
	f.Fuzz(func(t *testing.T, log, head []byte) {
		must(t, os.WriteFile(l.Path, log, 0o600))
		must(t, os.WriteFile(l.headPath(), trueHead, 0o600))
		if _, err := l.Verify(); (err == nil) != bytes.Equal(log, trueLog) {
			t.Errorf("Verify gives %v for %q", err, log)
		}
		must(t, os.WriteFile(l.headPath(), head, 0o600))
		_, _ = l.Usage(Filter{})
		before, err := l.Verify()
		if l.Append("box", "agent", Closed{}) == nil && err == nil {
			wantSound(t, l, before.Count+1)
		}
	})
}
