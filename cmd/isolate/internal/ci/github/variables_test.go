package github

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestParseVariables(t *testing.T) {
	got, err := parseVariables("a=1<<2\n\nb<<E=F\nx\n\nE=F\nc<<E\nE\nd=")
	if want := []variable{{"a", "1<<2"}, {"b", "x\n"}, {"c", ""}, {"d", ""}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q (%v), want %q", got, err, want)
	}
	for text, cause := range map[string]string{
		"a=1\nword": "line 2 is neither", "=1": "a name must", "a\rb=1": "a name must", "a<=1": "a name must",
		"a<<\n\n": "delimiter", "a<<E\nE\r\n": "delimiter", "a=\x00": "NUL",
	} {
		if _, err := parseVariables(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gives %v, want %q", text, err, cause)
		}
	}
}

func TestValuesMakeNoNames(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		list := []variable{{"A", hostileText().Draw(t, "a")}, {"B", hostileText().Draw(t, "b")}}
		text := formatVariables(list)
		if got, err := parseVariables(text); err != nil || !slices.Equal(got, list) {
			t.Fatalf("%q reads back as %q (%v)", text, got, err)
		}
		// A reader may end lines at CR too.
		if got, err := parseVariables(strings.ReplaceAll(text, "\r", "\n")); err != nil || len(got) != 2 {
			t.Fatalf("with CR as a line end, %q reads as %q (%v)", text, got, err)
		}
	})
}

func TestMentioned(t *testing.T) {
	got := mentioned(`echo "$a ${b:-x} ${#c}" lower; node -p process.env.TOKEN; $a`)
	if want := []string{"TOKEN", "a", "b", "c"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzVariables(f *testing.F) {
	f.Add("a=1<<2\n\nb<<E=F\nx\r\nc=d\nE=F\n")
	f.Add("\ufeffa<<E\nE\nb=\rc=1")
	f.Fuzz(func(t *testing.T, text string) {
		list, err := parseVariables(text)
		if err != nil {
			return
		}
		written := formatVariables(list)
		if got, err := parseVariables(written); err != nil || !slices.Equal(got, list) {
			t.Fatalf("%q reads back as %q (%v), want %q", written, got, err, list)
		}
		got, err := parseVariables(strings.ReplaceAll(written, "\r", "\n"))
		if err != nil || !slices.EqualFunc(got, list, func(a, b variable) bool { return a.Name == b.Name }) {
			t.Fatalf("with CR as a line end, %q reads as %q (%v)", written, got, err)
		}
	})
}
