// Package message prepares isolate's own messages for a terminal or a log.
//
// A message is a first line, and hints on the lines after it. A newline inside a name
// would start a line that passes for a hint, so it is shown as \n instead.
package message

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/isolate/isolate/report"
)

// Of returns the text of err, with the paths of the file errors in it made printable.
func Of(err error) string {
	text := err.Error()
	for _, path := range pathsIn(err) {
		if strings.Contains(path, "\n") {
			text = strings.ReplaceAll(text, path, report.Printable(path))
		}
	}
	return text
}

func pathsIn(err error) (paths []string) {
	switch err := err.(type) { //nolint:errorlint // this visits each error of the tree
	case *fs.PathError:
		return append(pathsIn(err.Err), err.Path)
	case *os.LinkError:
		return []string{err.Old, err.New}
	case interface{ Unwrap() error }:
		return pathsIn(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			paths = append(paths, pathsIn(inner)...)
		}
	}
	return paths
}

// Lines returns a message as printable lines. The first starts with "isolate: " and the
// rest are indented, so that no text from a command can pass for the start of a message.
//
// Any message may repeat what the caller gave, so no newline in an argument, a variable
// or the current folder starts a line. Whoever puts another name in a message passes it
// through [report.Printable].
func Lines(text string) []string {
	text = strings.TrimRight(text, "\n")
	if strings.Contains(text, "\n") {
		dir, _ := os.Getwd() // a folder that is gone is in no message
		text = escapeBreaks(text, slices.Concat(os.Args, os.Environ(), []string{dir}))
	}
	var lines []string
	prefix := "isolate: "
	for line := range strings.SplitSeq(text, "\n") {
		lines = append(lines, prefix+report.Printable(strings.TrimPrefix(strings.ReplaceAll(line, "\t", "  "), "  ")))
		prefix = "  "
	}
	return lines
}

// escapeBreaks escapes each newline of text that is followed by what follows one in a
// name. It compares up to the next separator, since a message may hold a part of a path
// or of NAME=VALUE.
func escapeBreaks(text string, names []string) string {
	for _, name := range names {
		for _, line := range strings.Split(name, "\n")[1:] {
			if end := strings.IndexAny(line, "/="); end > 0 {
				line = line[:end]
			}
			if line = strings.TrimRight(line, " \t"); line != "" {
				text = strings.ReplaceAll(text, "\n"+line, `\n`+line)
			}
		}
	}
	return text
}

// Some lists the first few names, and counts the rest.
func Some(names []string) string {
	list := strings.Join(names[:min(len(names), 3)], ", ")
	if len(names) > 3 {
		list += fmt.Sprintf(" and %d more", len(names)-3)
	}
	return list
}
