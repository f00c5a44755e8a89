package e2e

import (
	"path/filepath"
	"testing"
)

// On a terminal, the worker waits for the host to erase its line of progress.
func TestAGuestStartsOnATerminal(t *testing.T) {
	term, module := newTerminal(t), filepath.Join(filepath.Dir(outsideFile(t)), "fib.wasm")
	if err := copyProgram("../wasm/testdata/fuel/fib.wasm", module); err != nil {
		t.Fatal(err)
	}
	for range 2 { // compiled, and then cached
		term.say("isolate wasm run --invoke run "+module+" -- 20\n", `6765(?s:.*)host> `)
	}
}
