package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// Protect keeps commands from changing what the host finds at path: the file, and
// each folder and symlink on the way. It does nothing for a path out of their
// reach, and cannot keep them from creating one that is missing.
func (l *Plan) Protect(path string) error {
	r, err := hostpath.Resolve(path)
	if err != nil {
		return fmt.Errorf("protect %s: %w", report.Printable(path), err)
	}
	if r.Missing != "" {
		l.pinParents(r.Missing)
	} else {
		l.pin(r.Path)
	}
	l.pinLinks(r.Links)
	return nil
}

// Hide covers one of isolate's own folders wherever a mount would show it. If
// commands could create the folder, it is created first.
func (l *Plan) Hide(dir string) error {
	r, err := hostpath.Resolve(dir)
	if err != nil {
		if r.Foreign(err) || !l.Writable(r.Path) && !slices.ContainsFunc(r.Links, func(link hostpath.Link) bool { return l.Writable(link.Path) }) {
			return nil // commands cannot reach it either
		}
		return fmt.Errorf("cannot hide %s: %w", report.Printable(dir), err)
	}
	for _, m := range l.granted {
		if hostpath.Within(m.Target, r.Path) {
			return fmt.Errorf("cannot mount %s: isolate keeps its own files in %s", report.Printable(m.Target), report.Printable(r.Path))
		}
	}
	l.pinLinks(r.Links)
	if !l.Visible(r.Path) {
		return nil
	}
	if r.Missing != "" && l.Writable(r.Missing) {
		if err := os.MkdirAll(r.Path, 0o700); err != nil {
			return err
		}
	}
	l.pinParents(r.Path)
	l.Add(nsinit.Mount{Kind: nsinit.Mask, Target: r.Path, Optional: true})
	return nil
}

func (l *Plan) pinLinks(links []hostpath.Link) {
	for _, link := range links {
		l.pin(link.Path)
	}
}

// pin makes a path read-only and keeps it in its place, if commands could change it.
func (l *Plan) pin(path string) {
	l.pinParents(path)
	if l.Writable(path) {
		l.Add(nsinit.Mount{Kind: nsinit.Pin, Target: path})
	}
}

// pinParents keeps the folders above path from being renamed, which would let a
// command put a path of its own in the place of a protected one.
func (l *Plan) pinParents(path string) {
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		if l.Writable(dir) && l.MountAt(dir).Target != dir {
			l.Add(nsinit.Mount{Kind: nsinit.Pin, Target: dir, Writable: true})
		}
	}
}
