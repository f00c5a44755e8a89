// Package glob matches wildcard patterns and compares them by what they match.
package glob

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

type op uint8

const (
	literal op = iota // one given character
	one               // one character of a class, never "/"
	star              // any run without "/"
	run               // any run
	folders           // nothing, or what the following run and "/" match
)

type span struct{ lo, hi rune }

type token struct {
	op      op
	char    rune
	class   []span
	negated bool
}

func (t *token) takes(r rune) bool {
	switch t.op {
	case literal:
		return r == t.char
	case one:
		for _, s := range t.class {
			if s.lo <= r && r <= s.hi {
				return !t.negated && r != '/'
			}
		}
		return t.negated && r != '/'
	case star:
		return r != '/'
	}
	return t.op == run
}

// Pattern is a compiled pattern.
type Pattern struct {
	tokens []token
	// A path is matched with "/" appended, which lets "/a/**" match "/a".
	path bool
}

// next decodes one character. A byte that is not UTF-8 becomes a surrogate,
// which no valid text holds, so that two different bytes never compare equal.
func next(s string) (rune, int) {
	r, size := utf8.DecodeRuneInString(s)
	if r == utf8.RuneError && size == 1 {
		return 0xDC00 + rune(s[0]), 1
	}
	return r, size
}

// StrayByte is the text for [Name] that matches one byte that is not UTF-8. Its range is that of
// the surrogates, with the two unused characters around them, which UTF-8 can spell.
const StrayByte = "[\ud7ff-\ue000]"

func appendChar(b []byte, r rune) []byte {
	if 0xDC80 <= r && r <= 0xDCFF {
		return append(b, byte(r-0xDC00))
	}
	return utf8.AppendRune(b, r)
}

// Text compiles a pattern in which "*" matches any run. A backslash makes a
// following "*" or backslash literal.
func Text(pattern string) Pattern {
	return Pattern{tokens: appendStars(nil, pattern, run)}
}

// Path compiles a pattern for clean absolute paths, in which "*" stays within
// a segment and "**" crosses them. A lone "*" matches every path.
func Path(pattern string) Pattern {
	p := Pattern{path: true}
	if pattern == "*" {
		pattern = "/**"
	}
	for segment := range strings.SplitSeq(strings.TrimSuffix(pattern, "/"), "/") {
		if segment == "**" {
			p.tokens = append(p.tokens, token{op: folders}, token{op: run})
		} else {
			p.tokens = appendStars(p.tokens, segment, star)
		}
		p.tokens = append(p.tokens, token{char: '/'})
	}
	return p
}

func appendStars(tokens []token, s string, single op) []token {
	for s != "" {
		r, size := next(s)
		switch {
		case strings.HasPrefix(s, `\*`), strings.HasPrefix(s, `\\`):
			tokens, size = append(tokens, token{char: rune(s[1])}), 2
		case strings.HasPrefix(s, "**"):
			tokens, size = append(tokens, token{op: run}), 2
		case r == '*':
			tokens = append(tokens, token{op: single})
		default:
			tokens = append(tokens, token{char: r})
		}
		s = s[size:]
	}
	return tokens
}

