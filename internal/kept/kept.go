// Package kept reviews and merges a delta whose sandbox has ended, with the checks that the
// sandbox would have made: of git's history, and of what the merge leaves for the host to run.
package kept

import (
	"os"
	"slices"

	"github.com/isolate/isolate/internal/githistory"
	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/planted"
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/report"
)

// Result is what became of a delta that was committed.
type Result struct {
	Violations []report.Violation
	// Notice is a remark for the user, and may be empty.
	Notice string
	// Kept is set if the delta is still there, and Unmerged if it has something that was to
	// be merged.
	Kept, Unmerged bool
}

// Commit merges what is chosen of a locked delta, and closes it. With force, the delta wins its
// conflicts, and may bring commits that delete hidden files. A merge that stops halfway is no
// error, but a violation. The result has violations beside an error too.
func Commit(d *delta.Delta, force bool) (Result, error) {
	history, _ := Review(d) // the merge meets the same error, and explains it
	if history.LostHidden && !force {
		d.Close()
		notice := "nothing was merged\nmerge it all the same with: isolate delta commit --force " + d.Arguments()
		return Result{Violations: history.Violations, Notice: notice, Kept: true, Unmerged: true}, nil
	}
	checkGit := watchGit(d)
	outcome, err := d.Commit(force)
	if err != nil && (!outcome.Kept || outcome.Merged == 0 && !d.Interrupted()) {
		return Result{Violations: checkGit(), Kept: outcome.Kept, Unmerged: outcome.Kept}, err
	}
	violations, notice := d.Explain(outcome, err)
	return Result{
		Violations: slices.Concat(violations, checkGit(), history.Violations), Notice: report.Printable(notice),
		Kept: outcome.Kept, Unmerged: len(violations) > 0,
	}, nil
}

// watchGit returns the check that moves aside whatever a merge brought in that the
// host would run, as after a run with direct writes.
func watchGit(d *delta.Delta) (check func() []report.Violation) {
	if d.OpenGit {
		return func() []report.Violation { return nil }
	}
	var recovered []report.Violation
	records, err := gitmeta.RecordFolder()
	if err == nil {
		recovered, _ = planted.Recover(records, d.Root()) // gc reports what cannot be finished
	}
	guard := gitmeta.Survey(gitmeta.Scope{Root: d.Root(), Lifted: d.Granted(), Environ: os.Environ()})
	dir, _ := os.Getwd() // then only the workspace is where a relative PATH starts
	watch := planted.StartMerge(guard, d, dir)
	forget := func() {}
	if err == nil {
		if remove, err := guard.Record(records); err == nil {
			forget = remove
		}
	}
	return func() []report.Violation {
		defer forget()
		return append(recovered, watch.Check()...)
	}
}

// Review returns what a merge of what is chosen would bring into git's index and refs.
func Review(d *delta.Delta) (githistory.Result, error) {
	scope, err := githistory.ScopeOf(d)
	if err != nil {
		return githistory.Result{}, err
	}
	return githistory.Review(d, scope)
}
