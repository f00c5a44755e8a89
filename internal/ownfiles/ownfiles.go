// Package ownfiles decides which of the files that a preset's patterns match are a
// project's own, and so no secrets: what git tracks unchanged, and source code that git
// does not ignore.
//
// Commands can write all that git knows, so none of it is taken at its word. A file is
// unchanged only if its content hashes to the id in the index, which a command cannot
// forge without knowing that content. A .gitignore holds no such proof, so isolate
// remembers what was ignored, in its state folder, which commands cannot reach.
package ownfiles

import (
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
)

const (
	// maxHashed bounds the bytes that one decision reads. What lies beyond counts as changed.
	maxHashed = 256 << 20
	// maxListed bounds the bytes of the paths in [Decision.Own], which go into each delta's
	// record and to each WASM worker. What lies beyond stays hidden.
	maxListed = 512 << 10
)

// Workspace is the place of a decision.
type Workspace struct {
	// Root is the workspace. Top is the nearest folder with a .git from there upwards, or "".
	Root, Top string
	// Readable reports whether commands can read a host path. No file is the project's own
	// unless they can read its repository.
	Readable func(path string, isDir bool) bool
	// Environ leads to the user's git config.
	Environ []string
}

// Decision sorts the files that [Decide] was given. Its paths are sorted.
type Decision struct {
	// Own are the files to spare.
	Own []string
	// Held are source files that would be spared, but for what an earlier run found.
	Held []string
	// Doubt says why the records of earlier runs cannot be relied on, if so. Only what
	// matches the index is then spared.
	Doubt error

	root    string
	ignores *ignores
	// private is source code that may hold a secret, and proven what matches the index.
	private, proven []string
}

// Decide judges files, which are given relative to the workspace. It changes nothing:
// call [Decision.Remember] before a command runs.
func Decide(w Workspace, files []string) *Decision {
	d := &Decision{root: w.Root, ignores: newIgnores(w)}
	root, err := beneath.Open(w.Root)
	if err != nil {
		return d // the run reports a workspace that cannot be opened
	}
	defer root.Close()
	j := judge{Workspace: w, Decision: d, dir: root, hashable: maxHashed}
	for tree, files := range ByWorkTree(w, files) {
		j.repository(tree, files)
	}
	d.Doubt = d.ignores.lastErr
	slices.Sort(d.Own)
	slices.Sort(d.Held)
	room := maxListed
	d.Own = slices.DeleteFunc(d.Own, func(file string) bool {
		room -= len(file) + len(`"",`)
		return room < 0 || !utf8.ValidString(file)
	})
	return d
}

// ByWorkTree groups files by the nearest folder above them that has a .git, or "".
func ByWorkTree(w Workspace, files []string) map[string][]string {
	trees, groups := map[string]string{".": w.Top}, map[string][]string{}
	var treeOf func(dir string) string
	treeOf = func(dir string) string {
		if _, known := trees[dir]; !known {
			trees[dir] = w.Root + "/" + dir
			if unix.Lstat(trees[dir]+"/.git", new(unix.Stat_t)) != nil {
				trees[dir] = treeOf(path.Dir(dir))
			}
		}
		return trees[dir]
	}
	for _, file := range files {
		tree := treeOf(path.Dir(file))
		groups[tree] = append(groups[tree], file)
	}
	return groups
}

type judge struct {
	Workspace
	*Decision
	dir beneath.Dir
	// hashable is how many more bytes may be hashed.
	hashable int64
}

// repository judges the files of the work tree at top.
func (j *judge) repository(top string, files []string) {
	inTree := func(file string) string { return strings.TrimPrefix(j.Root+"/"+file, top+"/") }
	var blobs map[string]gitmeta.Blob
	var visible bool
	tree, isRepo := gitmeta.OpenWorkTree(top)
	isRepo = isRepo && top != ""
	if isRepo && hostpath.Within(top, j.Root) && j.Readable(top+"/.git", false) && j.Readable(tree.Objects(), true) {
		wanted := map[string]bool{}
		for _, file := range files {
			wanted[inTree(file)] = true
		}
		blobs, visible = tree.Blobs(func(path string) bool { return wanted[path] }, func(path string) bool { return j.Readable(path, false) })
	}
	for _, file := range files {
		st, err := j.dir.Lstat(file)
		blob, tracked := blobs[inTree(file)]
		switch {
		case err != nil:
		case visible && tracked && j.unchanged(file, &st, blob):
			j.Own, j.proven = append(j.Own, file), append(j.proven, file)
		case !workspace.IsSource(file) || st.Mode&unix.S_IFMT != unix.S_IFREG:
		case !isRepo || tree.Filtered() || blob.Overlooked || j.ignores.now(file):
			j.private = append(j.private, file)
		case j.ignores.earlier(file) || wasPrivate(j.Root+"/"+file):
			j.private = append(j.private, file)
			if visible {
				j.Held = append(j.Held, file)
			}
		case visible:
			j.Own = append(j.Own, file)
		}
	}
}

// unchanged reports whether a file's content, or a symlink's text, is the blob.
func (j *judge) unchanged(file string, st *unix.Stat_t, blob gitmeta.Blob) bool {
	if st.Mode&unix.S_IFMT == unix.S_IFLNK {
		target, err := j.dir.Readlink(file)
		return err == nil && blob.Is(strings.NewReader(target), int64(len(target)))
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG || st.Size > j.hashable {
		return false
	}
	j.hashable -= st.Size
	f, err := j.dir.OpenRegular(file)
	if err != nil {
		return false
	}
	defer f.Close()
	return blob.Is(f, st.Size)
}