// Quote returns the pattern for [Text] or [Path] that matches only s.
func Quote(s string) string {
	return strings.ReplaceAll(strings.ReplaceAll(s, `\`, `\\`), "*", `\*`)
}

// Unquote undoes [Quote]. It reports false if the pattern has a wildcard.
func Unquote(pattern string) (string, bool) {
	if !strings.ContainsAny(pattern, `*\`) {
		return pattern, true
	}
	return Text(pattern).Literal()
}

// Name compiles one segment of a .gitignore pattern, with "*", "?", "[a-z]"
// and backslash escapes.
func Name(s string) (Pattern, error) {
	var p Pattern
	for s != "" {
		r, size := next(s)
		s = s[size:]
		t := token{char: r}
		switch r {
		case '*':
			t, s = token{op: star}, strings.TrimLeft(s, "*")
		case '?':
			t = token{op: one, negated: true}
		case '[':
			var err error
			if t, s, err = parseClass(s); err != nil {
				return Pattern{}, err
			}
		case '\\':
			if s == "" {
				return Pattern{}, errors.New("a backslash has nothing to escape")
			}
			t.char, size = next(s)
			s = s[size:]
		}
		p.tokens = append(p.tokens, t)
	}
	return p, nil
}

func parseClass(s string) (token, string, error) {
	t := token{op: one}
	if s != "" && (s[0] == '!' || s[0] == '^') {
		t.negated, s = true, s[1:]
	}
	member := func() rune {
		if len(s) > 1 && s[0] == '\\' {
			s = s[1:]
		}
		r, size := next(s)
		s = s[size:]
		return r
	}
	for s != "" {
		if s[0] == ']' && len(t.class) > 0 {
			return t, s[1:], nil
		}
		if strings.HasPrefix(s, "[:") {
			return t, "", errors.New("named classes such as [:digit:] are not supported: write [0-9]")
		}
		lo := member()
		hi := lo
		if len(s) > 1 && s[0] == '-' && s[1] != ']' {
			s = s[1:]
			if hi = member(); hi < lo {
				return t, "", fmt.Errorf("the range %q-%q runs backwards", lo, hi)
			}
		}
		t.class = append(t.class, span{lo, hi})
	}
	return t, "", errors.New(`"[" is never closed (write \[ for the character itself)`)
}

// Literal returns the only text that p matches, if p has no wildcard.
func (p Pattern) Literal() (string, bool) {
	prefix, _, _ := p.Ends()
	return prefix, p.Literals() == len(p.tokens)
}

// Literals counts the characters of p that stand for themselves.
func (p Pattern) Literals() int {
	n := 0
	for _, t := range p.tokens {
		if t.op == literal {
			n++
		}
	}
	return n
}

// Ends returns the literal text before the first wildcard and after the last,
// and whether a single "*" is all that lies between them.
func (p Pattern) Ends() (prefix, suffix string, oneStar bool) {
	var text []byte
	wildcards, stars := 0, 0
	for _, t := range p.tokens {
		if t.op == literal {
			text = appendChar(text, t.char)
			continue
		}
		wildcards++
		if wildcards == 1 {
			prefix = string(text)
		}
		if t.op == star {
			stars++
		}
		text = text[:0]
	}
	if wildcards == 0 {
		return string(text), "", false
	}
	return prefix, string(text), wildcards == 1 && stars == 1
}

// Longest returns the longest literal run of p, which every match contains.
func (p Pattern) Longest() (longest string) {
	var text []byte
	for _, t := range append(p.tokens[:len(p.tokens):len(p.tokens)], token{op: star}) {
		if t.op == literal {
			text = appendChar(text, t.char)
			continue
		}
		if len(text) > len(longest) {
			longest = string(text)
		}
		text = text[:0]
	}
	return longest
}

// Match reports whether p matches all of s. It never backtracks, so a hostile
// name costs at most its length times the pattern's.
func (p Pattern) Match(s string) bool {
	if p.path && !strings.HasSuffix(s, "/") {
		s += "/"
	}
	n := len(p.tokens) + 1
	var small [128]bool
	both := small[:]
	if 2*n > len(both) {
		both = make([]bool, 2*n)
	}
	from, to := both[:n], both[n:2*n]
	p.start(from)
	for s != "" {
		r, size := next(s)
		if !p.step(from, to, r) {
			return false
		}
		from, to, s = to, from, s[size:]
	}
	return from[n-1]
}

// A state has one flag for each token that may come next, and one for the end.
func (p Pattern) start(state []bool) {
	state[0] = true
	p.skipEmpty(state)
}

func (p Pattern) skipEmpty(state []bool) {
	for i := range p.tokens {
		if !state[i] {
			continue
		}
		switch p.tokens[i].op {
		case star, run:
			state[i+1] = true
		case folders:
			state[i+1], state[i+3] = true, true
		}
	}
}

func (p Pattern) step(from, to []bool, r rune) (alive bool) {
	clear(to)
	for i := range p.tokens {
		t := &p.tokens[i]
		if !from[i] || !t.takes(r) {
			continue
		}
		alive = true
		if t.op == star || t.op == run {
			to[i] = true
		} else {
			to[i+1] = true
		}
	}
	p.skipEmpty(to)
	return alive
}
