package record

import "github.com/isolate/isolate/internal/capture"

// Spans returns, in order, the parts of text that [Secrets.Mask] replaces.
func (s Secrets) Spans(text string) []capture.Span {
	values, wipe := s.copies()
	defer wipe()
	return capture.Spans(text, values...)
}
