package delta

import (
	"fmt"
	"slices"
	"strings"

	"github.com/isolate/isolate/report"
)

// maxListed keeps the way forward on the screen when thousands of paths failed.
const maxListed = 100

// Explain turns what [Delta.Commit] returned into violations, of which the last
// says what to do next, and into a remark that may be empty.
func (d *Delta) Explain(out Outcome, err error) (violations []report.Violation, notice string) {
	if n := len(out.Dropped); n > 0 {
		notice = "special files are not merged: " + strings.Join(out.Dropped[:min(n, 5)], ", ")
		if n > 5 {
			notice += fmt.Sprintf(" and %d more", n-5)
		}
	}
	violations = slices.Clone(out.Violations[:min(len(out.Violations), maxListed)])
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n") // a violation has one line, and its own hint
		violations = append(violations, report.Violation{
			Kind: report.KindResource, Category: "merge", Target: d.Root(), Detail: "the merge stopped: " + cause,
			Hint: fmt.Sprintf("the rest is kept as delta %[1]s; finish with: isolate delta commit %[2]s", d.id, d.Arguments()),
		})
		return violations, notice
	}
	if len(violations) == 0 {
		return nil, notice
	}
	last := &violations[len(violations)-1]
	if more := len(out.Violations) - len(violations); more > 0 {
		last.Detail += fmt.Sprintf(" (and %d more)", more)
	}
	switch {
	case last.Kind == report.KindConflict:
		last.Hint = fmt.Sprintf("nothing was merged; see: isolate delta diff %[1]s; overwrite the host's changes with: isolate delta commit --force %[1]s", d.Arguments())
	case d.chosen != nil:
		last.Hint = "the rest of what was chosen was merged; see what is left with: isolate delta diff --summary " + d.id
	default:
		last.Hint = fmt.Sprintf("the rest was merged; what was refused may exist only in %[1]s; save it with: cp -r %[1]s DIR; then: isolate delta discard %[2]s", d.Upper(), d.id)
	}
	return violations, notice
}
