package gitstore

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// maxRefBytes and maxRefFiles bound what is read of one repository's refs.
	maxRefBytes, maxRefFiles = 128 << 20, 200_000
	// maxSymbolic is one more than the symbolic refs that git follows in a row.
	maxSymbolic = 6
)

// notRefs are the files at the top of a git folder that git writes for other purposes. Git
// takes any other file there for a ref, as it does ORIG_HEAD.
var notRefs = [...]string{
	"index", "config", "description", "commondir", "gitdir", "shallow",
	"COMMIT_EDITMSG", "TAG_EDITMSG", "MERGE_MSG", "SQUASH_MSG", "MERGE_RR",
}

// idLists are files in which each line can name objects that git will check out. The number
// says how many of a line's first words do.
var idLists = [...]struct {
	file  string
	words int
}{
	{"FETCH_HEAD", 1}, {"MERGE_HEAD", 1}, {"logs/refs/stash", 2}, {"info/grafts", 64},
	{"rebase-merge/git-rebase-todo", 3}, {"rebase-merge/autostash", 1}, {"rebase-merge/orig-head", 1},
	{"rebase-apply/autostash", 1}, {"rebase-apply/orig-head", 1}, {"sequencer/head", 1},
}

// RefFiles holds the files that make up a repository's refs. They are not parsed, so that
// finding out that nothing changed is cheap.
type RefFiles struct {
	// Worktrees holds, relative to the common git folder, the start of the paths of each work
	// tree's own files: "" and "worktrees/NAME/".
	Worktrees []string
	// Shallow lists the commits whose parents a shallow clone lacks.
	Shallow string

	content map[string]string
}

// refReader collects [RefFiles].
type refReader struct {
	RefFiles
	files       Files
	dir         string
	bytes, seen int64
	err         error
}

// ReadRefFiles reads the refs of the common git folder dir and of its linked worktrees.
// After an error, the result has what could be read.
func ReadRefFiles(files Files, dir string) (RefFiles, error) {
	r := refReader{files: files, dir: dir, RefFiles: RefFiles{Worktrees: []string{""}, content: map[string]string{}}}
	for _, name := range r.list("worktrees") {
		r.Worktrees = append(r.Worktrees, "worktrees/"+name+"/")
	}
	for _, own := range r.Worktrees {
		// Loose refs come before packed-refs, into which git may be moving them.
		r.walk(own + "refs")
		for _, name := range r.list(own) {
			switch {
			case name == "reftable":
				r.walk(own + name)
			case name == "logs" || name == "info" || name == "sequencer" || strings.HasPrefix(name, "rebase-"):
				r.addLists(own, name)
			case name != "objects" && !strings.Contains(name, ".") && !slices.Contains(notRefs[:], name):
				r.add(own + name)
			}
		}
	}
	r.add("shallow")
	r.Shallow = r.content["shallow"]
	delete(r.content, "shallow")
	return r.RefFiles, r.err
}

func (r *refReader) fail(err error) { r.err = Graver(r.err, err) }

// Graver returns the first error, unless that is nil, or is a lack of permission while the
// second is of another kind. A caller that excuses the former then overlooks no other.
func Graver(first, second error) error {
	if first == nil || second != nil && errors.Is(first, fs.ErrPermission) && !errors.Is(second, fs.ErrPermission) {
		return second
	}
	return first
}

// spend counts one more file or folder, and reports whether it may still be read.
func (r *refReader) spend() bool {
	if r.seen++; r.seen > maxRefFiles {
		r.fail(fmt.Errorf("%s/refs: %w", r.dir, errTooLarge))
	}
	return r.seen <= maxRefFiles
}

func (r *refReader) list(rel string) []string {
	if !r.spend() {
		return nil
	}
	names, err := list(r.files, path.Join(r.dir, rel))
	r.fail(err)
	slices.Sort(names)
	return names
}

