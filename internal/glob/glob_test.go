package glob

import (
	"path"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestBadBytesStayDistinct(t *testing.T) {
	if p := Text("\xff*"); !p.Match("\xffa") || p.Match("\xfea") || p.Match("\ufffda") {
		t.Error("a byte that is not UTF-8 must match only itself")
	}
}

func TestSeveralPatternsCoverTogether(t *testing.T) {
	wide := []Pattern{Path("/a"), Path("/a/*/**")}
	for n, want := range []bool{false, false, true} {
		if got, err := new(Comparison).Covers(wide[:n], Path("/a/**")); got != want || err != nil {
			t.Errorf("with %d patterns: got %v, %v", n, got, err)
		}
	}
}

func FuzzName(f *testing.F) {
	f.Add(`*.[a-c]?\*`, "x.bé*")
	f.Add("*a*a*b", "aaab")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		if !Text(Quote(name)).Match(name) {
			t.Errorf("%q does not match its quoted self", name)
		}
		p, err := Name(pattern)
		if err != nil {
			return
		}
		got := p.Match(name)
		// The standard library has no [!a], and lets "*" end inside a character.
		if strings.ContainsAny(pattern+name, "/!") || utf8.RuneCountInString(name) != len(name) || !utf8.ValidString(pattern+" "+name) {
			return
		}
		if want, err := path.Match(pattern, name); err == nil && got != want {
			t.Errorf("%q on %q: got %v", pattern, name, got)
		}
	})
}
