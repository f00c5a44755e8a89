package credential

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/isolate/isolate/policy"
)

const madeUp = "MadeUp/Value+0123456789abcdefXYZ"

// newSet returns a set with one credential for a.test, and its placeholder. The set is nil if the value is refused.
func newSet(value, header string) (s *Set, placeholder string) {
	s, err := NewSet([]policy.Credential{{Env: "KEY", Hosts: []string{"a.test:443"}, Header: header}}, func(string) string { return value }, "")
	if err != nil {
		return nil, ""
	}
	return s, s.held[0].placeholder
}

func basic(login string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(login)) }

func TestAPlaceholderHasTheShapeOfItsValue(t *testing.T) {
	for value, shape := range map[string]string{
		"sk-ant-api03-MadeUp0123_4567-89AA":    `sk-ant-api03-\w{10}_\w{4}-\w{4}`,
		"ghp_MadeUp0123456789":                 `ghp_[0-9A-Za-z]{16}`,
		"0123abcd-0123-abcd-0123-456789abcdef": `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`,
		"github_pat_----":                      `[a-z]{6}_[a-z]{3}_----`,
		"user:madeuppassword":                  `[a-z]{4}:[a-z]{14}`,
	} {
		_, placeholder := newSet(value, "")
		_, another := newSet(value, "")
		if !regexp.MustCompile("^"+shape+"$").MatchString(placeholder) || placeholder == value || placeholder == another {
			t.Errorf("%s got %s and %s", value, placeholder, another)
		}
	}
}

func TestAValueThatCannotWorkIsRefusedUnquoted(t *testing.T) {
	for value, want := range map[string]string{"": "not set", "MadeUp0123\n": "line break", " MadeUp0123": "space", "M-a-d": "fewer than"} { //nolint:gocritic // the space is what is tested
		_, err := NewSet([]policy.Credential{{Env: "KEY"}}, func(string) string { return value }, "")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "MadeUp") {
			t.Errorf("%q: got %v, want %q", value, err, want)
		}
	}
}

func TestPrintingASetShowsNoValue(t *testing.T) {
	s, _ := newSet(madeUp, "")
	s.Scrub("build the scrubber")
	if text := fmt.Sprintf("%v %+v %#v %s", s, *s, s, s.For("a.test", 443).held[0].Env); strings.Contains(text, "MadeUp") {
		t.Error(text)
	}
}

func TestOnlyTheNamedHostAndHeaderGetTheValue(t *testing.T) {
	for _, c := range []struct {
		named, host string
		port        int
		header      string
		swapped     bool
	}{
		{"", "a.test", 443, "Authorization", true},
		{"", "a.test", 443, "X-Goog-Api-Key", true},
		{"", "a.test", 443, "User-Agent", false},
		{"", "a.test", 8443, "Authorization", false},
		{"", "sub.a.test", 443, "Authorization", false},
		{"x-own", "a.test", 443, "X-Own", true},
		{"x-own", "a.test", 443, "Authorization", false},
	} {
		s, placeholder := newSet(madeUp, c.named)
		header := http.Header{c.header: {"Bearer " + placeholder, basic("me:" + placeholder), basic(placeholder + ":"), "Bearer another"}}
		s.For(c.host, c.port).Apply(header)
		sent := placeholder
		if c.swapped {
			sent = madeUp
		}
		if got, want := fmt.Sprint(header[c.header]), fmt.Sprint([]string{"Bearer " + sent, basic("me:" + sent), basic(sent + ":"), "Bearer another"}); got != want {
			t.Errorf("%+v: got %s, want %s", c, got, want)
		}
	}
}

