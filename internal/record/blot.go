package record

import (
	"io"

	"github.com/isolate/isolate/internal/capture"
)

// Blotter returns a reader of r that overwrites the secrets. The caller wipes it.
func (s Secrets) Blotter(r io.ReaderAt) *capture.Blotter {
	values, wipe := s.copies()
	defer wipe()
	return capture.NewBlotter(r, values...)
}
