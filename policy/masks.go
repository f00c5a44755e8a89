package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/document"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/report"
)

// KeyMask is the key of the patterns whose matches are covered by something empty and read-only.
const KeyMask = "sandbox.mask"

func maskKey() key {
	return key{
		name: KeyMask, shape: shapeMasks, bind: bindMask, subset: masksWithin,
		set: func(p *Policy, pattern string, from origin) error {
			return p.addMask(FileRule{}, pattern, from)
		},
		reset: func(p *Policy) { p.masks, p.masked = nil, nil },
	}
}

func (p *Policy) addMask(mask FileRule, pattern string, from origin) (err error) {
	if mask, err = finishRule(mask, pattern, from); err != nil {
		return err
	}
	switch {
	case slices.Contains(strings.Split(mask.Pattern, "/"), ".git"):
		return fmt.Errorf("%q: git cannot work with its own files masked; take them away with --hide", pattern)
	case isWholeWorkspace(mask.Pattern):
		return errors.New("the whole workspace cannot be masked; do without one with --root none")
	case !slices.ContainsFunc(p.masks, mask.equal):
		p.masks, p.masked = append(slices.Clip(p.masks), mask), nil
	}
	return nil
}

// bindMask reads a pattern, or a table that has one and its exceptions.
func bindMask(b binder, item *document.Node) error {
	var mask FileRule
	pattern := item
	if item.Kind == document.Table {
		for _, n := range item.Children {
			if err := bindRuleField(b, KeyMask, []string{"pattern", "except", "except_source"}, &mask, n); err != nil {
				return err
			}
		}
		pattern = item.Child("pattern")
	}
	if pattern == nil || pattern.Kind != document.String {
		return b.mismatch(KeyMask, item, "text, or a table with a pattern")
	}
	if err := b.policy.addMask(mask, pattern.Text, b.from); err != nil {
		return b.doc.Errorf(pattern.At, "%s: %w", KeyMask, err)
	}
	return nil
}

// masksWithin wants each of the parent's patterns in the child, with no further exception.
func masksWithin(child, parent *Policy) error {
	for _, theirs := range parent.masks {
		asStrict := func(mine FileRule) bool {
			return mine.Pattern == theirs.Pattern && (theirs.ExceptSource || !mine.ExceptSource) &&
				!slices.ContainsFunc(mine.Except, func(except string) bool { return !slices.Contains(theirs.Except, except) })
		}
		if !slices.ContainsFunc(child.masks, asStrict) {
			return fmt.Errorf("the parent masks %q: list that too, with no further exception", theirs.Pattern)
		}
	}
	return nil
}

// restrictsFiles reports whether commands may be kept from something in the workspace.
func (p *Policy) restrictsFiles() bool { return len(p.rules)+len(p.masks) > 0 }

// MasksAsRules returns a policy for p's workspace whose file rules hide what p's masks
// match, or nil if p has no masks. It is for finding those files, and is not to be run.
func (p *Policy) MasksAsRules() *Policy {
	if len(p.masks) == 0 {
		return nil
	}
	q := *p
	q.rules, q.masks, q.masked, q.narrowed = p.masks, nil, nil, nil
	q.spared, q.sparedIn = nil, ""
	q.resetCompiled()
	return &q
}

// A Masked is a file or folder that a mask covers.
type Masked struct {
	// Path is absolute, and has no symlinks.
	Path string
	// Pattern is the mask's. A link or a renamed folder may lie between it and Path.
	Pattern string
}

// maskedIn is what the masks were found to cover in one workspace.
type maskedIn struct {
	root  string
	found []Masked
}

// Masking returns p for a workspace in which its masks cover just the given paths. Until
// then, [Policy.Check] denies all that their patterns match. A run always looks for itself.
// The result forgets the paths if its workspace or its masks change.
func (p *Policy) Masking(found []Masked) *Policy {
	q := *p
	q.masked = &maskedIn{p.sandbox.Root, slices.Clone(found)}
	return &q
}

// checkMasks corrects a verdict that allows a clean, absolute path.
func (p *Policy) checkMasks(v Verdict, path string, isDir bool) Verdict {
	if len(p.masks) == 0 || !v.Allowed {
		return v
	}
	found, masked := p.maskOn(path, isDir)
	if !masked {
		return v
	}
	flag := ""
	// A path that the caller names is let out of the masks that make exceptions for a project's own files.
	if !slices.ContainsFunc(p.masks, func(m FileRule) bool { return m.Pattern == found.Pattern && !m.ExceptSource }) {
		flag = mountFlag(v.Request.Kind, path)
	}
	return deny(v.Request, report.KindPath, "the mask "+found.Pattern+" makes it empty and read-only", flag)
}

func (p *Policy) maskOn(path string, isDir bool) (found Masked, masked bool) {
	known := p.masked != nil && p.masked.root == p.sandbox.Root
	for _, root := range p.rootNames() {
		if !hostpath.Within(path, root) {
			continue
		}
		rel := path[len(root):]
		if !known {
			mask := p.rank(p.masks).lookup(rel, isDir)
			return Masked{path, mask.Pattern}, mask.Level == LevelNone
		}
		path = p.sandbox.Root + rel
		break
	}
	if known {
		for _, m := range p.masked.found {
			if hostpath.Within(path, m.Path) {
				return m, true
			}
		}
	}
	return Masked{}, false
}
