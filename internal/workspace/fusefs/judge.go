package fusefs

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// level returns the level of the file st at rel.
func (fs *filesystem) level(rel string, st *unix.Stat_t) policy.Level {
	level := fs.guard.Level(rel, beneath.IsDir(st.Mode))
	if level > policy.LevelNone && st.Nlink > 1 && st.Mode&unix.S_IFMT == unix.S_IFREG && fs.guard.Hides() {
		level = min(level, fs.links.level(fs, st))
	}
	return level
}

// shows reports whether commands see the file st at rel.
func (fs *filesystem) shows(rel string, st *unix.Stat_t) bool {
	return fs.level(rel, st) > policy.LevelNone || beneath.IsDir(st.Mode) && (fs.guard.LeadsToWritable(rel) || fs.holds(rel, fs.rulesAt(rel)))
}

func (fs *filesystem) rulesAt(rel string) policy.Dir {
	rules := fs.guard.Rules().Root()
	if rel != "." {
		for name := range strings.SplitSeq(rel, "/") {
			rules = rules.Enter(name)
		}
	}
	return rules
}

// holds reports whether a hidden folder holds something that is not.
func (fs *filesystem) holds(rel string, rules policy.Dir) bool {
	if !rules.Reachable() {
		return false
	}
	entries, _ := fs.root.List(rel) // what cannot be listed stays hidden
	return slices.ContainsFunc(entries, func(e beneath.Entry) bool {
		if e.Type != unix.S_IFDIR {
			return rules.File(e.Name) > policy.LevelNone
		}
		sub := rules.Enter(e.Name)
		return sub.Level() > policy.LevelNone || fs.holds(beneath.Join(rel, e.Name), sub)
	})
}

// mayCreate judges a name that is about to be taken in dir.
func (fs *filesystem) mayCreate(dir *opened, name string, isDir bool) error {
	rel := beneath.Join(dir.rel, name)
	level := fs.guard.Level(rel, isDir)
	if level < policy.LevelWrite && (!isDir || !fs.guard.LeadsToWritable(rel)) {
		// A denial under a read rule explains itself; one for a name that is not there does not.
		if rule := fs.guard.Rules().Winner(rel, isDir); rule.Level < policy.LevelRead {
			fs.violated(report.Violation{
				Kind: report.KindPath, Category: "create", Target: fs.guard.Root() + "/" + rel,
				Detail: fmt.Sprintf("denied: create %s: %s", rel, rule), Hint: fs.newSourceHint(dir, name, isDir),
			})
		}
		return unix.EACCES
	}
	if st, err := dir.fd.Lstat(name); err == nil && fs.level(rel, &st) < policy.LevelWrite {
		return unix.EACCES
	}
	return nil
}

// newSourceHint names the way to add a source file that a merge would take. It cannot be
// created here: the command would read whatever the host wrote into it during the run.
func (fs *filesystem) newSourceHint(dir *opened, name string, isDir bool) string {
	newSource, _ := fs.guard.NewSource(fs.root) // after an error it allows nothing
	if _, err := dir.fd.Lstat(name); isDir || err == nil || !newSource.Allows(beneath.Join(dir.rel, name)) {
		return ""
	}
	return "add new source code under such a name with: --writes apply"
}

// mayTake judges an entry of dir that is about to be removed or moved.
func (fs *filesystem) mayTake(dir *opened, name string) (st unix.Stat_t, err error) {
	rel := beneath.Join(dir.rel, name)
	st, err = dir.fd.Lstat(name)
	switch {
	case err != nil:
	case !fs.shows(rel, &st):
		err = unix.ENOENT
	case fs.level(rel, &st) < policy.LevelWrite:
		err = unix.EACCES
	}
	return st, err
}

// movesWhole reports whether all in the folder from is writable, and would be at
// to. Moving anything else would take it out of its rule, or bring it under one.
func (fs *filesystem) movesWhole(from, to string) bool {
	if fs.guard.CapsBeneath(from) || fs.guard.CapsBeneath(to) {
		return false
	}
	return fs.allWritable(from, fs.rulesAt(from), fs.rulesAt(to))
}

func (fs *filesystem) allWritable(rel string, from, to policy.Dir) bool {
	if min(from.Level(), to.Level()) < policy.LevelWrite {
		return false
	}
	if from.Uniform() && to.Uniform() {
		return true
	}
	entries, err := fs.root.List(rel)
	return err == nil && !slices.ContainsFunc(entries, func(e beneath.Entry) bool {
		if e.Type != unix.S_IFDIR {
			return min(from.File(e.Name), to.File(e.Name)) < policy.LevelWrite
		}
		return !fs.allWritable(beneath.Join(rel, e.Name), from.Enter(e.Name), to.Enter(e.Name))
	})
}

// links knows which files with several names have a hidden one. Only a walk finds
// a file's other names, so there is one when such a file first turns up, and again
// when one has changed since.
type links struct {
	mu       sync.Mutex
	surveyed int64 // when the last walk began, by the clock of file times
	linked   map[workspace.Inode]policy.Level
	// cleared has the state in which a file was known to have no hidden name.
	cleared map[workspace.Inode]linkState
}

type linkState struct {
	ctime unix.Timespec
	names int64
}

func linkStateOf(st *unix.Stat_t) linkState { return linkState{st.Ctim, int64(st.Nlink)} }

func (l *links) level(fs *filesystem, st *unix.Stat_t) policy.Level {
	l.mu.Lock()
	defer l.mu.Unlock()
	inode := workspace.Inode{Dev: st.Dev, Ino: st.Ino}
	if l.cleared[inode] == linkStateOf(st) {
		return policy.LevelWrite
	}
	if st.Ctim.Nano() >= l.surveyed {
		var now unix.Timespec
		err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now)
		survey, surveyErr := fs.guard.Survey(fs.root, false)
		if err != nil || surveyErr != nil {
			return policy.LevelNone
		}
		l.surveyed, l.linked = now.Nano(), survey.Linked
	}
	if level, ok := l.linked[inode]; ok {
		return level
	}
	l.clear(st)
	return policy.LevelWrite
}

func (l *links) clear(st *unix.Stat_t) {
	if l.cleared == nil {
		l.cleared = map[workspace.Inode]linkState{}
	}
	l.cleared[workspace.Inode{Dev: st.Dev, Ino: st.Ino}] = linkStateOf(st)
}

// written spares a walk after a write to the file open as fd. That was judged when
// it was opened, so it must have gained no name since.
func (l *links) written(fd int) {
	var st unix.Stat_t
	if unix.Fstat(fd, &st) == nil && st.Nlink > 1 {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.cleared[workspace.Inode{Dev: st.Dev, Ino: st.Ino}].names == int64(st.Nlink) {
			l.clear(&st)
		}
	}
}

// changed spares a walk after an allowed request has changed the file open as fd.
func (l *links) changed(fd int) {
	var st unix.Stat_t
	if unix.Fstat(fd, &st) == nil {
		l.changedTo(&st)
	}
}

// changedTo is changed for a caller that has the file's new attributes.
func (l *links) changedTo(st *unix.Stat_t) {
	if st.Nlink > 1 && st.Mode&unix.S_IFMT == unix.S_IFREG {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.clear(st)
	}
}
