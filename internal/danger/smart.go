package danger

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// union merges two sets of folders, of which nil is the unknown one.
func union(a, b []string) []string {
	const most = 8
	if a == nil || b == nil {
		return nil
	}
	for _, dir := range b {
		if !slices.Contains(a, dir) {
			a = append(a[:len(a):len(a)], dir)
		}
	}
	if len(a) > most {
		return nil
	}
	return a
}

func (s *scan) changeDir(c *call) {
	target := s.variable("HOME")
	if len(c.operands) > 0 {
		target = c.operands[0]
		s.checkPath(target, false)
	}
	s.entered = nil
	if c.name != "popd" && known(target.text) && !target.glob && target.text != "-" && len(c.operands) < 2 && !c.has("-P -n") {
		s.entered = s.resolve(target.text)
	}
	if len(s.entered) == 0 {
		s.entered = nil
	}
	// A cd that runs again, or later, also moves commands that stand before it.
	s.unsureDirs = s.unsureDirs || s.repeated || target.vague || c.name != "cd" && len(c.operands) == 0 || strings.HasPrefix(target.text, "+")
	s.dirVars = append(s.dirVars, target.vars...)
	s.moved = true
	s.dirs = union(s.dirs, s.entered)
}

// trusts reports whether a finding's victims are the paths that they seem. It
// is asked at the end, since a later command can spoil that for an earlier one.
func (s *scan) trusts(f finding) bool {
	unsure := func(vars []*variable) bool {
		return len(vars) > 0 && s.unsureVars || !s.spend(len(vars)) || slices.ContainsFunc(vars, func(v *variable) bool { return v.unsure })
	}
	return !slices.ContainsFunc(f.victims, func(w word) bool {
		unsureDir := s.unsureDirs || f.dirs == nil || f.later && s.moved || unsure(s.dirVars)
		return s.unsurePaths || w.vague || !known(w.text) || unsure(w.vars) ||
			!strings.HasPrefix(w.text, "/") && unsureDir ||
			slices.Contains(strings.Split(w.text, "/"), "..") // after a symlink, it leads anywhere
	})
}

// harmless is the rule of [Smart].
func (s *scan) harmless(f finding) bool {
	if s.harmlessWhenWatched(f) {
		return true
	}
	if !f.contained || len(f.victims) > 0 && s.view == nil || f.file == "" && !s.trusts(f) {
		return false
	}
	for _, w := range f.victims {
		for _, name := range f.places(w.text) {
			if !s.disposable(name, w) {
				return false
			}
		}
	}
	return true
}

func (s *scan) disposable(name string, w word) bool {
	if !w.glob {
		return s.view.Disposable(name)
	}
	dir, pattern := path.Split(name)
	dir = path.Clean(dir)
	// Classes are left out because Go and the shells read them differently, and
	// .* because some shells match .. with it.
	if up, _ := path.Match(pattern, ".."); up && pattern[0] == '.' ||
		strings.ContainsAny(dir, "*?[") || strings.ContainsAny(pattern, `[\`) || strings.Contains(pattern, "**") {
		return false
	}
	names, err := s.view.List(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	for _, entry := range names {
		if ok, _ := path.Match(pattern, entry); ok && !s.view.Disposable(path.Join(dir, entry)) {
			return false
		}
	}
	return true
}
