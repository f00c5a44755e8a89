// Package history checks what a sandbox's commands put in git's index and refs, and says when
// a commit was made without a step that the user's git config asks for.
package history

import (
	"fmt"
	"strings"
	"sync"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/githistory"
	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/report"
)

// A Guard checks one sandbox's repositories. A nil Guard checks nothing.
type Guard struct {
	recorder *record.Recorder
	scope    githistory.Scope

	mu    sync.Mutex
	watch *githistory.Watch
	// skipped holds the steps of a commit that the user has not yet been told of.
	skipped    gitmeta.CommitSteps
	lostHidden bool
}

// Start notes how the repositories stand, and must come before the first command. With
// openGit, which protects nothing, it finds the workspace's repositories by itself.
func Start(l *plan.Plan, repositories []gitmeta.Repository, openGit bool, recorder *record.Recorder) (*Guard, error) {
	scope := githistory.Scope{Repositories: repositories}
	if l.Root != "" && len(l.Policy.Rules()) > 0 {
		rules, err := l.Policy.FileRules(l.Root)
		if err != nil {
			return nil, err
		}
		scope.Hidden = githistory.HiddenBy(rules, l.Root)
		if openGit && scope.Hidden != nil {
			scope.Repositories = githistory.Unprotected(gitmeta.Survey(gitmeta.Scope{Root: l.Root}))
		}
		scope.Repositories = githistory.WithNested(scope.Repositories, l.Root, rules, l.HiddenFiles)
	}
	if len(scope.Repositories) == 0 {
		return nil, nil
	}
	g := &Guard{recorder: recorder, scope: scope}
	if g.skipped = l.SkippedCommitSteps(); g.skipped.Sign || g.skipped.Hooks != "" || len(g.skipped.Filters) > 0 {
		g.scope.NoteCommits = true
	}
	g.watch = githistory.Start(g.scope)
	return g, nil
}

// Check reports what is new on the host since the last check. It returns whether that has
// the deletion of a hidden file.
func (g *Guard) Check() (lostHidden bool) {
	if g == nil {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	result := g.watch.Check()
	g.report(result)
	return result.LostHidden
}

// Review checks a delta that is about to be merged or kept, and returns whether it must be
// kept. What is merged is left for [Guard.Close] to report.
func (g *Guard) Review(d *delta.Delta, merging bool) (keep bool) {
	if g == nil || merging && g.scope.Hidden == nil {
		return false
	}
	result, err := githistory.Review(d, g.scope)
	if err != nil || merging && !result.LostHidden {
		return false // a delta that cannot be compared cannot be merged either, and that is reported
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.report(result)
	return true
}

// Close does the last check, once the workspace can no longer change. Later calls do nothing.
func (g *Guard) Close() {
	if g != nil {
		g.Check()
		g.watch.Close()
	}
}

// LostHidden reports whether any check has found the deletion of a hidden file.
func (g *Guard) LostHidden() bool {
	if g == nil {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.lostHidden
}

func (g *Guard) report(result githistory.Result) {
	for _, v := range result.Violations {
		g.recorder.Violated(v)
	}
	g.lostHidden = g.lostHidden || result.LostHidden
	if !result.Committed {
		return
	}
	const start = "a commit was made during the run, and git inside "
	if hooks := g.skipped.Hooks; hooks != "" {
		g.recorder.Notify(fmt.Sprintf(start+"does not run the hooks that your git config names in core.hooksPath\n  show them with: --ro %s", report.Printable(danger.Quote(hooks))))
	}
	if filters := g.skipped.Filters; len(filters) > 0 {
		g.recorder.Notify(fmt.Sprintf(start+"lacks the filters that your git config requires: %s\n  a file that uses one is stored unfiltered; on the host, run: git add --renormalize .", report.Printable(strings.Join(filters, ", "))))
	}
	if g.skipped.Sign && result.Unsigned {
		g.recorder.Notify(start + "does not sign, though your git config sets commit.gpgSign\n  sign it on the host with: git commit --amend --no-edit\n  or, if you sign with an SSH key, run with: --ssh-agent")
	}
	g.skipped = gitmeta.CommitSteps{Sign: g.skipped.Sign && !result.Unsigned}
}
