package wasm_test

import (
	"os"
	"strings"
	"testing"
)

func TestAGuestCannotReadWhatIsMasked(t *testing.T) {
	inBothModes(t, func(b bench) {
		b.write("ws/sub/.env", "made up")
		b.write("ws/sub/b.md", "beta")
		b.must(os.Link(b.ws+"/sub/.env", b.ws+"/sub/twin"))
		for _, grant := range []string{"FileRead($WS/**)", "FileRead($WS/sub/**)"} {
			const masked = " sandbox.mask=.env"
			b.ask(grant, `{"ok":"made up"`, read("sub/.env"))
			b.ask(grant+masked, `{"ok":"beta"`, read("sub/b.md"))
			for _, name := range []string{"sub/.env", "sub/twin"} {
				if r := b.ask(grant+masked, `{"error":`, read(name)); len(r.Violations) != 1 || !strings.Contains(r.Violations[0].Detail, "the mask .env") {
					b.Errorf("%s: %s, %v", name, r.stdout, r.Violations)
				}
			}
			r := b.ask("ShellExec(cat) "+grant+masked, `{"ok":`, request("shell_exec", "command", "cat", "args", []string{"sub/.env", "sub/twin", "sub/b.md"}))
			if !strings.Contains(r.stdout, `"stdout":"beta"`) {
				b.Errorf("got %s", r.stdout)
			}
		}
	})
}
