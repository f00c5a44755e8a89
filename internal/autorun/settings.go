// Package autorun finds what commands have left for the host to run without being asked,
// other than through git: the settings of shells, editors and coding agents, and programs
// that take the place of others on PATH.
//
// Every file that it reads may have been written by a hostile command.
package autorun

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/treesearch"
	"github.com/isolate/isolate/report"
)

// The categories of this package's violations. They say what a command did, and not what
// it was refused.
const (
	CategorySettings = "autorun"
	CategoryProgram  = "shadowed_program"
)

// maxFiles bounds the work for one pattern in one folder, which symlinks could make endless.
const maxFiles = 2000

// Settings watches the files of the rules. Commands have good reason to edit them, so a
// change is reported and left in place. It is not safe for concurrent use.
type Settings struct {
	roots []string
	since int64
	// byName has the patterns by their first name, and wild those where that holds a *.
	byName map[string][]pattern
	wild   []pattern
	// known has the last fingerprint of each file.
	known map[string]string
}

type pattern struct{ program, first, rest string }

// NewSettings returns a watch over roots, which commands may write from the time since,
// in Unix nanoseconds.
func NewSettings(roots []string, since int64) *Settings {
	s := &Settings{roots: roots, since: since, byName: make(map[string][]pattern, 100), known: map[string]string{}}
	for _, r := range rules {
		for text := range strings.FieldsSeq(r.patterns) {
			first, rest, _ := strings.Cut(text, "/")
			if p := (pattern{r.program, first, rest}); strings.Contains(first, "*") {
				s.wild = append(s.wild, p)
			} else {
				s.byName[first] = append(s.byName[first], p)
			}
		}
	}
	return s
}

// Edition returns a text that changes whenever [Settings.Wanted] does.
func Edition() string {
	var text strings.Builder
	for _, r := range rules {
		text.WriteString(r.patterns + " ")
	}
	return text.String()
}

// Wanted reports whether a search must find the files and folders of this name.
func (s *Settings) Wanted(name string) bool { return len(s.patternsFor(name)) > 0 }

func (s *Settings) patternsFor(name string) []pattern {
	found := slices.Clip(s.byName[name])
	for _, p := range s.wild {
		if matches(p.first, name) {
			found = append(found, p)
		}
	}
	return found
}

// matches takes a pattern with at most one *.
func matches(pattern, name string) bool {
	prefix, suffix, wild := strings.Cut(pattern, "*")
	rest, ok := strings.CutPrefix(name, prefix)
	return ok && (rest == "" && !wild || wild && strings.HasSuffix(rest, suffix))
}

// Note remembers the files as they are before commands run.
func (s *Settings) Note(found []treesearch.Match) {
	for _, m := range found {
		s.eachFile(m, func(file, _ string) { s.known[file] = fingerprint(file) })
	}
}

// Check reports each file that is new or has changed since it was last seen.
func (s *Settings) Check(found []treesearch.Match) (violations []report.Violation) {
	for _, m := range found {
		s.eachFile(m, func(file, program string) {
			before, seen := s.known[file]
			now := fingerprint(file)
			s.known[file] = now
			if now != before && (seen || m.Covered || changedSince(file, s.since)) {
				violations = append(violations, report.Violation{
					Kind: report.KindProtectedFile, Category: CategorySettings, Target: file,
					Detail: file + " was changed, and " + program + " on the host can run what it says", Hint: "read it before you go on",
				})
			}
		})
	}
	return violations
}

func (s *Settings) eachFile(m treesearch.Match, visit func(file, program string)) {
	if s.inDependency(m.Dir) {
		return
	}
	for _, name := range m.Names {
		for _, p := range s.patternsFor(name) {
			left := maxFiles
			expand(path.Join(m.Dir, name), p.rest, &left, func(file string) { visit(file, p.program) })
		}
	}
}

// inDependency reports whether dir is part of an installed package. Many ship their
// authors' settings, but nobody works in those folders.
func (s *Settings) inDependency(dir string) bool {
	return !slices.ContainsFunc(s.roots, func(root string) bool {
		return hostpath.Within(dir, root) && !slices.ContainsFunc(strings.Split(dir[len(root):], "/"), treesearch.HoldsDependencies)
	})
}

// expand visits the files that the rest of a pattern leads to from at. It follows symlinks,
// as the programs do. A folder that it cannot read, or not to the end, is visited itself.
func expand(at, rest string, left *int, visit func(file string)) {
	*left--
	next, after, _ := strings.Cut(rest, "/")
	if next != "" && !strings.Contains(next, "*") {
		expand(at+"/"+next, after, left, visit)
		return
	}
	info, err := os.Stat(at)
	if err != nil || !info.IsDir() {
		if _, err := os.Lstat(at); err == nil && rest == "" {
			visit(at)
		}
		return
	}
	if unix.Access(at, unix.R_OK) != nil {
		visit(at)
	}
	for _, e := range hostpath.List(at) {
		switch {
		case *left <= 0:
			visit(at)
			return
		case e.IsDir() && (e.Name() == "__pycache__" || treesearch.HoldsDependencies(e.Name())):
		case next == "" || matches(next, e.Name()):
			expand(at+"/"+e.Name(), after, left, visit)
		}
	}
}

// fingerprint is never empty, and changes with what a file holds. For a small file it stays
// the same when that is only touched, or written again as it was.
func fingerprint(file string) string {
	const small = 1 << 20
	var st unix.Stat_t
	if unix.Stat(file, &st) != nil {
		target, _ := os.Readlink(file) // if it is no symlink, it is gone
		return "link " + target
	}
	stamp := stampOf(file)
	if st.Mode&unix.S_IFMT != unix.S_IFREG || st.Size > small {
		return stamp
	}
	f, err := os.OpenFile(file, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return stamp
	}
	defer f.Close()
	data := make([]byte, st.Size)
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return stamp
	} else if _, err := io.ReadFull(f, data); err != nil {
		return stamp
	}
	if strings.HasSuffix(file, "/.idea/workspace.xml") {
		data = runComponents(string(data))
	}
	return fmt.Sprintf("%t %x", st.Mode&0o111 != 0, sha256.Sum256(data))
}

// runComponents returns the parts of a JetBrains workspace.xml that can start a program. An
// open IDE rewrites the others all the time.
func runComponents(text string) (kept []byte) {
	for component := range strings.SplitSeq(text, "\n  <component ") {
		// A character reference could spell either name.
		name, _, _ := strings.Cut(component, ">")
		if strings.Contains(component, "RunManager") || strings.Contains(component, "ProjectStartup") ||
			strings.Contains(name, "&") || strings.Contains(component, "<component") {
			kept = append(kept, component...)
		}
	}
	return kept
}

// changedSince goes by the ctime of the file, and of the symlink if it is one.
func changedSince(file string, since int64) bool {
	var st unix.Stat_t
	return unix.Lstat(file, &st) == nil && st.Ctim.Nano() >= since || unix.Stat(file, &st) == nil && st.Ctim.Nano() >= since
}
