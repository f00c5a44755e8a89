package record

import (
	"github.com/isolate/isolate/internal/ask"
	"github.com/isolate/isolate/internal/audit"
)

// Asked logs a request, whose target must have been masked.
func (r *Recorder) Asked(request ask.Request) { r.append(requested(request)) }

// Answered logs how a request ended.
func (r *Recorder) Answered(o ask.Outcome) {
	entry := audit.Answered{Requested: requested(o.Request), Allowed: o.Allowed, Remembered: o.Remembered, By: o.By}
	if o.Err != nil {
		entry.Error = r.Secrets.Mask(o.Err.Error())
	}
	r.append(entry)
}

func requested(r ask.Request) audit.Requested {
	return audit.Requested{ID: r.ID, Kind: r.Kind, Target: r.Target, Write: r.Write}
}
