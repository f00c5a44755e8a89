package launcher

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// protectGit keeps commands from leaving anything that git on the host would run.
func (s *Sandbox) protectGit() error {
	if s.openGit {
		return nil
	}
	records, recordErr := gitmeta.RecordFolder()
	if recordErr == nil {
		// Before the survey, which would take what a killed run left for the user's.
		findings, err := gitmeta.Recover(records, s.plan.Root)
		if s.reportGit(findings); err != nil {
			s.plan.Noticef("cannot finish the git check of a run that was killed: %v", err)
		}
	}
	level, err := s.fileLevels()
	if err != nil {
		return err
	}
	scope, unasked, err := s.gitScope(level)
	if err != nil {
		return err
	}
	if cache, err := xdg.Cache(); err == nil {
		scope.Memos = cache + "/git-indexes"
	}
	guard := gitmeta.Survey(scope)
	if err := s.mountGitGuard(guard, unasked, level); err != nil {
		return err
	}
	if s.policy.Ring() == 3 || s.plan.Root == "" && len(scope.Writable) == 0 {
		return nil
	}

	forget := func() {}
	s.whileBuilding = append(s.whileBuilding, func() {
		if recordErr == nil {
			var remove func()
			if remove, recordErr = guard.Record(records); recordErr == nil {
				forget = remove
			}
		}
		if recordErr != nil && len(guard.Protected) > 0 {
			s.notify(fmt.Sprint("should isolate be killed, git's files will go unchecked: ", recordErr))
		}
	})
	var checking sync.Mutex
	check := func() {
		checking.Lock()
		defer checking.Unlock()
		s.reportGit(guard.Check())
	}
	finish := sync.OnceFunc(func() {
		check()
		forget()
	})
	s.afterCommand, s.whenSettled = append(s.afterCommand, check), append(s.whenSettled, finish)
	s.onClose(func() error { finish(); return nil })
	return nil
}

func (s *Sandbox) reportGit(findings []gitmeta.Finding) {
	for _, f := range findings {
		if f.Warning {
			s.notify(report.Printable(f.Detail) + "\n  " + f.Hint)
		} else {
			s.violated(f.Violation())
		}
	}
}

// fileLevels returns what the file rules allow at a host path.
func (s *Sandbox) fileLevels() (func(path string) policy.Level, error) {
	if s.plan.Root == "" {
		return func(string) policy.Level { return policy.LevelWrite }, nil
	}
	rules, err := s.policy.FileRules(s.plan.Root)
	return func(path string) policy.Level {
		rel, ok := strings.CutPrefix(path, s.plan.Root+"/")
		if !ok {
			return policy.LevelWrite
		}
		info, err := os.Lstat(path)
		return rules.Level(rel, err == nil && info.IsDir())
	}, err
}

// gitScope also returns the writable mounts that a child policy chose, which lift
// no protection.
func (s *Sandbox) gitScope(level func(string) policy.Level) (scope gitmeta.Scope, unasked []string, err error) {
	scope = gitmeta.Scope{Root: s.plan.Root, Environ: s.plan.Caller.Environ}
	mounts, err := s.policy.Mounts()
	if err != nil {
		return scope, nil, err
	}
	for _, m := range mounts {
		switch r, err := hostpath.Resolve(m.Path); {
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
	if s.plan.Root != "" {
		err = s.shareGitFolder(&scope, level(s.plan.Root+"/.git"))
	}
	return scope, unasked, err
}

// shareGitFolder mounts the git folder of a linked worktree or a submodule.
func (s *Sandbox) shareGitFolder(scope *gitmeta.Scope, level policy.Level) error {
	if level < policy.LevelRead {
		return nil
	}
	outside, err := gitmeta.FindOutside(s.plan.Root, s.plan.Exposed)
	if outside.Path == "" {
		return nil
	}
	if granted, _ := s.plan.Granted(s.plan.MountAt(outside.Path).Target); granted && s.plan.Visible(outside.Path) {
		return nil // as the policy has it
	}
	if err != nil {
		s.plan.Noticef("git will not work inside: %s\n  if that is your repository, show it with: --rw %s", report.Printable(err.Error()), danger.Quote(outside.Path))
		return nil
	}
	// Writes there cannot be held back with the workspace's.
	writes := s.policy.Sandbox().Writes
	writable := level == policy.LevelWrite && s.policy.Ring() < 3 && writes != policy.WritesKeep && writes != policy.WritesDiscard
	if writable {
		scope.Writable = append(scope.Writable, outside.Path)
	}
	if err := s.plan.Share(outside.Path, writable); err != nil {
		return err
	}
	s.plan.AddLinks(outside.Links)
	return nil
}

func (s *Sandbox) mountGitGuard(guard *gitmeta.Guard, unasked []string, level func(string) policy.Level) error {
	for _, path := range guard.Freed {
		// Git replaces a file by renaming, which a mount point does not allow.
		if s.plan.Writable(filepath.Dir(path)) && !slices.ContainsFunc(guard.Protected, func(p string) bool { return hostpath.Within(path, p) }) {
			s.plan.Remove(path)
		}
	}
	for _, path := range guard.Protected {
		if level(filepath.Clean(path)) >= policy.LevelRead {
			if err := s.plan.Protect(path); err != nil {
				return err
			}
		}
	}
	for _, path := range unasked {
		if guard.Covers(path) {
			s.plan.Add(nsinit.Mount{Kind: nsinit.Pin, Target: path})
		}
	}
	for _, file := range guard.Redacted {
		if s.plan.Visible(file.Path) && level(file.Path) >= policy.LevelRead {
			s.plan.Add(nsinit.Mount{Kind: nsinit.Mask, Target: file.Path, Source: file.Text})
		}
	}
	return nil
}
