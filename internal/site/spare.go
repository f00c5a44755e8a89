package site

import (
	"fmt"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/ownfiles"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// spare tells the policy which files are the project's own, unless it knows. With
// remember, it also records what commands must not be able to change for a later run.
func (s *Site) spare(remember bool) error {
	written := s.Policy.Rules()
	excepts := slices.ContainsFunc(written, func(r policy.FileRule) bool { return r.ExceptSource })
	hides := slices.ContainsFunc(written, func(r policy.FileRule) bool { return r.Level < policy.LevelRead })
	if _, s.nested = s.Policy.Spared(); s.nested || len(written) == 0 {
		return nil
	}
	if s.Root == "" || !excepts && (!hides || !remember) {
		s.Policy = s.Policy.Sparing(nil)
		return nil
	}
	rules, err := s.Policy.FileRules(s.Root)
	if err != nil {
		return err
	}
	found, err := s.findCandidates(rules, excepts)
	if err != nil {
		return err
	}
	decision := ownfiles.Decide(ownfiles.Workspace{Root: s.Root, Top: topLevel(s.Root), Readable: s.readable(rules), Environ: s.Caller.Environ}, found.Files)
	s.Policy = s.Policy.Sparing(decision.Own)
	if excepts && len(decision.Held) > 0 {
		why := "an earlier run hid it as a possible secret"
		if decision.Doubt != nil {
			why = "isolate has no record of what git ignored (" + decision.Doubt.Error() + ")"
		}
		s.warnings = append(s.warnings, report.Printable("source code stays hidden, since "+why+": "+some(decision.Held))+"\n  if it holds no secret, show it with: git add")
	}
	if !remember {
		return nil
	}
	if err := decision.Remember(found.IgnoreFolders); err != nil {
		s.warnings = append(s.warnings, "cannot record what git ignores, so a command that edits .gitignore could have a later run show hidden source code: "+report.Printable(err.Error()))
	}
	return nil
}

// findCandidates returns the files that this run's rules could spare, and those that they
// hide for good but a later run under a preset could spare.
func (s *Site) findCandidates(rules *policy.FileRules, excepts bool) (ownfiles.Found, error) {
	if _, most := rules.Root().Bounds(); !excepts && most < policy.LevelWrite {
		return ownfiles.Found{}, nil // no command can change what git ignores
	}
	preset, err := policy.Preset("development")
	if err != nil {
		return ownfiles.Found{}, err
	}
	usual, err := preset.FileRules(s.Root)
	if err != nil {
		return ownfiles.Found{}, err
	}
	if !excepts {
		files := ownfiles.Find(s.Root, rules, usual).Files
		return ownfiles.Found{Files: slices.DeleteFunc(files, func(file string) bool { return !ownfiles.IsSource(file) })}, nil
	}
	found := ownfiles.Find(s.Root, rules)
	found.Files = slices.DeleteFunc(found.Files, func(file string) bool {
		return !rules.Winner(file, false).ExceptSource && usual.Level(file, false) >= policy.LevelRead
	})
	return found, nil
}

// readable returns a test for the paths of a repository that commands can read: those
// that the rules allow, and the git folder that a linked worktree is given.
func (s *Site) readable(rules *policy.FileRules) func(path string, isDir bool) bool {
	outside, err := gitmeta.FindOutside(s.Root, s.Untrusted())
	shared := err == nil && outside.Path != "" && rules.Level(".git", false) >= policy.LevelRead
	return func(path string, isDir bool) bool {
		if rel, inside := strings.CutPrefix(path, s.Root+"/"); inside {
			return rules.Level(rel, isDir) >= policy.LevelRead
		}
		return shared && hostpath.Within(path, outside.Path)
	}
}

// some lists the first few names.
func some(names []string) string {
	list := strings.Join(names[:min(len(names), 3)], ", ")
	if len(names) > 3 {
		list += fmt.Sprintf(" and %d more", len(names)-3)
	}
	return list
}
