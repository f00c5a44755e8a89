package warm

import (
	"strings"
	"testing"

	"github.com/isolate/isolate/internal/capture"
)

func madeUpSecrets() [][]byte { return [][]byte{[]byte("made-up-one"), []byte("Made-Up-Two")} }

func TestAnEditKeepsTheSecretsOfItsFile(t *testing.T) {
	const file = "A=made-up-one\nB=Made-Up-Two\nn=1\n\xff aaa"
	for edit, want := range map[Edit]string{
		{Old: "n=1", New: "n=2"}:                                                     "A=made-up-one\nB=Made-Up-Two\nn=2\n\xff aaa",
		{Old: "=", New: ": ", All: true}:                                             "A: made-up-one\nB: Made-Up-Two\nn: 1\n\xff aaa",
		{Old: "B=<redacted>\nn", New: "C='<redacted>'\nm"}:                           "A=made-up-one\nC='Made-Up-Two'\nm=1\n\xff aaa",
		{Old: "A=<redacted>\n"}:                                                      "B=Made-Up-Two\nn=1\n\xff aaa",
		{Old: "A=<redacted>\nB=<redacted>", New: "A=<redacted>\n\nB=<redacted> # b"}: "A=made-up-one\n\nB=Made-Up-Two # b\nn=1\n\xff aaa",

		{Old: "A=<redacted>\nB=<redacted>", New: "B=<redacted>\nA=<redacted>"}: "add, drop or move",
		{Old: "A=<redacted>\nB=<redacted>", New: "B=<redacted>"}:               "add, drop or move",
		{Old: "n=1", New: "C=<redacted>"}:                                      "add, drop or move",
		{Old: "A=<red", New: "A="}:                                             "a part of",
		{Old: "ted>\nB", New: "B"}:                                             "a part of",
		{Old: "A=made", New: "x"}:                                              "not in the file",
		{Old: "aa", New: "b"}:                                                  "2 times",
		{New: "x"}:                                                             "empty",
	} {
		got, _, err := edit.apply(file, capture.Spans(file, madeUpSecrets()...))
		if err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %q and %v, want %q", edit, got, err, want)
		}
	}
}

func FuzzEdit(f *testing.F) {
	f.Add("a made-up-onemade-up-two <redacted> b", "<redacted> b", "c")
	f.Add("x made-up-one y", "x <redacted>", "<redacted>z")
	f.Fuzz(func(t *testing.T, content, old, replacement string) {
		secrets := capture.Spans(content, madeUpSecrets()...)
		shown := capture.Mask(content, madeUpSecrets()...)
		if got := mask(content, secrets).shown; got != shown {
			t.Fatalf("the edit searches %q, and a reader sees %q", got, shown)
		}
		edited, _, err := Edit{old, replacement, true}.apply(content, secrets)
		want := capture.Mask(strings.ReplaceAll(shown, old, replacement), madeUpSecrets()...)
		if got := capture.Mask(edited, madeUpSecrets()...); err == nil && got != want {
			t.Errorf("a reader then sees %q, want %q", got, want)
		}
	})
}
