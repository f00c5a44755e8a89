package site

import (
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/internal/ownfiles"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// spare tells the policy which files are the project's own, unless it knows. With
// remember, it also records what commands must not be able to change for a later run.
func (s *Site) spare(remember bool) error {
	written := s.Policy.Rules()
	excepts := exceptsSource(written)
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
	s.Policy = s.Policy.Sparing(s.decide(s.workspace(rules), found, excepts, remember))
	return nil
}

// workspace describes the workspace as commands have it under the file rules.
func (s *Site) workspace(rules *policy.FileRules) ownfiles.Workspace {
	return ownfiles.Workspace{Root: s.Root, Top: topLevel(s.Root), Readable: s.readable(rules), Environ: s.Caller.Environ}
}

// decide returns the project's own files among the candidates. excepts says that they will be spared.
func (s *Site) decide(w ownfiles.Workspace, found ownfiles.Found, excepts, remember bool) (own []string) {
	decision := ownfiles.Decide(w, found.Files)
	if excepts && len(decision.Held) > 0 {
		why := "an earlier run hid it as a possible secret"
		if decision.Doubt != nil {
			why = "isolate has no record of what git ignored (" + decision.Doubt.Error() + ")"
		}
		s.warnings = append(s.warnings, report.Printable("source code stays hidden, since "+why+": "+message.Some(decision.Held))+"\n  if it holds no secret, show it with: git add")
	}
	if !remember {
		return decision.Own
	}
	if err := decision.Remember(found.IgnoreFolders); err != nil {
		s.warnings = append(s.warnings, "cannot record what git ignores, so a command that edits .gitignore could have a later run show hidden source code: "+report.Printable(err.Error()))
	}
	return decision.Own
}

// findCandidates returns the files that this run's rules could spare, and those that they
// hide for good but a later run under a preset could spare.
func (s *Site) findCandidates(rules *policy.FileRules, excepts bool) (ownfiles.Found, error) {
	if _, most := rules.Root().Bounds(); !excepts && most < policy.LevelWrite {
		return ownfiles.Found{}, nil // no command can change what git ignores
	}
	usual, err := s.usualRules()
	if err != nil {
		return ownfiles.Found{}, err
	}
	found := ownfiles.Find(s.Root, rules)
	s.hidden, s.walked = found.Files, true
	return candidates(found, rules, usual, excepts), nil
}

// usualRules returns the presets' patterns for secrets.
func (s *Site) usualRules() (*policy.FileRules, error) {
	preset, err := policy.Preset("development")
	if err != nil {
		return nil, err
	}
	return preset.FileRules(s.Root)
}

// candidates picks them from what a walk found for the rules.
func candidates(found ownfiles.Found, rules, usual *policy.FileRules, excepts bool) (picked ownfiles.Found) {
	for _, file := range found.Files {
		if rules.Winner(file, false).ExceptSource || usual.Level(file, false) < policy.LevelRead && (excepts || workspace.IsSource(file)) {
			picked.Files = append(picked.Files, file)
		}
	}
	if excepts {
		picked.IgnoreFolders = found.IgnoreFolders
	}
	return picked
}

// HiddenFiles lists, relative to the workspace, the files that rules keep commands from
// reading, and perhaps some that were spared. rules must be those of the site's policy. It
// walks the workspace only if [Here] has not.
func (s *Site) HiddenFiles(rules *policy.FileRules) []string {
	if s.walked {
		return s.hidden
	}
	return ownfiles.Find(s.Root, rules).Files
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

func exceptsSource(rules []policy.FileRule) bool {
	return slices.ContainsFunc(rules, func(r policy.FileRule) bool { return r.ExceptSource })
}
