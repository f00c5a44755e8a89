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
	factAutorun    factKind = "autorun"     // a file that other programs run; its digest
	factNested     factKind = "nested"      // the identity of a git or hooks folder of the user's that is not protected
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
