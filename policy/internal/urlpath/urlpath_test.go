package urlpath

import (
	"net/url"
	"path"
	"strings"
	"testing"
)

func TestAmbiguousPathsAreRefused(t *testing.T) {
	for _, sent := range []string{
		"", "*", "a", "/a/../b", "/a/./b", "/a/..", "/a/%2e%2E/b", "/a/.%2e", "/a/..%2fb", "/a%2f..", "/a/...", "/a/..%20/b",
		"//a", "/a//b", "/a/%2f", `/a\b`, "/a%5cb", "/a;b", "/a%3bb", "/a/%252e", "/a%00", "/a%0a", "/a%3fb", "/a%23b", "/a#b",
		"/%c0%ae%c0%ae/b", "/%ef%bc%8e%ef%bc%8e/b", "/a%", "/%u002e", "/" + strings.Repeat("a", maxLength),
	} {
		if p, err := Parse(sent); err == nil {
			t.Errorf("%.40q was read as %q", sent, p.text)
		}
	}
}

func TestMatching(t *testing.T) {
	for _, c := range []struct {
		pattern, sent string
		want          bool
	}{
		{"/**", "/", true},
		{"/", "/", true},
		{"/", "/a", false},
		{"/a/**", "/a/b/.c", true},
		{"/a/**", "/ab", false},
		{"/a/*", "/a/b/c", false},
		{"/a", "/%61/", true},
		{"/a", "/A", false},
		{"/a%20b", "/a%20b", true},
		{"/**/info/refs", "/owner/project.git/info/refs", true},
		{"/**", "/@scope%2fname", true},
		{"/*", "/@scope%2fname", false},
		{"/**", "/a%2fb", false},
		{"/a/b", "/a%2fb", false},
		{"/projects/*%2f*/**", "/projects/a%2Fb/issues", true},
	} {
		pattern, patternErr := Pattern(c.pattern)
		p, err := Parse(c.sent)
		if err != nil || patternErr != nil || p.Matches(pattern) != c.want {
			t.Errorf("%+v: %v, %v", c, patternErr, err)
		}
	}
}

// The oracle is a server that takes every liberty in reading a path.
func FuzzAnAllowedPathStaysUnderItsRule(f *testing.F) {
	for _, seed := range []string{"a/b", "../x", "%2e%2e/x", "@a%2f..", "..;/x", "%252e%252e%5cx", "a%20b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		sent := "/open/" + rest
		p, err := Parse(sent)
		if err != nil || !p.Matches("/open/**") {
			return
		}
		for range 3 {
			if decoded, err := url.PathUnescape(sent); err == nil {
				sent = decoded
			}
			segments := strings.Split(strings.ReplaceAll(sent, `\`, "/"), "/")
			for i, segment := range segments {
				segment, _, _ = strings.Cut(segment, ";")
				segments[i] = strings.TrimSpace(segment)
			}
			if read := path.Clean(strings.Join(segments, "/")); !strings.HasPrefix(read+"/", "/open/") {
				t.Fatalf("%q may be read as %q", rest, read)
			}
		}
		if again, err := Pattern(p.Pattern()); err != nil || !p.Matches(again) {
			t.Fatalf("the hint %q does not allow %q: %v", p.Pattern(), rest, err)
		}
	})
}
