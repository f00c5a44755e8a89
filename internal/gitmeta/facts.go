package gitmeta

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// factKind is stored by name, so the names are for good.
type factKind string

// What a fact's path and value are.
const (
	factStart      factKind = "start"       // none; when the survey began, in Unix nanoseconds
	factRoot       factKind = "root"        // none; the workspace
	factWritable   factKind = "writable"    // a folder that commands can write
	factExplicit   factKind = "lifted"      // a path that the user made writable by name
	factTree       factKind = "tree"        // a work tree
	factGitFolder  factKind = "git"         // a git folder whose files are protected
	factPlainIndex factKind = "plain-index" // a git folder; the stamp of its index, which has no gitlink
	factAbsent     factKind = "absent"      // a protected path; its first missing component
	factInode      factKind = "inode"       // a protected path; its inode
	factConfig     factKind = "config"      // a config file; digests of the settings that are not inert
	factRelative   factKind = "relative"    // a hooks folder or program in any work tree; "user" if the user's config names it
	factReached    factKind = "reached"     // a file or folder, not protected, that a nested repository runs or includes
	factContent    factKind = "content"     // a file that is or lies in one of those; its digest
	factPath       factKind = "path"        // none; the folders on the caller's PATH, with NULs between
	factNested     factKind = "nested"      // the identity of a git or hooks folder of the user's that is not protected
	factRemovable  factKind = "removable"   // a linked work tree of the user's that is not protected
	factAlternates factKind = "alternates"  // a git folder; the digest of its list of alternates
	factKept       factKind = "kept"        // a protected path that no mount locks; its state
	factSteps      factKind = "steps"       // a git folder; digests of the exec lines of its rebase
)

type factKey struct {
	kind factKind
	path string
}

// facts are all that a check needs of a survey, and can be stored.
type facts map[factKey]string

func (f facts) set(kind factKind, path, value string) { f[factKey{kind, path}] = value }

func (f facts) get(kind factKind, path string) string { return f[factKey{kind, path}] }

func (f facts) has(kind factKind, path string) bool {
	_, ok := f[factKey{kind, path}]
	return ok
}

func (f facts) paths(kind factKind) (paths []string) {
	for key := range f {
		if key.kind == kind {
			paths = append(paths, key.path)
		}
	}
	slices.Sort(paths)
	return paths
}

func (f facts) root() string { return f.get(factRoot, "") }

// Root returns the workspace, or "".
func (g *Guard) Root() string { return g.root() }

// Writable returns the folders that commands can write, the workspace among them.
func (g *Guard) Writable() []string { return g.paths(factWritable) }

// Lifted returns the paths that the user has made writable by name.
func (g *Guard) Lifted() []string { return g.paths(factExplicit) }

// Started returns when the survey began, in Unix nanoseconds by the clock of file times.
func (g *Guard) Started() int64 {
	start, _ := strconv.ParseInt(g.get(factStart, ""), 10, 64) // at worst, every file counts as changed
	return start
}

// SetPathFolders adds the caller's PATH to the record, for whoever finishes a killed run's checks.
func (g *Guard) SetPathFolders(folders []string) { g.set(factPath, "", strings.Join(folders, "\x00")) }

// PathFolders returns what [Guard.SetPathFolders] was given.
func (g *Guard) PathFolders() []string {
	return strings.FieldsFunc(g.get(factPath, ""), func(r rune) bool { return r == 0 })
}

func (f facts) writable(path string) bool {
	for ; len(path) > 1; path = filepath.Dir(path) {
		if f.has(factWritable, path) {
			return true
		}
	}
	return false
}

// explicitlyWritable reports whether the user named the path, or the hooks folder that it is in.
func (f facts) explicitlyWritable(path string) bool {
	dir := filepath.Dir(path)
	return f.has(factExplicit, path) || f.has(factExplicit, dir) && filepath.Base(dir) == "hooks"
}

const factsHeader = "isolate git record 1\n"

func (f facts) encode() []byte {
	out := []byte(factsHeader)
	for key, value := range f {
		// Not JSON, which cannot hold a file name that is not UTF-8.
		out = strconv.AppendQuote(append(append(out, key.kind...), ' '), key.path)
		out = append(strconv.AppendQuote(append(out, ' '), value), '\n')
	}
	return out
}

func decodeFacts(text string) (facts, error) {
	body, ok := strings.CutPrefix(text, factsHeader)
	if !ok {
		return nil, errors.New("not a git record of version 1")
	}
	f := make(facts)
	for line := range strings.Lines(body) {
		var kind, path, value string
		if _, err := fmt.Sscanf(line, "%s %q %q\n", &kind, &path, &value); err != nil {
			return nil, fmt.Errorf("a damaged git record: %w", err)
		}
		f.set(factKind(kind), path, value)
	}
	return f, nil
}
