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

// gitGaps finds the mounts that would lose git's protections, among those outside the workspace
// that the caller did not name. The launcher lifts the protections for a path that is named, and
// does not look for a repository above a mount, so a skill could gain by asking for less.
//
// mounts says of each resolved path whether it is writable. hooks are the writable ones that are
// or hold something that git on the host runs or obeys. logins are the config files with a login
// that would be shown as they are.
func (r *run) gitGaps(mounts map[string]bool) (hooks, logins []string) {
	named := r.sources(r.view.Callers)
	var chosen, above []string
	for _, path := range slices.Sorted(maps.Keys(mounts)) {
		if writable, ok := named[path]; ok && (writable || !mounts[path]) || hostpath.Within(path, r.view.Root) {
			continue
		}
		for chosen = append(chosen, path); path != "/"; above = append(above, path) {
			path = filepath.Dir(path)
		}
	}
	if chosen == nil {
		return nil, nil
	}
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
	for _, file := range around.Redacted {
		if hostpath.WithinAny(file.Path, chosen) && !slices.Contains(launchers.Redacted, file) {
			logins = append(logins, file.Path)
		}
	}
	return slices.DeleteFunc(chosen, func(path string) bool { return !mounts[path] || !around.Covers(path) && !holdsAny(path, missed) }), logins
}

func holdsAny(folder string, paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return hostpath.Within(path, folder) })
}

// sources returns the [run.source] of each base that can be mounted, and whether it is writable.
func (r *run) sources(bases []files.Base) map[string]bool {
	var l layout
	for _, base := range bases {
		if path, exists, ok := r.source(base); ok && (exists || base.Write) && path != "/" && !r.view.Exceeds(base) {
			l.mount(path, base.Write)
		}
	}
	return l.mounts
}

// closeGitGaps makes the mounts read-only that have hooks in them, and drops those with a login.
func (r *run) closeGitGaps(l *layout) {
	hooks, logins := r.gitGaps(l.mounts)
	for _, path := range hooks {
		l.mounts[path] = false
	}
	named := r.sources(r.view.Callers)
	maps.DeleteFunc(l.mounts, func(path string, _ bool) bool {
		_, isNamed := named[path]
		return !isNamed && path != l.root && holdsAny(path, logins)
	})
}

// guardGit has a view do what a sandbox's mounts would for git. It cannot show a config without
// its login, and so hides the file.
func (r *run) guardGit(view *files.View) {
	mounts, writes := r.sources(files.Bases(r.policy)), len(r.writable()) > 0
	survey := gitmeta.Survey(gitmeta.Scope{Root: view.Root, Others: slices.Sorted(maps.Keys(mounts)), Environ: os.Environ()})
	hooks, logins := r.gitGaps(mounts)
	if writes {
		view.Protected = slices.Concat(view.Protected, survey.Protected, hooks)
	}
	view.Hidden = append(view.Hidden, logins...)
	for _, file := range survey.Redacted {
		view.Hidden = append(view.Hidden, file.Path)
	}
}

// warnOfGitGaps names the flag for each request that [run.gitGaps] keeps from the guest.
func (r *run) warnOfGitGaps() {
	hooks, logins := r.gitGaps(r.sources(files.Bases(r.policy)))
	for _, path := range hooks {
		r.notify(report.Printable(path) + " is requested as writable, but stays read-only, since git on the host runs or obeys what is there" +
			"\n  allow it with: --rw " + report.Printable(danger.Quote(path)))
	}
	for _, path := range logins {
		r.notify("a request that covers " + report.Printable(path) + " is left out, since that file holds a login for git")
	}
}
