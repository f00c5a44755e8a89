package plan

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// newFolders are the writable grants that did not exist when the plan was made.
type newFolders struct {
	wanted []hostpath.Resolved
	// created are the folders that were made for them, parents first.
	created []string
	kept    atomic.Bool
}

// planFolder returns the mount for a writable grant that does not exist, which resolved
// to r. Nothing is created yet.
func (l *Plan) planFolder(m policy.Mount, r hostpath.Resolved) (nsinit.Mount, error) {
	for _, link := range r.Links {
		if _, err := os.Stat(link.Path); err != nil || hostpath.WithinAny(link.Path, l.Untrusted()) {
			return nsinit.Mount{}, fmt.Errorf("%s: %w, and it is not created through the symlink %s\n  if that is what you mean, give that path instead",
				report.Printable(r.Path), unix.ENOENT, report.Printable(link.Path))
		}
	}
	if LooksLikeFile(m.Path) {
		return nsinit.Mount{}, fmt.Errorf("%w, and it is named like a file\n  create it first, or name the folder that it goes in", unix.ENOENT)
	}
	l.folders.wanted = append(l.folders.wanted, r)
	return nsinit.Mount{Kind: nsinit.Bind, Source: r.Path, Target: r.Path, Writable: true}, nil
}

// LooksLikeFile is true for out.json, and false for .cache and build-1.2. A writable grant
// does not create such a path.
func LooksLikeFile(path string) bool {
	extension := filepath.Ext(strings.TrimLeft(filepath.Base(path), "."))
	return len(extension) > 1 && unicode.IsLetter(rune(extension[1]))
}

// CreateFolders creates the folders that the policy grants as writable and the host lacks.
// Call it before adding to the plan. Close removes them again, unless [Plan.KeepFolders]
// was called.
func (l *Plan) CreateFolders() error {
	for _, r := range l.folders.wanted {
		if err := l.folders.create(r.Path, r.Missing); err != nil {
			return fmt.Errorf("cannot create %s: %w", report.Printable(r.Path), err)
		}
		if err := l.grant(policy.Mount{Path: r.Path, Writable: true}, true); err != nil {
			return fmt.Errorf("cannot mount %s: %w", report.Printable(r.Path), err)
		}
	}
	return nil
}

// KeepFolders says that a command has started, so that the new folders stay.
func (l *Plan) KeepFolders() { l.folders.kept.Store(true) }

// create makes dir and its parents, from top down. It follows no symlink.
func (f *newFolders) create(dir, top string) error {
	if dir != top {
		if err := f.create(filepath.Dir(dir), top); err != nil {
			return err
		}
	}
	err := inParent(dir, func(parent int, name string) error { return unix.Mkdirat(parent, name, 0o777) })
	if errors.Is(err, unix.EEXIST) {
		return nil // another grant or another run made it
	} else if err == nil {
		f.created = append(f.created, dir)
	}
	return err
}

// close removes the folders that were created for nothing.
func (f *newFolders) close() {
	if f.kept.Load() {
		return
	}
	for _, dir := range slices.Backward(f.created) {
		// This fails for a folder that someone has filled meanwhile, which then stays.
		_ = inParent(dir, func(parent int, name string) error { return unix.Unlinkat(parent, name, unix.AT_REMOVEDIR) })
	}
	f.created = nil
}

// inParent calls act with the folder above a resolved path, and the path's last name.
func inParent(path string, act func(parent int, name string) error) error {
	parent, err := hostpath.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer parent.Close()
	return act(int(parent.Fd()), filepath.Base(path))
}
