package main

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/report"
)

// A remedy is a flag that lifts a denial.
type remedy struct {
	flag, value string
	// written is the flag and its value as a shell takes them.
	written string
}

const maxHint = 16 << 10

// remediesIn reads the flags in a hint. It returns none unless the hint is nothing
// but flags that [remedyKeys] lists, in words that a shell takes literally. It leaves
// out a general way, which allows more than was denied.
func remediesIn(hint string) (remedies []remedy) {
	hint, _ = danger.SplitHint(hint)
	text, ok := strings.CutPrefix(hint, "allow it with: ")
	if !ok || len(text) > maxHint || report.Printable(text) != text {
		return nil
	}
	var words, written []string
	for word, err := range syntax.NewParser().WordsSeq(strings.NewReader(text)) {
		if err != nil || !isLiteral(word) {
			return nil
		}
		fields, err := expand.Fields(nil, word)
		if err != nil || len(fields) != 1 {
			return nil
		}
		words, written = append(words, fields[0]), append(written, text[word.Pos().Offset():word.End().Offset()])
	}
	for i := 0; i < len(words); i++ {
		r := remedy{flag: words[i], value: "true", written: written[i]}
		if !slices.Contains([]string{"--allow-private", "--allow-registries", "--as-root"}, r.flag) {
			i++
			if i == len(words) {
				return nil
			}
			r.value, r.written = words[i], r.written+" "+written[i]
		}
		if !slices.ContainsFunc(remedyKeys, func(k remedyKey) bool { return k.flag == r.flag }) {
			return nil
		}
		remedies = append(remedies, r)
	}
	return remedies
}

func isLiteral(word *syntax.Word) bool {
	return !slices.ContainsFunc(word.Parts, func(part syntax.WordPart) bool {
		switch part := part.(type) {
		case *syntax.SglQuoted:
			return false
		case *syntax.Lit:
			return strings.ContainsAny(part.Value, "*?[{~!$`")
		}
		return true
	})
}

// sayRemedies ends a run with one line of the flags that lift all its denials, unless
// the last hint was that line already.
func sayRemedies(r *report.Report) {
	if line := remedyLine(r.Violations); line != "" {
		say("run --remember can keep flags for later runs; " + line)
	}
}

func remedyLine(violations []report.Violation) string {
	var flags []string
	var last []remedy
	for _, v := range violations {
		last = remediesIn(v.Hint)
		for _, r := range last {
			if !slices.Contains(flags, r.written) {
				flags = append(flags, r.written)
			}
		}
	}
	// The list of what --explain found leaves its flags to this line.
	if len(flags) == 0 || len(flags) == len(last) && !slices.ContainsFunc(violations, record.Explained) {
		return ""
	}
	return "to allow what was denied, add: " + strings.Join(flags, " ")
}
