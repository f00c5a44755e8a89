package capture

import (
	"cmp"
	"slices"
	"strings"
)

// A Span is the bytes of a text from Start up to End.
type Span struct{ Start, End int }

// Spans returns, in order, the parts of text that [Mask] replaces with one [Redacted] each.
func Spans(text string, secrets ...[]byte) (spans []Span) {
	spellings, wipe := spellingsOf(secrets)
	defer wipe()
	var found []Span
	for _, spelling := range spellings {
		for from := 0; len(spelling) > 0; from++ {
			at := strings.Index(text[from:], string(spelling))
			if at < 0 {
				break
			}
			from += at
			found = append(found, Span{from, from + len(spelling)})
		}
	}
	slices.SortFunc(found, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	for _, span := range found {
		if last := len(spans) - 1; last >= 0 && span.Start < spans[last].End {
			spans[last].End = max(spans[last].End, span.End)
		} else {
			spans = append(spans, span)
		}
	}
	return spans
}
