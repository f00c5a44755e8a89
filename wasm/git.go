package wasm

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm/internal/files"
)

// keptForGit returns those of the resolved paths that stay read-only, though the guest may write
// them. They lie outside the workspace, the caller did not name them, and they are or hold
// something that git on the host runs or obeys. Mounted writable, they would lose git's
// protections: the launcher lifts those for a path that is named, and does not look for a
// repository above a mount.
func (r *run) keptForGit(writable []string) []string {
	named := map[string]bool{}
	for _, path := range r.view.CallersWritable {
		if source, _, ok := r.source(files.Base{Path: path}); ok {
			named[source] = true
		}
	}
	var chosen, above []string
	for _, path := range writable {
		if !named[path] && !hostpath.Within(path, r.view.Root) {
			for chosen = append(chosen, path); path != "/"; above = append(above, path) {
				path = filepath.Dir(path)
			}
		}
	}
	if chosen == nil {
		return nil
	}
	slices.Sort(chosen)
	slices.Sort(above)
	around := gitmeta.Survey(gitmeta.Scope{Writable: slices.Compact(above), Environ: os.Environ()})
	launchers := gitmeta.Survey(gitmeta.Scope{Writable: chosen, Environ: os.Environ()})
	var missed []string
	for _, path := range around.Protected {
		if resolved, err := hostpath.Resolve(path); err == nil && !launchers.Covers(resolved.Path) {
			missed = append(missed, resolved.Path)
			for _, link := range resolved.Links {
				missed = append(missed, link.Path)
			}
		}
	}
	return slices.DeleteFunc(slices.Compact(chosen), func(path string) bool {
		return !around.Covers(path) && !slices.ContainsFunc(missed, func(inner string) bool { return hostpath.Within(inner, path) })
	})
}

// lockForGit makes the mounts of [run.keptForGit] read-only.
func (r *run) lockForGit(l *layout) {
	writable := slices.DeleteFunc(slices.Collect(maps.Keys(l.mounts)), func(path string) bool { return !l.mounts[path] })
	for _, path := range r.keptForGit(writable) {
		l.mounts[path] = false
	}
}

// grantsKeptForGit is [run.keptForGit] for the guest's grants to write.
func (r *run) grantsKeptForGit() []string {
	var sources []string
	for _, folder := range r.writable() {
		if path, _, ok := r.source(files.Base{Path: folder}); ok && path != "/" {
			sources = append(sources, path)
		}
	}
	return r.keptForGit(sources)
}

// warnOfKeptForGit names the flag for each path of [run.grantsKeptForGit].
func (r *run) warnOfKeptForGit() {
	for _, path := range r.grantsKeptForGit() {
		r.notify(report.Printable(path) + " is requested as writable, but stays read-only, since git on the host runs or obeys what is there" +
			"\n  allow it with: --rw " + report.Printable(danger.Quote(path)))
	}
}
