package gitguard

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// fileLevels returns what the file rules allow at a host path.
func fileLevels(l *plan.Plan) (func(path string) policy.Level, error) {
	if l.Root == "" {
		return func(string) policy.Level { return policy.LevelWrite }, nil
	}
	rules, err := l.Policy.FileRules(l.Root)
	return func(path string) policy.Level {
		rel, ok := l.Relative(path)
		if !ok {
			return policy.LevelWrite
		}
		info, err := os.Lstat(path)
		return rules.Level(rel, err == nil && info.IsDir())
	}, err
}

// scopeOf returns where git is to be guarded. It also returns the writable mounts that a
// child policy chose, which lift no protection.
func scopeOf(l *plan.Plan) (scope gitmeta.Scope, unasked []string, err error) {
	scope = gitmeta.Scope{Root: l.Root, Environ: l.Caller.Environ}
	mounts, err := l.Policy.Mounts()
	if err != nil {
		return scope, nil, err
	}
	for _, m := range mounts {
		r, err := hostpath.Resolve(m.Path)
		if err == nil && m.Beneath != "" {
			var above []string
			above, err = foldersAbove(l, r.Path, m)
			scope.Others = append(scope.Others, above...)
		}
		switch {
		case err != nil:
			return scope, nil, err
		case !m.Writable:
			scope.Others = append(scope.Others, r.Path)
		case m.Beneath != "":
			scope.Writable, unasked = append(scope.Writable, r.Path), append(unasked, r.Path)
		default:
			scope.Writable, scope.Lifted = append(scope.Writable, r.Path), append(scope.Lifted, r.Path)
		}
	}
	return scope, unasked, nil
}

// foldersAbove returns the folders from a child policy's mount, which leads to path, up to its
// parent's. A repository may lie there that has hooks or settings in the mount. A writable mount
// that is, or lies in, one of those is refused. The workspace's repositories are known anyway.
func foldersAbove(l *plan.Plan, path string, m policy.Mount) (above []string, err error) {
	top, err := hostpath.Resolve(m.Beneath)
	if err != nil || hostpath.Within(path, l.Root) {
		return nil, err
	}
	for dir := path; dir != top.Path && dir != "/"; above = append(above, dir) {
		dir = filepath.Dir(dir)
	}
	if m.Writable && gitmeta.Survey(gitmeta.Scope{Writable: above, Environ: l.Caller.Environ}).Covers(path) {
		return nil, fmt.Errorf("a child policy cannot make %s writable, since git on the host runs or obeys it", report.Printable(path))
	}
	return above, nil
}

// shareGitFolder mounts the git folder of a linked worktree or a submodule. It returns that
// folder if commands may not change it only because the workspace's writes are held back.
func shareGitFolder(l *plan.Plan, scope *gitmeta.Scope, levelOf func(string) policy.Level) (heldBack string, err error) {
	level := levelOf(l.Root + "/.git")
	if l.Root == "" || level < policy.LevelRead {
		return "", nil
	}
	outside, err := gitmeta.FindOutside(l.Root, l.Exposed)
	if outside.Path == "" {
		return "", nil
	}
	if granted, _ := l.Granted(l.MountAt(outside.Path).Target); granted && l.Visible(outside.Path) {
		return "", nil // as the policy has it
	}
	if err != nil {
		l.Noticef("git will not work inside: %s\n  if that is your repository, show it with: --rw %s", report.Printable(err.Error()), danger.Quote(outside.Path))
		return "", nil
	}
	writes := l.Policy.Sandbox().Writes
	switch {
	case level < policy.LevelWrite || l.Policy.Ring() == 3:
		err = l.Share(outside.Path, false)
	case writes == policy.WritesKeep || writes == policy.WritesDiscard:
		// Writes there cannot be kept with the workspace's, but they can be dropped with them.
		heldBack, err = outside.Path, l.Share(outside.Path, false)
		if m := l.MountAt(outside.Path); err == nil && writes == policy.WritesDiscard && workspace.MountInside(outside.Path) == "" {
			m.Kind, m.Lower, m.Writable = nsinit.Overlay, []string{outside.Path}, true
			l.Add(m)
		}
	default:
		scope.Writable = append(scope.Writable, outside.Path)
		err = l.Share(outside.Path, true)
	}
	l.AddLinks(outside.Links)
	return heldBack, err
}

// addMounts makes what the survey protects read-only, and covers the files that hold a login.
func addMounts(l *plan.Plan, guard *gitmeta.Guard, unasked []string, level func(string) policy.Level) error {
	for _, path := range guard.Freed {
		// Git replaces a file by renaming, which a mount point does not allow.
		if l.Writable(filepath.Dir(path)) && !slices.ContainsFunc(guard.Protected, func(p string) bool { return hostpath.Within(path, p) }) {
			l.Remove(path)
		}
	}
	for _, path := range guard.Protected {
		if level(filepath.Clean(path)) >= policy.LevelRead {
			if err := l.Protect(path); err != nil {
				return err
			}
		}
	}
	for _, path := range unasked {
		if guard.Covers(path) {
			l.Add(nsinit.Mount{Kind: nsinit.Pin, Target: path})
		}
	}
	for _, file := range guard.ConfigFiles() {
		if l.Visible(file) && level(file) >= policy.LevelRead {
			l.GitConfigs = append(l.GitConfigs, file)
		}
	}
	for _, file := range guard.Redacted {
		if l.Visible(file.Path) && level(file.Path) >= policy.LevelRead {
			l.Add(nsinit.Mount{Kind: nsinit.Mask, Target: file.Path, Source: file.Text})
		}
	}
	return nil
}

// keepCopies takes the place of addMounts in a sandbox that can have none. It has the survey
// keep what it protects, and refuses a login that commands could not be kept from.
func keepCopies(l *plan.Plan, guard *gitmeta.Guard) error {
	for _, file := range guard.Redacted {
		if l.Writable(file.Path) {
			return fmt.Errorf("the Landlock back end cannot hide the credentials in %s\n  take them out (in GitHub Actions: persist-credentials: false)\n  or let commands read them, and change that file unchecked, with: --rw %s",
				report.Printable(file.Path), report.Printable(danger.Quote(file.Path)))
		}
		if l.Visible(file.Path) {
			l.Add(nsinit.Mount{Kind: nsinit.Mask, Target: file.Path})
			l.Noticef("%s holds credentials, so git inside cannot read it", report.Printable(file.Path))
		}
	}
	if l.Policy.Ring() < 3 {
		guard.Keep()
	}
	return nil
}
