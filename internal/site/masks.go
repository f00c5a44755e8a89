package site

import (
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/masks"
	"github.com/isolate/isolate/internal/ownfiles"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// findMasks fills in s.Masks. With remember, it records them for later runs.
func (s *Site) findMasks(remember bool) error {
	asRules := s.Policy.MasksAsRules()
	if asRules == nil || s.Root == "" {
		return nil
	}
	rules, err := asRules.FileRules(s.Root)
	if err != nil {
		return err
	}
	fileRules, err := s.Policy.FileRules(s.Root)
	if err != nil {
		return err
	}
	w := masks.Workspace{Workspace: s.workspace(fileRules), Found: ownfiles.Find(s.Root, rules)}
	granted, named := s.grants()
	w.Named, w.Granted = named, func(path string) bool { return hostpath.WithinAny(path, granted) }
	for _, mask := range asRules.Rules() {
		w.Patterns = append(w.Patterns, mask.Pattern)
	}

	usual, err := s.usualRules()
	if err != nil {
		return err
	}
	excepts := exceptsSource(asRules.Rules())
	spared := s.decide(w.Workspace, candidates(w.Found, rules, usual, excepts), excepts, remember)
	if w.Rules, err = asRules.Sparing(append(spared, s.namedMatches(w, rules)...)).FileRules(s.Root); err != nil {
		return err
	}
	search, err := masks.Find(w)
	if err != nil {
		return err
	}
	s.Masks, s.Policy = search.Masks, s.Policy.Masking(search.Covered())
	s.UnshownMasks = search.Unshown
	if !remember {
		return nil
	}
	if err := search.Remember(); err != nil {
		s.MasksUnrecorded = true
		s.warnings = append(s.warnings, "cannot record what is masked, so a command that renames a folder could have a later run show it: "+report.Printable(err.Error()))
	}
	return nil
}

// grants returns the resolved paths that the policy mounts, and those of them that are the
// caller's own word: neither a child policy nor a symlink in the workspace chose them.
func (s *Site) grants() (all, named []string) {
	mounts, _ := s.Policy.Mounts() // a guest's wildcard names nothing
	for _, m := range mounts {
		r, err := hostpath.Resolve(m.Path)
		if err != nil {
			continue
		}
		all = append(all, r.Path)
		if m.Beneath == "" && !slices.ContainsFunc(r.Links, func(link hostpath.Link) bool { return hostpath.Within(link.Path, s.Root) }) {
			named = append(named, r.Path)
		}
	}
	return all, named
}

// namedMatches returns the matched files that the caller has granted, alone or with a folder
// that is itself a match. A preset's masks spare those as they do the project's own files.
func (s *Site) namedMatches(w masks.Workspace, rules *policy.FileRules) (files []string) {
	for _, path := range w.Named {
		rel, inside := strings.CutPrefix(path, s.Root+"/")
		if !inside || rules.Level(rel, slices.Contains(w.Found.Folders, rel)) > policy.LevelNone {
			continue
		}
		for _, file := range w.Found.Files {
			if hostpath.Within("/"+file, "/"+rel) {
				files = append(files, file)
			}
		}
	}
	return files
}