func (r *refReader) addLists(own, folder string) {
	for _, l := range idLists {
		if strings.HasPrefix(l.file, folder+"/") {
			r.add(own + l.file)
		}
	}
}

func (r *refReader) walk(rel string) {
	for _, name := range r.list(rel) {
		if strings.HasSuffix(name, ".lock") {
			continue
		}
		if isFolder := r.add(rel + "/" + name); isFolder {
			r.walk(rel + "/" + name)
		}
	}
}

// add reads a file, and the file that it leads to if it is a symbolic ref.
func (r *refReader) add(rel string) (isFolder bool) {
	if _, done := r.content[rel]; done || !r.spend() {
		return false
	}
	text, err := readFile(r.files, r.dir+"/"+rel, maxRefBytes-r.bytes)
	if errors.Is(err, unix.EISDIR) {
		return true
	}
	r.fail(err)
	if text != "" {
		r.content[rel] = text
		r.bytes += int64(len(rel) + len(text))
	}
	if target := symbolicTarget(text); target != "" && !strings.Contains(target, "..") {
		r.add(worktreeOf(rel) + target)
		r.add(target)
	}
	return false
}

// symbolicTarget returns the name that a ref's text leads to, or "".
func symbolicTarget(text string) string {
	target, ok := strings.CutPrefix(text, "ref:")
	if !ok {
		return ""
	}
	target, _, _ = strings.Cut(target, "\x00")
	return strings.TrimSpace(target)
}

// worktreeOf returns the element of [RefFiles.Worktrees] that a path lies in.
func worktreeOf(rel string) string {
	if parts := strings.SplitN(rel, "/", 3); len(parts) == 3 && parts[0] == "worktrees" {
		return parts[0] + "/" + parts[1] + "/"
	}
	return ""
}

// Equal reports whether both hold the same refs in the same files.
func (r RefFiles) Equal(other RefFiles) bool { return maps.Equal(r.content, other.content) }

// Ref is where a name leads.
type Ref struct {
	ID ID
	// Symbolic is set if it leads there through another name.
	Symbolic bool
}

// Refs returns what each name leads to. The names of a linked worktree's own refs start with
// "worktrees/NAME/". In a file that lists objects, such as the stash's log, each has the name
// "FILE (ID)". Text that git could not take for a ref is left out.
func (r RefFiles) Refs(format Format) (map[string]Ref, error) {
	texts := map[string]string{}
	for line := range strings.Lines(r.content["packed-refs"]) {
		if n := 2 * int(format); len(line) > n && format.parse(line) != "" {
			texts[strings.TrimSuffix(line[n+1:], "\n")] = line[:n]
		}
	}
	maps.Copy(texts, r.content)
	delete(texts, "packed-refs")
	var err error
	for _, own := range r.Worktrees {
		for table := range strings.FieldsSeq(r.content[own+"reftable/tables.list"]) {
			if !readReftable(r.content[own+"reftable/"+table], format, func(name, text string) { texts[own+name] = text }) {
				err = fmt.Errorf("%sreftable/%s: %w", own, table, errDamaged)
			}
		}
		for _, l := range idLists {
			delete(texts, own+l.file)
			for line := range strings.Lines(r.content[own+l.file]) {
				words := strings.Fields(line[:min(len(line), 8<<10)])
				for _, word := range words[:min(len(words), l.words)] {
					if id := format.parse(word); id != "" {
						texts[own+l.file+" ("+id.String()+")"] = word
					}
				}
			}
		}
	}
	refs := make(map[string]Ref, len(texts))
	for name, text := range texts {
		var ref Ref
		for range maxSymbolic {
			if target := symbolicTarget(text); target != "" {
				if text = texts[worktreeOf(name)+target]; text == "" {
					text = texts[target]
				}
				ref.Symbolic = true
			}
		}
		if ref.ID = format.parse(text); strings.Trim(string(ref.ID), "\x00") != "" {
			refs[name] = ref
		}
	}
	return refs, err
}
