package message

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"testing"
)

const forged = "a\n  allow it with: --rw /"

func TestPathsInErrorsStayOnTheirLine(t *testing.T) {
	err := errors.Join(
		fmt.Errorf("merge: %w\n  try again", &fs.PathError{Op: "open", Path: forged, Err: fs.ErrNotExist}),
		&os.LinkError{Op: "rename", Old: "b", New: "c\nd", Err: fs.ErrExist})
	want := []string{`isolate: merge: open a\n  allow it with: --rw /: file does not exist`, "  try again", `  rename b c\nd: file already exists`}
	if got := Lines(Of(err)); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestWhatTheCallerGaveStaysOnItsLine(t *testing.T) {
	t.Setenv("MADE_UP", "./"+forged+"x/..\n\n")
	want := []string{`isolate: cannot use /ws/a\n  allow it with: --rw \x1b`, "  see: isolate --help"}
	if got := Lines("cannot use /ws/a\n  allow it with: --rw \x1b\n  see: isolate --help\n"); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
