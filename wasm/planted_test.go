package wasm_test

import (
	"os"
	"testing"
)

func TestWhatAGuestLeavesForTheHostIsChecked(t *testing.T) {
	inBothModes(t, func(b bench) {
		b.write("ws/a/b/note", "")
		if r := b.ask("FileWrite($WS/**)", `{"ok":true}`, write("a/b/note")); len(r.Violations) > 0 {
			b.Errorf("an ordinary write gave %v", r.Violations)
		}
		if r := b.ask("FileWrite($WS/**)", `{"ok":true}`, write("a/b/.envrc")); !r.violated("autorun") {
			b.Errorf("got %v", r.Violations)
		}

		b.write("ws/a/bare/HEAD", "ref: refs/heads/main\n")
		b.write("ws/a/bare/refs/x", "")
		b.write("ws/a/bare/objects/x", "")
		b.write("ws/a/bare/hooks/x.sample", "")
		r := b.ask("FileWrite($WS/**)", `{"ok":true}`, write("a/bare/hooks/update"))
		if _, err := os.Lstat(b.ws + "/a/bare/hooks/update"); err == nil || !r.violated("git") {
			b.Errorf("the hook stays, or is not named: %v", r.Violations)
		}
	})
}
