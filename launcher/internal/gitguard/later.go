package gitguard

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/launcher/internal/plan"
)

// CheckLater fails if a resolved host path could not be added to the running sandbox
// without a mount that protects git. Otherwise it returns the config files that it would show.
func CheckLater(l *plan.Plan, path string, writable bool) (configs []string, err error) {
	// With each folder above path in scope, the survey also finds a repository that path is in.
	scope := gitmeta.Scope{Root: l.Root, Environ: l.Caller.Environ}
	for dir := path; dir != "/"; dir = filepath.Dir(dir) {
		scope.Writable = append(scope.Writable, dir)
	}
	survey := gitmeta.Survey(scope)
	if slices.ContainsFunc(survey.Redacted, func(f gitmeta.Redacted) bool { return hostpath.Within(f.Path, path) }) {
		return nil, errors.New("a git config there holds a login, which can be covered only at the start")
	}
	if writable && (survey.Covers(path) || slices.Contains(strings.Split(path, "/"), ".git")) {
		return nil, ErrProtected
	}
	fromRoot := strings.Repeat("../", strings.Count(l.Root, "/")) + path
	if writable && survey.HoldsProtected(filepath.Clean(fromRoot)) {
		return nil, errors.New("it holds git's hooks or settings, which can be protected only at the start")
	}
	return slices.DeleteFunc(survey.ConfigFiles(), func(file string) bool { return !hostpath.Within(file, path) }), nil
}

// ErrProtected is the error of [CheckLater] for a write to git's own files.
var ErrProtected = errors.New("git on the host would run or obey what is written there")

// WatchLater returns a guard that checks for what commands plant in one more folder. It
// must come before they can write there.
func WatchLater(l *plan.Plan, recorder *record.Recorder, dir string) *Guard {
	g := &Guard{recorder: recorder, callerDir: l.Caller.Dir, forget: func() {}}
	g.records, g.recordsErr = gitmeta.RecordFolder()
	g.survey = gitmeta.Survey(gitmeta.Scope{Writable: []string{dir}, Lifted: []string{dir}, Environ: l.Caller.Environ})
	g.Watch(false)
	return g
}
