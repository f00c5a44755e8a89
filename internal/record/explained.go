package record

import (
	"strings"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/report"
)

// ExplainedPrefix starts the category of each violation that sandbox.explain records. The
// cause follows it.
const ExplainedPrefix = "explain."

// Explained reports whether sandbox.explain recorded v. Such a violation says what exists
// on the host, and must not reach whoever chose the command without also choosing the policy.
func Explained(v report.Violation) bool { return strings.HasPrefix(v.Category, ExplainedPrefix) }

// LogDenials masks and logs what the kernel has denied. The violations are the caller's to report.
func (r *Recorder) LogDenials(denials []audit.Denied) {
	entries := make([]audit.Details, len(denials))
	for i, d := range denials {
		d.Path = r.Secrets.Mask(d.Path)
		entries[i] = d
	}
	r.append(entries...)
}
