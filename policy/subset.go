package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/glob"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/pathrules"
	"github.com/isolate/isolate/policy/internal/hostname"
)

// grantsWithin makes the subset rule of a key that is short for grants of one
// kind. Those in the capabilities key are left to its own rule.
func grantsWithin(kind Kind) func(child, parent *Policy) error {
	return func(child, parent *Policy) error {
		return parent.coversAll(slices.DeleteFunc(child.Grants()[len(child.grants):], func(c Capability) bool { return c.Kind != kind }))
	}
}

func capabilitiesWithin(child, parent *Policy) error {
	if err := parent.coversAll(child.grants); err != nil {
		return err
	}
	if !child.guest && len(child.grantsOf(ShellExec)) == 0 && parent.RestrictsExec() {
		return errors.New("with no ShellExec a native command may run any program: keep at least one of the parent's")
	}
	return nil
}

func (p *Policy) coversAll(grants []Capability) error {
	var comparison glob.Comparison
	for _, c := range grants {
		wide := p.grantsFor(c.Kind)
		if slices.Contains(wide, c) {
			continue
		}
		covered, err := covers(&comparison, wide, c)
		if err != nil {
			return fmt.Errorf("%q: %w", c.String(), err)
		}
		if !covered {
			return fmt.Errorf("the parent does not grant %q", c.String())
		}
		if link := symlinkBeneath(wide, c); link != "" {
			return fmt.Errorf("%q leads through the symlink %q", c.String(), link)
		}
	}
	return nil
}

// covers reports whether the wide grants together allow all that c does.
func covers(comparison *glob.Comparison, wide []Capability, c Capability) (bool, error) {
	if slices.ContainsFunc(wide, func(w Capability) bool { return w.Value == "*" || w.Kind == ToolAll }) {
		return true, nil
	}
	compile := glob.Text
	switch c.Kind.operand() {
	case operandNone:
		return len(wide) > 0, nil
	case operandPort, operandCount, operandAmount:
		return slices.ContainsFunc(wide, func(w Capability) bool { return w.matches(c.Value) }), nil
	case operandHost:
		e, _, err := hostname.Parse(c.Value)
		return err == nil && hostsCover(comparison, hostEntries(wide), e), err
	case operandPath:
		compile = glob.Path
	case operandProgram:
		if c.Value == "*" {
			return false, nil
		}
		wide = slices.DeleteFunc(slices.Clone(wide), func(w Capability) bool { return filepath.IsAbs(w.Value) != filepath.IsAbs(c.Value) })
		if filepath.IsAbs(c.Value) {
			compile = glob.Path
		}
	}
	patterns := make([]glob.Pattern, len(wide))
	for i, w := range wide {
		patterns[i] = compile(w.Value)
	}
	return comparison.Covers(patterns, compile(c.Value))
}

func hostsCover(comparison *glob.Comparison, wide []hostname.Entry, e hostname.Entry) bool {
	for _, port := range e.Ports() {
		var patterns []glob.Pattern
		for _, w := range wide {
			if w.Takes(port) {
				patterns = append(patterns, glob.Text(w.Host))
			}
		}
		// Patterns that are too complex to compare count as not covered.
		if covered, _ := comparison.Covers(patterns, glob.Text(e.Host)); !covered {
			return false
		}
	}
	return true
}

// fixedPart returns the path that a pattern names before its first wildcard.
func fixedPart(pattern string) string {
	if path, ok := glob.Unquote(pattern); ok {
		return path
	}
	prefix, _, _ := glob.Text(pattern).Ends()
	return filepath.Dir("/" + prefix)
}

// symlinkBeneath returns a symlink between the parent's grant and the child's.
// The folder that a grant names is opened as the caller's word, so a child that
// could name a planted link could name any folder on the host.
func symlinkBeneath(wide []Capability, c Capability) string {
	if c.Kind.operand() != operandPath || slices.ContainsFunc(wide, func(w Capability) bool { return w.Value == "*" }) {
		return ""
	}
	target, path := fixedPart(c.Value), "/"
	for _, w := range wide {
		if trusted := fixedPart(w.Value); hostpath.Within(target, trusted) && len(trusted) > len(path) {
			path = trusted
		}
	}
	for name := range strings.FieldsFuncSeq(target[len(path):], func(r rune) bool { return r == '/' }) {
		path = filepath.Join(path, name)
		info, err := os.Lstat(path)
		if err != nil {
			break
		}
		if info.Mode()&fs.ModeSymlink != 0 {
			return path
		}
	}
	return ""
}

func readOnlyWithin(child, parent *Policy) error {
	if err := grantsWithin(FileRead)(child, parent); err != nil {
		return err
	}
	return mountsWithin(child, parent)
}

// deepest returns the last of the sorted mounts that holds path.
func deepest(mounts []Mount, path string) (Mount, bool) {
	for _, m := range slices.Backward(mounts) {
		if hostpath.Within(path, m.Path) {
			return m, true
		}
	}
	return Mount{}, false
}

// mountsWithin finds what patterns do not show, because mounts lie over one
// another and over the workspace instead of adding up.
func mountsWithin(child, parent *Policy) error {
	if child.guest {
		return nil
	}
	mine, _ := child.plainMounts() // what cannot be mounted stops a native run
	theirs, _ := parent.plainMounts()
	roots := parent.rootNames()
	for _, m := range slices.Concat(mine, theirs) {
		if around, ok := deepest(theirs, m.Path); ok && !around.Writable && !hasRootBetween(roots, around.Path, m.Path) {
			now, mounted := deepest(mine, m.Path)
			if mounted && now.Writable || hasRootBetween(child.rootNames(), now.Path, m.Path) {
				return fmt.Errorf("%q is read-only in the parent, and would become writable", m.Path)
			}
		}
	}
	guarded := len(parent.rules) > 0
	for _, m := range mine {
		if child.sandbox.Root == RootNone && parent.sandbox.Root != RootNone && (guarded || m.Writable) &&
			(roots == nil || slices.ContainsFunc(roots, func(root string) bool { return hostpath.Within(root, m.Path) })) {
			return fmt.Errorf("with no workspace, %q could show the parent's workspace without its protections", m.Path)
		}
		if slices.ContainsFunc(theirs, func(t Mount) bool { return t.Path == m.Path }) {
			continue
		}
		for _, root := range roots {
			if hostpath.Within(m.Path, root) && (guarded || m.Writable && strings.Contains(m.Path[len(root):], "/.")) {
				return fmt.Errorf("mounting %q would bypass the workspace's protections", m.Path)
			}
		}
	}
	return nil
}

// hasRootBetween reports whether the workspace holds path and lies over the
// mount at outer, which is "" if there is none.
func hasRootBetween(roots []string, outer, path string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return hostpath.Within(path, root) && !hostpath.Within(outer, root) })
}

func rulesWithin(child, parent *Policy) error {
	if len(parent.rules) == 0 || slices.EqualFunc(child.rules, parent.rules, FileRule.equal) {
		return nil
	}
	mine, theirs := child.compileRules(), parent.compileRules()
	path, found, err := pathrules.Exceeds(mine.root, theirs.root)
	if found {
		isDir := strings.HasSuffix(path, "/")
		return fmt.Errorf("%q would be %s, and the parent makes it %s", path, mine.Level(path, isDir), theirs.Level(path, isDir))
	}
	return err
}
