package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/pathrules"
)

// Sparing returns p for a workspace in which the given files are the project's own:
// source code, or what its history shows anyway. Rules with ExceptSource leave those
// files alone, and all other rules still apply to them. The paths are clean and
// relative to the workspace.
//
// p must be rooted. The result forgets the files if its workspace changes. A run finds them
// by itself unless it is given a policy that has been through Sparing.
func (p *Policy) Sparing(files []string) *Policy {
	q := *p
	q.spared, q.sparedIn = slices.Clone(files), p.sandbox.Root
	q.resetCompiled()
	return &q
}

// Spared returns the files that [Policy.Sparing] was given, and whether it was called
// for this workspace.
func (p *Policy) Spared() (files []string, known bool) {
	return slices.Clone(p.spared), p.sparedIn != ""
}

// forgetSpared follows a change of workspace. With none, there is nothing left to find.
func (p *Policy) forgetSpared() {
	known := p.sparedIn != "" && p.sandbox.Root == RootNone
	p.spared, p.sparedIn = nil, ""
	if known {
		p.sparedIn = RootNone
	}
}

func exceptsSource(r FileRule) bool { return r.ExceptSource }

// lenientRules returns the rules that apply to a spared file.
func (p *Policy) lenientRules() *FileRules {
	return p.rank(slices.DeleteFunc(slices.Clone(p.rules), exceptsSource))
}

// sparedTree is a folder on the way to spared files. Its methods accept nil.
type sparedTree struct {
	lenient Dir
	files   map[string]bool
	folders map[string]*sparedTree
}

// spare hands those files to lenient that it gives a higher level. Their folders go
// with them, but not what else is in those.
func (r *FileRules) spare(files []string, lenient *FileRules) {
	newFolder := func(at Dir) *sparedTree { return &sparedTree{at, map[string]bool{}, map[string]*sparedTree{}} }
	top := newFolder(lenient.Root())
	for _, file := range files {
		if lenient.Level(file, false) <= r.Level(file, false) {
			continue
		}
		at, names := top, strings.Split(file, "/")
		for _, name := range names[:len(names)-1] {
			if at.folders[name] == nil {
				at.folders[name] = newFolder(at.lenient.Enter(name))
			}
			at = at.folders[name]
		}
		at.files[names[len(names)-1]] = true
	}
	if len(top.files)+len(top.folders) > 0 {
		r.spared, r.lenient = top, lenient
	}
}

func (t *sparedTree) folder(name string) *sparedTree {
	if t == nil {
		return nil
	}
	return t.folders[name]
}

// holds reports whether rel is a spared file, or a folder on the way to one.
func (t *sparedTree) holds(rel string, isDir bool) bool {
	for t != nil && rel != "" {
		name, rest, _ := strings.Cut(rel, "/")
		if rest == "" && !isDir {
			return t.files[name]
		}
		t, rel = t.folders[name], rest
	}
	return t != nil
}

// sparesWithin is the subset rule for spared files. Any path may be one, so the child
// may give no path more than the parent would in that case.
func sparesWithin(child, parent *Policy) error {
	if !slices.ContainsFunc(child.rules, exceptsSource) || slices.EqualFunc(child.rules, parent.rules, FileRule.equal) {
		return nil
	}
	path, found, err := pathrules.Exceeds(child.lenientRules().root, parent.lenientRules().root)
	if found {
		return fmt.Errorf("except_source would give %q a higher level than the parent does", path)
	}
	return err
}

// recheckSpares repeats [sparesWithin] for each ancestor, once the workspace is known.
func recheckSpares(p *Policy) error {
	for n := p.narrowed; n != nil && len(p.rootNames()) > 0; n = n.parent.narrowed {
		child, parent := *n.child, *n.parent
		child.sandbox.Root, child.aliases = p.sandbox.Root, p.aliases
		parent.sandbox.Root, parent.aliases = p.sandbox.Root, p.aliases
		if err := sparesWithin(&child, &parent); err != nil {
			return fmt.Errorf("%w: %w", ErrEscalation, err)
		}
	}
	return nil
}

// withoutExceptSource returns the rules as strict as if a user had written them.
func withoutExceptSource(rules []FileRule) []FileRule {
	rules = slices.Clone(rules)
	for i := range rules {
		rules[i].ExceptSource = false
	}
	return rules
}
