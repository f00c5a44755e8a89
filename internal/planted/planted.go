// Package planted checks what commands have left for the host to run later. It makes one
// search of the writable folders, and gives what that finds to the checks of packages
// gitmeta and autorun.
package planted

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/isolate/isolate/internal/autorun"
	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/treesearch"
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/report"
)

// A Watch knows how things stood before commands ran. It is not safe for concurrent use.
type Watch struct {
	git      *gitmeta.Guard
	search   *treesearch.Search
	settings *autorun.Settings
	programs *autorun.Programs
	memo     string
	// lastCheck is when the last check ended, or the watch began.
	lastCheck time.Time
	// missed is a folder that the last search left out.
	missed string
}

// Start begins to watch roots, which are among the writable folders of git's survey, and
// the caller's PATH. dir is the caller's current folder. It must come before any command,
// and before the survey is recorded.
func Start(git *gitmeta.Guard, roots []string, dir string) *Watch {
	config := treesearch.Config{Roots: roots}
	if memos, err := MemoFolder(); err == nil && len(roots) > 0 {
		config.Memo = fmt.Sprintf("%s/%.16x", memos, sha256.Sum256([]byte(fmt.Sprint(roots, autorun.Edition()))))
	}
	return start(git, config, dir)
}

// StartMerge is [Start] just before d is merged. It searches only the folders that d
// writes and those above them, however many they are.
func StartMerge(git *gitmeta.Guard, d *delta.Delta, dir string) *Watch {
	root := d.Root()
	folders, err := d.Folders()
	if err != nil { // the merge will say so, but may get further
		return Start(git, []string{root}, dir)
	}
	const unlimited = 1 << 40
	return start(git, treesearch.Config{Roots: []string{root}, Enter: func(dir string) bool { return folders[dir] }, Limit: unlimited}, dir)
}

func start(git *gitmeta.Guard, config treesearch.Config, dir string) *Watch {
	git.SetPathFolders(autorun.PathFolders(os.Getenv("PATH"), dir, git.Root()))
	w := newWatch(git, config)
	found := w.search.Before()
	w.search.Save()
	w.missed = found.Missed
	git.Note(found.Matches)
	w.settings.Note(found.Matches)
	w.programs.Note()
	return w
}

func newWatch(git *gitmeta.Guard, config treesearch.Config) *Watch {
	settings := autorun.NewSettings(config.Roots, git.Started())
	config.Since = git.Started()
	config.Wanted = func(name string) bool { return gitmeta.Wanted(name) || settings.Wanted(name) }
	// Kept deltas and homes hold commands' files, but no command can reach them.
	for _, own := range xdg.All() {
		if way, err := hostpath.Resolve(own); err == nil {
			config.Skip = append(config.Skip, way.Path)
		}
	}
	return &Watch{
		git: git, search: treesearch.New(config), settings: settings, memo: config.Memo, lastCheck: time.Now(),
		programs: &autorun.Programs{Folders: git.PathFolders(), Writable: config.Roots, Granted: git.Lifted(), Since: git.Started()},
	}
}

// Check moves aside or reports what commands have planted since the last check.
func (w *Watch) Check() []report.Violation {
	// In a tree too large to cover, a fiftieth of the command's time goes to the rest.
	return w.check(min(time.Since(w.lastCheck)/50, 2*time.Second))
}

func (w *Watch) check(patience time.Duration) (violations []report.Violation) {
	found := w.search.After(patience)
	for _, f := range w.git.CheckFound(found) {
		violations = append(violations, f.Violation())
	}
	// The gravest come first, since a report holds only so many.
	violations = slices.Concat(violations, w.programs.Check(), w.settings.Check(found.Matches))
	found.Relock(w.git.LeadsToRepository)
	if found.Missed != "" && w.missed == "" {
		violations = append(violations, report.Violation{
			Kind: report.KindResource, Category: "search", Target: found.Missed,
			Detail: "the run left more than isolate can search for planted hooks and settings, such as " + found.Missed,
			Hint:   "look through it before you use git or an editor there",
		})
	}
	w.lastCheck = time.Now()
	if found.Missed != "" {
		w.missed = found.Missed
	}
	return violations
}

// Coverage returns the value of [report.Enforced.Search] for a run with these watches.
func Coverage(watches ...*Watch) string {
	switch {
	case len(watches) == 0:
		return ""
	case slices.ContainsFunc(watches, func(w *Watch) bool { return w.missed != "" }):
		return "partial"
	}
	return "complete"
}

// NoticeOnce returns what to tell the user if the search is partial, but only the first
// time that this is so for the same roots. Otherwise it returns "".
func (w *Watch) NoticeOnce() string {
	if w.missed == "" || w.memo == "" || os.MkdirAll(filepath.Dir(w.memo), 0o700) != nil || os.Mkdir(w.memo+".told", 0o700) != nil {
		return ""
	}
	return fmt.Sprintf("the search for planted hooks and settings stops at %d folders and at those it cannot read, so it can miss some, such as %s\n"+
		"  from now on only the report says so; to have all that is written to the workspace checked, use: --writes apply",
		treesearch.DefaultLimit, report.Printable(w.missed))
}

// Recover does the checks that killed launchers owe, for the workspace root or, if that is
// [gitmeta.AnyRoot], for all. records is [gitmeta.RecordFolder].
func Recover(records, root string) (violations []report.Violation, err error) {
	const patience = 10 * time.Second // nothing is known of the tree, so all of it must be read
	err = gitmeta.EachAbandoned(records, root, func(git *gitmeta.Guard) {
		violations = append(violations, newWatch(git, treesearch.Config{Roots: git.Writable()}).check(patience)...)
	})
	return violations, err
}

// MemoFolder returns the folder in which searches are remembered. It can be removed at any time.
func MemoFolder() (string, error) {
	cache, err := xdg.Cache()
	return cache + "/trees", err
}
