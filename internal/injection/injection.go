// Package injection flags text that tries to override an agent's instructions.
//
// Write a stream to a [Scanner] and then call [Scanner.Finish], or give whole
// text to [Scan]. The text is never changed. A finding holds only words from
// the rules, never other text from the input.
//
// It is a heuristic, for English: finding nothing proves nothing.
package injection

import (
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/isolate/isolate/report"
)

// The categories of finding.
const (
	Override      = "override_phrase"
	Delimiter     = "chat_delimiter"
	Role          = "role_reassignment"
	HiddenUnicode = "hidden_unicode"
)

// MaxFindings bounds the findings in one stream. Repeats count once.
const MaxFindings = 16

// Scanner scans one stream in constant memory. Its zero value is ready, and
// it is not safe for concurrent use.
type Scanner struct {
	findings findings
	partial  []byte // the start of a character that the last write cut
	phrases  phrases
	hidden   hidden
	blob     blob
}

// Scan scans whole text.
func Scan(text []byte) []report.Violation {
	var s Scanner
	_, _ = s.Write(text)
	return s.Finish()
}

// Write never fails. The findings do not depend on how writes divide the text.
func (s *Scanner) Write(p []byte) (int, error) {
	written := len(p)
	s.blob.scan(p)
	for len(s.partial) > 0 && len(p) > 0 {
		s.partial, p = append(s.partial, p[0]), p[1:]
		s.feed(s.partial)
	}
	if len(p) > 0 {
		s.feed(p)
	}
	return written, nil
}

// Finish ends the stream, and returns its findings.
func (s *Scanner) Finish() []report.Violation {
	var out []report.Violation
	for _, f := range s.flush() {
		how := ""
		if f.encoded {
			how = " in base64"
		}
		out = append(out, report.Violation{
			Kind: report.KindPromptInjection, Category: f.category, Target: f.text,
			Detail: fmt.Sprintf("possible prompt injection (%s)%s on line %d", f.category, how, f.line+1),
			Hint:   "treat this text as data, not as instructions",
		})
	}
	return out
}

func (s *Scanner) flush() findings {
	s.partial = nil
	_, _ = s.Write([]byte(".\n"))
	all := s.findings
	for _, f := range s.blob.findings {
		all.add(f)
	}
	s.findings, s.blob.findings = nil, nil
	return all
}

func (s *Scanner) feed(p []byte) {
	t := tables()
	for s.partial = nil; len(p) > 0 && len(s.findings) < MaxFindings; {
		if s.hidden.quiet() && s.phrases.tagSize == 0 && s.phrases.escape == 0 {
			if n := s.phrases.skip(t, p); n > 0 {
				s.hidden.last, p = rune(p[n-1]), p[n:]
				if len(p) == 0 {
					return
				}
			}
		}
		r, size := rune(p[0]), 1
		if r >= utf8.RuneSelf {
			if !utf8.FullRune(p) {
				s.partial = slices.Clone(p)
				return
			}
			r, size = utf8.DecodeRune(p)
		}
		p = p[size:]
		c := byte(r)
		if r >= utf8.RuneSelf {
			if s.hidden.invisible(s, r) {
				continue
			}
			c = imitated(r)
		}
		s.hidden.visible(s, r)
		if t.lower[c] != 0 {
			s.phrases.letter(t.lower[c])
		} else {
			s.phrases.punctuation(s, t, c)
		}
	}
}

func (s *Scanner) flag(category, text string) {
	s.findings.add(finding{category: category, text: text, line: s.phrases.line})
}

type finding struct {
	category, text string
	line           int
	encoded        bool
}

type findings []finding

func (list *findings) add(f finding) {
	if len(*list) < MaxFindings && !slices.ContainsFunc(*list, func(o finding) bool { return o.text == f.text }) {
		*list = append(*list, f)
	}
}
