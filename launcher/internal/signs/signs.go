// Package signs reads a command's text, and the files that it runs, for signs of what it
// will do. A sign is a guess: it may choose a hint or a helper, but never what is allowed.
package signs

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/plan"
)

// HasWord reports whether text has one of words between the separators of a shell or a path.
func HasWord(text string, words []string) bool {
	separates := func(r rune) bool { return strings.ContainsRune(" \t\n/=,;&|()`'\"", r) }
	for word := range strings.FieldsFuncSeq(text, separates) {
		if slices.Contains(words, word) {
			return true
		}
	}
	return false
}

// InFiles reports whether shows holds for the start of a file of the workspace that args
// run when they start in dir: a program, a script or a makefile.
func InFiles(l *plan.Plan, dir string, args []string, shows func(start string) bool) bool {
	files := args[:min(len(args), 2)] // a script, or an interpreter and its script
	if len(args) > 0 && filepath.Base(args[0]) == "make" {
		files = []string{"GNUmakefile", "makefile", "Makefile"}
	}
	return slices.ContainsFunc(files, func(file string) bool {
		if !filepath.IsAbs(file) {
			file = filepath.Join(dir, file)
		}
		_, inWorkspace := l.Relative(file)
		return inWorkspace && shows(ReadStart(file))
	})
}

// IsProgram reports whether a file that begins with start is a compiled program.
func IsProgram(start string) bool { return strings.HasPrefix(start, "\x7fELF") }

// ReadStart returns the start of a regular file, or "". A command may have put anything
// at the path.
func ReadStart(path string) string {
	const enough = 64 << 10
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, enough)) // a part is as good a sign
	return string(text)
}
