// Package pathrules gives each path the level of the best rule whose
// .gitignore pattern matches it or one of its folders.
package pathrules

import (
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/isolate/isolate/internal/glob"
)

// segment matches one name.
type segment struct {
	text    string
	pattern glob.Pattern
	// Most segments are a plain name or have one "*", and need no automaton.
	prefix, suffix, longest string
	literal, oneStar        bool
	// floating is set after "**", where any number of folders may come first.
	floating bool
}

func (s *segment) match(name string) bool {
	if s.literal {
		return name == s.prefix
	}
	return len(name) >= len(s.prefix)+len(s.suffix) && strings.HasPrefix(name, s.prefix) &&
		strings.HasSuffix(name, s.suffix) && (s.oneStar || strings.Contains(name, s.longest) && s.pattern.Match(name))
}

// Class ranks the forms of pattern. The higher wins.
type Class int

// The forms of pattern.
const (
	Glob Class = iota
	Folder
	File
)

// Pattern is a parsed .gitignore pattern.
type Pattern struct {
	// With no segments, it matches the root and so everything.
	segments   []segment
	folderOnly bool
	// Class is the pattern's form.
	Class Class
	// Literals counts the characters that are not wildcards, slashes included.
	Literals int
}

// Parse reads a pattern. Unlike in git, "P/**" matches the folder P itself, so
// that a rule can hide it or allow making it.
func Parse(text string) (Pattern, error) {
	switch {
	case text == "":
		return Pattern{}, errors.New("the pattern is empty")
	case len(text) > 4096:
		return Pattern{}, errors.New("the pattern is longer than 4096 bytes")
	case text[0] == '!':
		return Pattern{}, errors.New(`a pattern cannot be negated: add a rule with another level (or write \! for the character)`)
	}
	p := Pattern{Class: File, Literals: strings.Count(text, "/"), folderOnly: strings.HasSuffix(text, "/")}
	if p.folderOnly {
		p.Class = Folder
	}
	floating, tree := !strings.Contains(strings.TrimRight(text, "/"), "/"), false
	for part := range strings.SplitSeq(text, "/") {
		switch part {
		case "", ".":
			continue
		case "..":
			return Pattern{}, errors.New(`a pattern cannot hold "..": it starts at the workspace`)
		case "**":
			floating, tree, p.Class = true, true, Glob
			continue
		}
		s, err := parseSegment(part)
		if err != nil {
			return Pattern{}, err
		}
		if !s.literal {
			p.Class = Glob
		}
		p.Literals += s.pattern.Literals()
		s.floating, floating, tree = floating, false, false
		p.segments = append(p.segments, s)
	}
	p.folderOnly = p.folderOnly || tree
	if len(p.segments) == 1 && p.segments[0].text == "*" && !p.folderOnly {
		p.segments = nil
	}
	return p, nil
}

func parseSegment(text string) (segment, error) {
	// Taken literally, as git does, *.{key,pem} would silently hide nothing.
	if before, after, ok := strings.Cut(text, "{"); ok && !strings.HasSuffix(before, `\`) {
		if choices, _, closed := strings.Cut(after, "}"); closed && strings.Contains(choices, ",") {
			return segment{}, errors.New(`braces are not expanded: write a rule for each choice (or \{ for the character)`)
		}
	}
	pattern, err := glob.Name(text)
	s := segment{text: text, pattern: pattern, longest: pattern.Longest()}
	s.prefix, s.suffix, s.oneStar = pattern.Ends()
	_, s.literal = pattern.Literal()
	return s, err
}

// Path returns the one path, relative to the root, that p matches with all
// beneath it. It reports false if p can match in several places.
func (p Pattern) Path() (string, bool) {
	names := make([]string, len(p.segments))
	for i, s := range p.segments {
		if !s.literal || s.floating {
			return "", false
		}
		names[i] = s.prefix
	}
	return strings.Join(names, "/"), true
}

// LeadsThrough reports whether p could match at or beneath a chain of nested folders,
// given by their names from the root down, with one of those folders matched by a
// segment other than "**". For the chain "apps", "web" that holds for "apps/",
// "apps/web/.env" and "**/web/.env", but not for ".env" or "docs/.env".
func (p Pattern) LeadsThrough(folders []string) bool {
	if len(p.segments) == 0 {
		return false
	}
	for start := range folders {
		if p.startsWith(folders[start:]) {
			return true
		}
		if !p.segments[0].floating {
			break
		}
	}
	return false
}

// startsWith reports whether p's segments match the folders one for one, until either
// run out or a "**" takes the remaining folders.
func (p Pattern) startsWith(folders []string) bool {
	for i, s := range p.segments[:min(len(p.segments), len(folders))] {
		if i > 0 && s.floating {
			break
		}
		if !s.match(folders[i]) {
			return false
		}
	}
	return true
}

// FolderOnly reports whether p matches no plain file by itself.
func (p Pattern) FolderOnly() bool { return p.folderOnly }

// Quote returns the pattern text that matches only the given path.
func Quote(path string) string {
	var b strings.Builder
	for _, c := range []byte(path) {
		if strings.IndexByte(`\*?[{!`, c) >= 0 {
			b.WriteByte('\\')
		}
		b.WriteByte(c)
	}
	return b.String()
}

// Anchored returns the whole pattern that matches only rel, a path from the root. A policy
// trims the white space around a pattern, so any at the end of rel is escaped.
func Anchored(rel string) string {
	last, size := utf8.DecodeLastRuneInString(rel)
	if !unicode.IsSpace(last) {
		return "/" + Quote(rel)
	}
	return "/" + Quote(rel[:len(rel)-size]) + `\` + string(last)
}
