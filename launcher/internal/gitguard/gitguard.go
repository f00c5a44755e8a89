// Package gitguard keeps commands from leaving anything that git on the host would run.
// It protects git's hooks and configuration with mounts, and checks afterwards for what
// no mount can prevent, such as a file that did not exist. The same check finds what
// other programs on the host would run: see package planted.
//
// In a sandbox without mounts, the check also undoes what they would have prevented.
package gitguard

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/planted"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/gitguard/private"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/report"
)

// A Guard checks one sandbox's repositories. A nil Guard checks nothing.
type Guard struct {
	recorder *record.Recorder
	// callerDir is the current folder of whoever started the sandbox.
	callerDir string
	// records is the folder in which a killed run leaves its check for the next to finish.
	records    string
	recordsErr error
	copyable   copyable
	// copies is nil before [Guard.AddCopies], and backend before [Guard.Attach].
	copies  *private.Copies
	backend backend.Backend
	// gitMayHaveDied is set once a command has failed, or git was told to stop.
	gitMayHaveDied atomic.Bool

	mu     sync.Mutex
	survey *gitmeta.Guard // nil once the last check is done
	forget func()
	// watches has one for the folders that commands write directly, and then one for a merge.
	watches []*planted.Watch
}

// Plan adds git's protections to l. It returns nil if commands can write no repository.
func Plan(l *plan.Plan, recorder *record.Recorder) (*Guard, error) {
	g := &Guard{recorder: recorder, callerDir: l.Caller.Dir, forget: func() {}}
	if g.records, g.recordsErr = gitmeta.RecordFolder(); g.recordsErr == nil {
		// Before the survey, which would take what a killed run left for the user's.
		violations, err := planted.Recover(g.records, l.Root)
		g.report(violations)
		if err != nil {
			l.Noticef("cannot finish the git check of a run that was killed: %v", err)
		}
	}
	level, err := fileLevels(l)
	if err != nil {
		return nil, err
	}
	scope, unasked, err := scopeOf(l)
	if err != nil {
		return nil, err
	}
	heldBack, err := shareGitFolder(l, &scope, level)
	if err != nil {
		return nil, err
	}
	if cache, err := xdg.Cache(); err == nil {
		scope.Memos = cache + "/git-indexes"
	}
	g.survey = gitmeta.Survey(scope)
	if err := shareAlternates(l, g.survey, level); err != nil {
		return nil, err
	}
	if l.WithoutMounts {
		err = keepCopies(l, g.survey)
	} else {
		g.copyable = findCopyable(l, g.survey, heldBack, level)
		err = addMounts(l, g.survey, unasked, level)
	}
	if err != nil {
		return nil, err
	}
	if l.Policy.Ring() == 3 || l.Root == "" && len(scope.Writable) == 0 {
		return nil, nil
	}
	return g, nil
}

// Watch notes how things stand in the writable folders, and must come before the first
// command. If the workspace's writes are deferred, it is left to [Guard.WatchMerge].
func (g *Guard) Watch(deferred bool) {
	if g == nil {
		return
	}
	roots := slices.DeleteFunc(g.survey.Writable(), func(dir string) bool { return deferred && hostpath.Within(dir, g.survey.Root()) })
	watch := planted.Start(g.survey, roots, g.callerDir)
	if notice := watch.NoticeOnce(); notice != "" {
		g.recorder.Notify(notice)
	}
	g.watches = append(g.watches, watch)
	g.saveForRecovery()
}

// WatchMerge notes how things stand where d would write, and must come just before it is
// merged. d may be nil.
func (g *Guard) WatchMerge(d *delta.Delta) {
	if g == nil || d == nil || d.Disposable {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watches = append(g.watches, planted.StartMerge(g.survey, d, g.callerDir))
}

// Coverage returns the value of [report.Enforced.Search].
func (g *Guard) Coverage() string {
	if g == nil {
		return ""
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return planted.Coverage(g.watches...)
}

// saveForRecovery leaves on disk what the next run needs to do the check, should this
// process be killed.
func (g *Guard) saveForRecovery() {
	forget, err := g.forget, g.recordsErr
	if err == nil {
		forget, err = g.survey.Record(g.records)
	}
	if err == nil {
		g.forget = forget
	} else if len(g.survey.Protected) > 0 {
		g.recorder.Notify(fmt.Sprint("should isolate be killed, git's files will go unchecked: ", err))
	}
}

// Check moves aside and reports what commands have planted so far.
func (g *Guard) Check() {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.survey != nil {
		for _, watch := range g.watches {
			g.report(watch.Check())
		}
		for _, remote := range g.survey.Remotes() {
			g.recorder.Notify("the git remote " + report.Printable(remote) + " was added during the run")
		}
	}
}

// Close does the last check, once the workspace can no longer change. Later calls do nothing.
func (g *Guard) Close() {
	if g == nil || g.survey == nil {
		return
	}
	g.Check()
	g.survey = nil
	g.forget()
}

func (g *Guard) report(violations []report.Violation) {
	for _, v := range violations {
		g.recorder.Violated(v)
	}
}