func TestEachSpellingOfAnEchoBecomesThePlaceholders(t *testing.T) {
	s, placeholder := newSet(madeUp, "")
	for _, spell := range []func(string) string{
		url.QueryEscape, url.PathEscape, basic,
		func(text string) string { return basic("a" + text + "!") },
		func(text string) string { return basic("a:" + text) },
		func(text string) string { return base64.URLEncoding.EncodeToString([]byte(`{"key":"` + text + `"}`)) },
		func(text string) string { return strings.ReplaceAll(text, "/", `\/`) },
		func(text string) string { return text + text + text[:9] + text },
	} {
		if got, want := s.Scrub("<"+spell(madeUp)+">"), "<"+strings.Replace(spell(placeholder), placeholder[:9]+placeholder, madeUp[:9]+placeholder, 1)+">"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestTheSecretPartOfAValueIsReplacedAlone(t *testing.T) {
	const secret = "MadeUp0123456789=="
	for _, before := range []string{"Bearer ", "someone:", "session=", "Token token="} {
		s, placeholder := newSet(before+secret, "")
		want := placeholder[len(before):]
		if got := s.Scrub("bad key " + secret + " in " + before + secret); got != "bad key "+want+" in "+placeholder {
			t.Errorf("%q: the answer is %q", before, got)
		}
		if got := s.Scrub(basic(secret)); strings.Contains(got, basic(secret)[8:20]) {
			t.Errorf("%q: the answer in base64 is %q", before, got)
		}
		if got := s.Conceal("COPY=" + secret); got != "COPY="+want {
			t.Errorf("%q: the variable is %q", before, got)
		}
	}
}

// passed returns how much of a stream's first piece is passed on before the next arrives.
func passed(s *Set, piece string) int {
	stream := stream{scrubber: s.scrubber()}
	return len(stream.next(append(make([]byte, stream.longest), piece...), len(piece), false))
}

func TestAnEndedLineIsNeverHeldBack(t *testing.T) {
	s, _ := newSet(madeUp, "")
	for _, event := range []string{"data: " + madeUp[:10] + "\n\n", "data: M\r\n\r\n", "no start of it"} {
		if got := passed(s, event); got != len(event) {
			t.Errorf("%q: only %d bytes were passed on", event, got)
		}
	}
}

func TestTheWaitDoesNotTellARightGuessFromAWrongOne(t *testing.T) {
	for _, value := range []string{madeUp, "ghp_" + madeUp} {
		s, _ := newSet(value, "")
		for known := 8; known < len(value)-1; known++ {
			if right, wrong := passed(s, value[:known+1]), passed(s, value[:known]+"!"); right != wrong {
				t.Errorf("after %d bytes, %d are passed on of a right guess and %d of a wrong one", known, right, wrong)
			}
		}
	}
}

func TestABrokenStreamDropsWhatItHeld(t *testing.T) {
	s, _ := newSet(madeUp, "")
	got, err := io.ReadAll(s.scrubber().reader(io.MultiReader(strings.NewReader("<"+madeUp[:30]), iotest.ErrReader(io.ErrUnexpectedEOF)), 64))
	if len(got) > 2+probeSize || err == nil {
		t.Errorf("got %q, %v", got, err)
	}
}

// The oracle is a plain replacement of each spelling in the whole text.
func FuzzScrub(f *testing.F) {
	f.Add(madeUp, "before", "after", uint8(1))
	f.Add("sk-MadeUp0123", "sk-", "sk-Ma", uint8(3))
	f.Add("abab", "ab", "ab", uint8(2))
	f.Fuzz(func(t *testing.T, value, before, after string, pieceSize uint8) {
		s, placeholder := newSet(value, "")
		if s == nil || len(value) > 200 {
			return
		}
		for i, spelling := range spellingsOf(value) {
			text := before + spelling + after
			got, err := io.ReadAll(s.scrubber().reader(strings.NewReader(text), int(pieceSize)+1))
			if err != nil || len(got) != len(text) {
				t.Fatalf("%q became %q, %v", text, got, err)
			}
			// Where a value overlaps itself or its placeholder, there is more than one right result.
			want := before + spellingsOf(placeholder)[i] + after
			if isDistinct(s, text, want) && string(got) != want {
				t.Fatalf("%q became %q, want %q", text, got, want)
			}
		}
	})
}

// isDistinct reports whether text holds one spelling of the value at one place, and scrubbed holds none.
func isDistinct(s *Set, text, scrubbed string) bool {
	found := 0
	for _, one := range s.scrubber().spellings {
		if first := bytes.Index([]byte(text), one.value); first >= 0 {
			found++
			if bytes.LastIndex([]byte(text), one.value) != first {
				return false
			}
		}
		if strings.Contains(scrubbed, string(one.value)) {
			return false
		}
	}
	return found == 1
}

// Whatever a command sends, an echo of the swapped header shows it no value.
func FuzzSwap(f *testing.F) {
	f.Add("Bearer ", "", false)
	f.Add("me:", "", true)
	f.Add("", ":x-oauth-basic", true)
	f.Fuzz(func(t *testing.T, before, after string, inBasic bool) {
		s, placeholder := newSet(madeUp, "")
		sent, want := before+placeholder+after, before+madeUp+after
		if inBasic {
			sent, want = basic(sent), basic(want)
		}
		if s.Scrub(sent) != sent {
			return // the fuzzer has read the value from this file
		}
		header := http.Header{"Authorization": {sent}, "Cookie": {sent}}
		s.For("a.test", 443).Apply(header)
		if got := header.Get("Authorization"); got != want || header.Get("Cookie") != sent || s.Scrub(got) != sent {
			t.Fatalf("%q became %v, whose echo is %q", sent, header, s.Scrub(got))
		}
	})
}

func FuzzWebSocketFrames(f *testing.F) {
	f.Add([]byte("\x01\x03abc\x89\x01p\x80\x7e\x00\x01d"))
	f.Add([]byte("\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		s, _ := newSet(madeUp, "")
		got, _ := io.ReadAll(newFrames(s, wire))
		if bytes.Contains(got, []byte(madeUp)) {
			t.Fatalf("%q became %q", wire, got)
		}
		if _, err := io.ReadAll(newFrames(s, got)); err != nil {
			t.Fatalf("%q became %q, which is malformed: %v", wire, got, err)
		}
	})
}

func newFrames(s *Set, wire []byte) io.Reader {
	return &frames{from: bufio.NewReader(bytes.NewReader(wire)), message: stream{scrubber: s.scrubber()}}
}

func BenchmarkScrub(b *testing.B) {
	s, _ := newSet(madeUp, "")
	data := bytes.Repeat([]byte(`{"name": "some-package", "version": "1.0.0", "integrity": "sha512-AbCd0123"}`), 1000)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		s.scrubber().scrub(data)
	}
}
