package plan

import (
	"strings"
	"testing"

	"github.com/isolate/isolate/nsinit"
)

func TestEarlyMountsGoFirstUnlessAnotherMustPrecedeThem(t *testing.T) {
	l := &Plan{early: map[string]bool{"/usr": true, "/etc/fonts": true}}
	// A path that ends in * is mounted as a part of the system.
	for given, want := range map[string]string{
		"/ws /usr* /usr/local /etc/fonts*": "/usr /etc/fonts /ws /usr/local",
		"/ws /bin* /usr*":                  "/usr /ws /bin",
		"/ws /etc /usr* /etc/fonts*":       "/ws /etc /usr /etc/fonts",
		"/ws /usr /etc/fonts*":             "/etc/fonts /ws /usr",
	} {
		var mounts []nsinit.Mount
		for word := range strings.FieldsSeq(given) {
			target, system := strings.CutSuffix(word, "*")
			mounts = append(mounts, nsinit.Mount{Kind: nsinit.Bind, Target: target, System: system})
		}
		var targets []string
		for _, m := range l.earlyFirst(mounts) {
			targets = append(targets, m.Target)
		}
		if got := strings.Join(targets, " "); got != want {
			t.Errorf("%s is mounted in the order %s, want %s", given, got, want)
		}
	}
}
