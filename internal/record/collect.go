package record

import (
	"slices"

	"github.com/isolate/isolate/report"
)

// Collect calls work, and returns the violations that were recorded meanwhile. They are
// logged and reported as ever. The list is never nil.
func (r *Recorder) Collect(work func()) []report.Violation {
	events := new(Events)
	r.mu.Lock()
	r.collecting = append(r.collecting, events)
	r.mu.Unlock()
	work()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.collecting = slices.DeleteFunc(r.collecting, func(other *Events) bool { return other == events })
	return append([]report.Violation{}, events.Violations...)
}
