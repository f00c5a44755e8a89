package report

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Kind classifies a [Violation].
type Kind string

// The kinds of violation.
const (
	KindDangerousCommand Kind = "dangerous_command"
	KindPath             Kind = "path"
	KindCapability       Kind = "capability"
	KindRing             Kind = "ring"
	KindNetwork          Kind = "network"
	KindSSRF             Kind = "ssrf"
	KindResource         Kind = "resource"
	KindPromptInjection  Kind = "prompt_injection"
	KindProtectedFile    Kind = "protected_file"
	KindConflict         Kind = "conflict"
)

// Violation is something that a command was denied, or did and should not
// have. Its text may come from the command: pass it through [Printable] before
// it reaches a terminal.
type Violation struct {
	Kind Kind `json:"kind"`
	// Category narrows the kind, such as "fork_bomb" or "memory".
	Category string `json:"category"`
	// Target is the command, path or host concerned.
	Target string `json:"target"`
	// Detail says what happened, and under which rule.
	Detail string `json:"detail"`
	// Hint says what would allow it, such as "allow it with: --ro /data".
	Hint string `json:"hint"`
}

// Printable returns text as one line that a terminal shows and never obeys.
// Control characters, invisible formatting and invalid UTF-8 become Go escapes.
func Printable(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if invalid := r == utf8.RuneError && size == 1; invalid || !unicode.IsGraphic(r) {
			quoted := strconv.QuoteToASCII(text[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}
