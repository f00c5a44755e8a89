// Package githistory finds what commands have left in git's index and refs that the user must
// know of: another version of a protected file, which git on the host would write out and
// then run, or the deletion of a file that was only hidden. It changes nothing.
package githistory

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/gitstore"
	"github.com/isolate/isolate/report"
)

// timeLimit bounds one check of all repositories. What is left by then is reported as unread.
const timeLimit = 20 * time.Second

// Scope says what to look for.
type Scope struct {
	Repositories []gitmeta.Repository
	// Hidden, unless nil, reports whether the file rules keep commands from reading a host file.
	Hidden func(path string) bool
	// NoteCommits asks for [Result.Committed].
	NoteCommits bool
}

// Result is what a check found.
type Result struct {
	Violations []report.Violation
	// LostHidden is set if a violation is the deletion of a hidden file, or may conceal one.
	LostHidden bool
	// Committed is set if a branch has a commit that was made since the watch began, and
	// Unsigned if that has no signature.
	Committed, Unsigned bool
}

// A Watch knows the refs and indexes as they were. It is not safe for concurrent use.
type Watch struct {
	scope   Scope
	started time.Time
	repos   []*watched
}

// watched is one repository in which there is something to look for.
type watched struct {
	gitmeta.Repository
	format gitstore.Format
	last   state
}

// Start notes how the repositories stand on the host. It reads nothing of one in which there
// is nothing to look for. Close the watch when done.
func Start(scope Scope) *Watch {
	w := &Watch{scope: scope, started: time.Now()}
	for _, repository := range scope.Repositories {
		if len(repository.Protected) > 0 || scope.Hidden != nil || scope.NoteCommits {
			r := &watched{Repository: repository, format: gitstore.Format(repository.HashSize())}
			r.last = r.read(gitstore.Host{})
			w.repos = append(w.repos, r)
		}
	}
	return w
}

// Close releases the files that the watch holds.
func (w *Watch) Close() {
	for _, r := range w.repos {
		r.last.close()
	}
	w.repos = nil
}

// Check reports what is new on the host since the start or the last check.
func (w *Watch) Check() Result { return w.compare(gitstore.Host{}) }

// compare reports what is new in files, and takes that for the state to compare with next.
func (w *Watch) compare(files gitstore.Files) (result Result) {
	deadline := time.Now().Add(timeLimit)
	for _, r := range w.repos {
		now := r.read(files)
		if now.newError(r.last) != nil || !now.equal(r.last) {
			c := &comparison{watched: r, watch: w, files: files, now: now, result: &result}
			c.run(deadline)
			now.distrustRewritten()
		}
		r.last.close()
		r.last = now
	}
	return result
}

// state is a repository's refs and indexes at one moment.
type state struct {
	refs gitstore.RefFiles
	// indexes has an index for each of refs.Worktrees that has one.
	indexes map[string]index
	err     error
	// denied holds what could not be read for lack of permission.
	denied denials
}

// index is an open index file. Git replaces an index by renaming, so the open file keeps the
// old content, and need not be read unless there is something to compare.
type index struct {
	file  *os.File
	stamp stamp
}

// stamp changes whenever an index does.
type stamp struct {
	inode         uint64
	size, changed int64
	// checksum is the end of the file, where git puts the hash of all before it.
	checksum string
	// shared holds the times of the shared indexes, which can change on their own.
	shared string
}

func (r *watched) read(files gitstore.Files) state {
	s := state{indexes: map[string]index{}, denied: denials{}}
	files = notingDenials{files, s.denied}
	s.refs, s.err = gitstore.ReadRefFiles(files, r.Common)
	for _, own := range s.refs.Worktrees {
		f, err := files.Open(r.Common + "/" + own + "index")
		if err != nil {
			if !gitstore.Absent(err) {
				s.err = gitstore.Graver(s.err, err)
			}
			continue
		}
		st, end := statOf(f), make([]byte, r.format)
		_, _ = f.ReadAt(end, st.Size-int64(r.format)) // a file this short is found damaged when it is read
		s.indexes[own] = index{f, stamp{st.Ino, st.Size, st.Ctim.Nano(), string(end), sharedStamps(files, r.Common+"/"+own)}}
	}
	return s
}

func statOf(f *os.File) (st unix.Stat_t) {
	_ = unix.Fstat(int(f.Fd()), &st) // it does not fail on an open file
	return st
}

func sharedStamps(files gitstore.Files, dir string) (stamps string) {
	names, _ := files.List(dir) // reading the refs has reported a failure
	for _, name := range names {
		if !strings.HasPrefix(name, "sharedindex.") {
			continue
		}
		if f, err := files.Open(dir + name); err == nil {
			stamps += fmt.Sprintln(statOf(f).Ctim)
			f.Close()
		}
	}
	return stamps
}

func (s state) equal(other state) bool {
	for own, index := range s.indexes {
		if index.stamp != other.indexes[own].stamp {
			return false
		}
	}
	return s.refs.Equal(other.refs)
}

// distrustRewritten keeps an index that changed while it was checked from passing for checked.
func (s state) distrustRewritten() {
	for own, index := range s.indexes {
		if st := statOf(index.file); st.Ctim.Nano() != index.stamp.changed {
			index.stamp.checksum = ""
			s.indexes[own] = index
		}
	}
}

func (s state) close() {
	for _, index := range s.indexes {
		index.file.Close()
	}
}

// intact reports whether the file still has the content that it had when it was opened. A
// command could have written it in place.
func (i index) intact(format gitstore.Format) bool {
	if i.file == nil || i.stamp.size > 512<<20 {
		return false
	}
	hash := format.NewHash()
	_, err := io.Copy(hash, io.NewSectionReader(i.file, 0, i.stamp.size-int64(format)))
	return err == nil && statOf(i.file).Size == i.stamp.size && string(hash.Sum(nil)) == i.stamp.checksum
}
