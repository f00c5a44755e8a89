package server

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/isolate/isolate/internal/danger"
)

func TestOnlyLoopbackIsAnAddress(t *testing.T) {
	for text, want := range map[string]string{
		"7077": "127.0.0.1:7077", ":0": "127.0.0.1:0", "localhost:1": "127.0.0.1:1", "[::1]:80": "[::1]:80", "127.0.0.2:9": "127.0.0.2:9",
		"0.0.0.0:80": "", "[::]:80": "", "192.0.2.1:80": "", "example.com:80": "", "127.0.0.1": "", "127.0.0.1:65536": "", "": "",
	} {
		if got, err := ParseAddress(text); (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("%q gives %v, %v; want %q", text, got, err, want)
		}
	}
}

func TestEventsNeverDivideACharacter(t *testing.T) {
	const text = "aé日🙂z🙂"
	for size := 1; size <= len(text); size++ {
		var events []string
		w := outputWriter{send: func(text string) error { events = append(events, text); return nil }}
		for chunk := range slices.Chunk([]byte(text), size) {
			if _, err := w.Write(chunk); err != nil {
				t.Fatal(err)
			}
		}
		if strings.Join(events, "") != text || slices.ContainsFunc(events, func(e string) bool { return !utf8.ValidString(e) }) {
			t.Errorf("writes of %d bytes give %q", size, events)
		}
	}
}

func TestTheCommandOfARefusalCanBeAllowed(t *testing.T) {
	for _, target := range []string{"build", "a b", "it's", "", "$HOME", "*", "~", "a\nb", "é", `\`} {
		argv := []string{"rm", "-rf", "x", target}
		if len((danger.Scanner{}).Argv(argv).Blocking) == 0 {
			t.Fatalf("%q is not refused", argv)
		}
		if blocking := (danger.Scanner{AllowCommands: []string{danger.ShellText(argv)}}).Argv(argv).Blocking; len(blocking) > 0 {
			t.Errorf("%s does not allow %q", danger.ShellText(argv), argv)
		}
	}
}
