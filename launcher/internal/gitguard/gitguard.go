// Package gitguard keeps commands from leaving anything that git on the host would run.
// It protects git's hooks and configuration with mounts, and checks afterwards for what
// no mount can prevent, such as a file that did not exist.
package gitguard

import (
	"fmt"
	"sync"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/report"
)

// A Guard checks one sandbox's repositories. A nil Guard checks nothing.
type Guard struct {
	recorder *record.Recorder
	// records is the folder in which a killed run leaves its check for the next to finish.
	records    string
	recordsErr error

	mu     sync.Mutex
	survey *gitmeta.Guard // nil once the last check is done
	forget func()
}

// Plan adds git's protections to l. It returns nil if commands can write no repository.
func Plan(l *plan.Plan, recorder *record.Recorder) (*Guard, error) {
	g := &Guard{recorder: recorder, forget: func() {}}
	if g.records, g.recordsErr = gitmeta.RecordFolder(); g.recordsErr == nil {
		// Before the survey, which would take what a killed run left for the user's.
		findings, err := gitmeta.Recover(g.records, l.Root)
		g.report(findings)
		if err != nil {
			l.Noticef("cannot finish the git check of a run that was killed: %v", err)
		}
	}
	level, err := fileLevels(l)
	if err != nil {
		return nil, err
	}
	scope, unasked, err := scopeOf(l, level)
	if err != nil {
		return nil, err
	}
	if cache, err := xdg.Cache(); err == nil {
		scope.Memos = cache + "/git-indexes"
	}
	g.survey = gitmeta.Survey(scope)
	if err := addMounts(l, g.survey, unasked, level); err != nil {
		return nil, err
	}
	if l.Policy.Ring() == 3 || l.Root == "" && len(scope.Writable) == 0 {
		return nil, nil
	}
	return g, nil
}

// SaveForRecovery leaves on disk what the next run needs to do the check, should this
// process be killed. It must come before the first command.
func (g *Guard) SaveForRecovery() {
	if g == nil {
		return
	}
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
		g.report(g.survey.Check())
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

func (g *Guard) report(findings []gitmeta.Finding) {
	for _, f := range findings {
		if f.Warning {
			g.recorder.Notify(report.Printable(f.Detail) + "\n  " + f.Hint)
		} else {
			g.recorder.Violated(f.Violation())
		}
	}
}
