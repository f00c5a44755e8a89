package view

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// maxNamedPaths bounds the work and the messages that one command can cause.
const maxNamedPaths = 3

// NamedBeside returns the paths beside the workspace that a command names and that are
// not the host's inside. Those are the ones that climb out of it, as ../build does, and
// the absolute ones in the folder above it. It looks at no host file.
func (v View) NamedBeside(argv []string) (paths []string) {
	l, around := v.Plan, filepath.Dir(v.Plan.Root)
	if l.Root == "" {
		return nil
	}
	// A folder such as /tmp or the home is the command's own, and meant to be.
	absoluteCounts := around != "/" && l.MountAt(around).Target != around
	for _, path := range pathWords(argv) {
		isAbsolute := filepath.IsAbs(path)
		if !isAbsolute {
			// Some programs, such as cmake, climb from $PWD and not from the real folder.
			typed := l.Follow(filepath.Join(l.TypedPath(v.Dir), path))
			if path = filepath.Join(v.Dir, path); typed != path && v.Has(typed) {
				path = typed
			}
		}
		path = l.Follow(filepath.Clean(path))
		if isAbsolute && (!absoluteCounts || !hostpath.Within(path, around)) || l.Visible(path) || l.LeadsToMount(path) || hostpath.Within(path, l.Root) {
			continue
		}
		if !slices.Contains(paths, path) && len(paths) < maxNamedPaths {
			paths = append(paths, path)
		}
	}
	return paths
}

// shellWords splits text roughly as a shell would, and also before an option's value.
func shellWords(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\n;&|<>()'\"=", r) })
}

// pathWords returns the words that start with "../" or "/", also as an option's value. It
// stops where the command changes its folder, after which they would be misread.
func pathWords(argv []string) (paths []string) {
	for _, arg := range argv {
		for _, word := range shellWords(arg) {
			if word == "cd" || word == "pushd" || word == "-C" {
				return paths
			}
			if len(word) > 2 && word[0] == '-' {
				word = word[2:]
			}
			if (strings.HasPrefix(word, "../") || word[0] == '/') && !strings.ContainsAny(word, "$`*?[{\\") {
				paths = append(paths, word)
			}
		}
	}
	return paths
}

// Has reports whether there is a file or a folder at path.
func (v View) Has(path string) bool {
	f, err := v.OpenFile(path, unix.O_PATH)
	return err == nil && f.Close() == nil
}

// FolderToGrant returns the first folder on the way to path that leads to no mount. For
// ../build/lib/a.o that is ../build. It returns path itself if that has no such parent.
func (v View) FolderToGrant(path string) string {
	for dir := filepath.Dir(path); !v.Plan.LeadsToMount(dir); dir = filepath.Dir(dir) {
		path = dir
	}
	return path
}
