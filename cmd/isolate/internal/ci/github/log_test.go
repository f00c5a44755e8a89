package github

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/isolate/isolate/report"
)

func testLog() (*log, *bytes.Buffer) {
	l, out := new(log), new(bytes.Buffer)
	l.stdout, l.stderr = &stream{log: l, to: out}, &stream{log: l, to: out}
	return l, out
}

func TestLines(t *testing.T) {
	for in, want := range map[string]string{
		"::warning file=a::text\n":     "",
		"##[group]Build\r\n":           "",
		"::1 localhost\n":              "",
		"std::vector::size\n":          "",
		"日本::a::b\n":                   "",
		"::echo:\u200b:on\n":           ": :echo:\u200b:on\n",
		"::set-output name=a:\x01:b\n": ": :set-output name=a:\x01:b\n",
		"##[ open\n":                   "",
		"\u00a0\t::ADD-PATH::/x\n":     "\u00a0\t: :ADD-PATH::/x\n",
		"\ufeff::echo::on\n":           "\ufeff: :echo::on\n",
		"a\r::set-env name=A::1":       "a\r: :set-env name=A::1\n",
		"::warning::a ##[add-path]\n":  "::warning::a ## [add-path]\n",
		"##[group]###[future]\n":       "##[group]### [future]\n",
		"\xff\xfe:\x00:\x00\n":         " \xff\xfe:\x00:\x00\n",
	} {
		if want == "" {
			want = in
		}
		l, out := testLog()
		_, err := l.stdout.Write([]byte(in))
		if l.finish(); err != nil || out.String() != want {
			t.Errorf("%q became %q (%v), want %q", in, out, err, want)
		}
	}
}

// commandsIn finds commands as GitHub's runner does, with every name registered.
func commandsIn(text string) (names []string) {
	forms := regexp.MustCompile(`^[\s\p{Z}\x{85}\x{feff}]*::([^ ]*?)(?: .*?)?::|##\[([^ \]]*)[^\]]*\]`)
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\r' || r == '\n' }) {
		for _, match := range forms.FindAllStringSubmatch(line, -1) {
			names = append(names, match[1]+match[2])
		}
	}
	return names
}

func hostileText() *rapid.Generator[string] {
	pieces := rapid.SampledFrom([]string{
		":", "::", "#", "##[", "[", "]", " ", "\u2003", "\r", "\n", "set-env", "group", "::add-path::", "%0A", "|", "`", `\`, "<<", "=", "x",
	})
	return rapid.Map(rapid.SliceOfN(pieces, 0, 30), func(parts []string) string { return strings.Join(parts, "") })
}

func TestNoCommandGetsThrough(t *testing.T) {
	if got := commandsIn(" ::a b::c\rx ##[d e]\n"); !slices.Equal(got, []string{"a", "d"}) {
		t.Fatalf("the test's own reader finds %q", got)
	}
	rapid.Check(t, func(t *rapid.T) {
		l, out := testLog()
		for text := []byte(hostileText().Draw(t, "text")); len(text) > 0; {
			size := rapid.IntRange(1, len(text)).Draw(t, "size")
			if _, err := rapid.SampledFrom([]*stream{l.stdout, l.stdout, l.stderr}).Draw(t, "stream").Write(text[:size]); err != nil {
				t.Fatal(err)
			}
			text = text[size:]
		}
		l.say(hostileText().Draw(t, "notice"))
		l.finish()
		for _, name := range commandsIn(out.String()) {
			if !slices.Contains(harmless[:], name) {
				t.Fatalf("%q is a command in %q", name, out)
			}
		}
	})
}

func TestLongLine(t *testing.T) {
	l, out := testLog()
	for _, text := range []string{strings.Repeat("x", maxLine) + "::add-path::/x\n", strings.Repeat(" ", maxLine-1) + "::add-path::/x\n"} {
		if _, err := l.stdout.Write([]byte(text)); err != nil {
			t.Fatal(err)
		}
	}
	if got := commandsIn(out.String()); len(got) > 0 || strings.Count(out.String(), "add-path::/x") != 2 {
		t.Errorf("commands %q, in %d bytes", got, out.Len())
	}
}

func TestViolationsStayText(t *testing.T) {
	row := regexp.MustCompile("^\\|( (`[^`|]+`)? \\|){4}$")
	rapid.Check(t, func(t *rapid.T) {
		text := hostileText().Draw(t, "text")
		r := &report.Report{Violations: []report.Violation{{Kind: report.KindPath, Category: text, Target: text, Detail: text, Hint: text}}}
		l, out := testLog()
		l.annotate(r)
		if got := commandsIn(out.String()); strings.Count(out.String(), "\n") != 1 || len(got) == 0 || got[0] != "warning" ||
			slices.ContainsFunc(got, func(name string) bool { return !slices.Contains(harmless[:], name) }) {
			t.Fatalf("the annotation is %q", out)
		}
		if lines := strings.Split(summaryTable(r.Violations), "\n"); len(lines) != 7 || !row.MatchString(lines[4]) {
			t.Fatalf("the table is %q", lines)
		}
	})
}

func FuzzLog(f *testing.F) {
	f.Add("a\r ::set-env name=A::1\n", "x ##[add-path]/x", uint8(3))
	f.Add("::group::a ##[b]\n:", ":echo::on\n##[", uint8(0))
	f.Fuzz(func(t *testing.T, stdout, stderr string, size uint8) {
		l, out := testLog()
		for texts := [...]string{stdout, stderr}; texts[0]+texts[1] != ""; {
			for i, s := range [...]*stream{l.stdout, l.stderr} {
				part := texts[i][:min(len(texts[i]), int(size)+1)]
				if _, err := s.Write([]byte(part)); err != nil {
					t.Fatal(err)
				}
				texts[i] = texts[i][len(part):]
			}
		}
		l.finish()
		for _, name := range commandsIn(out.String()) {
			if !slices.Contains(harmless[:], name) {
				t.Fatalf("%q is a command in %q", name, out)
			}
		}
		// Only spaces and line ends are added, and nothing is lost.
		count := func(text string) int { return len(text) - strings.Count(text, " ") - strings.Count(text, "\n") }
		if count(out.String()) != count(stdout+stderr) {
			t.Fatalf("%q and %q became %q", stdout, stderr, out)
		}
	})
}
