package policy

import (
	"cmp"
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
	switch {
	case child.guest: // it starts with nothing, so no grant means no right
	case len(child.grantsOf(ShellExec)) == 0 && parent.RestrictsExec():
		return errors.New("with no ShellExec a native command may run any program: keep at least one of the parent's")
	case !child.RestrictsTools() && parent.RestrictsTools():
		return errEveryTool
	}
	return nil
}

// matchesAll reports whether the grant covers every request of its kind.
func (c Capability) matchesAll() bool { return c.Value == "*" || c.Kind == ToolAll }

// coversAll returns an error for the first grant that allows more than p's do.
func (p *Policy) coversAll(grants []Capability) error {
	var comparison glob.Comparison
	indexes := map[Kind]*grantIndex{}
	for _, c := range grants {
		if indexes[c.Kind] == nil {
			indexes[c.Kind] = indexGrants(p.grantsFor(c.Kind))
		}
		index := indexes[c.Kind]
		if index.has[c] || grantWithin(&comparison, index.near(c), c) == nil {
			continue
		}
		// Several grants together may cover what none of the near ones does.
		if err := grantWithin(&comparison, index.all, c); err != nil {
			return err
		}
	}
	return nil
}

func grantWithin(comparison *glob.Comparison, wide []Capability, c Capability) error {
	covered, err := covers(comparison, wide, c)
	if err != nil {
		return fmt.Errorf("%q: %w", c.String(), err)
	}
	if !covered {
		return fmt.Errorf("the parent does not grant %q", c.String())
	}
	if link := symlinkBeneath(wide, c); link != "" {
		return fmt.Errorf("%q leads through the symlink %q", c.String(), link)
	}
	return nil
}

// holdsTree reports whether both grants are for whole folders, and inner's is in outer's.
func holdsTree(outer, inner Capability) bool {
	folder := func(c Capability) (string, bool) {
		pattern, isTree := strings.CutSuffix(c.Value, "/**")
		path, fixed := glob.Unquote(pattern)
		return cmp.Or(path, "/"), isTree && fixed
	}
	around, outerIsTree := folder(outer)
	path, innerIsTree := folder(inner)
	return outerIsTree && innerIsTree && hostpath.Within(path, around)
}

// covers reports whether the wide grants together allow all that c does.
func covers(comparison *glob.Comparison, wide []Capability, c Capability) (bool, error) {
	if slices.ContainsFunc(wide, Capability.matchesAll) {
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
		if slices.ContainsFunc(wide, func(w Capability) bool { return holdsTree(w, c) }) {
			return true, nil
		}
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
		if slices.ContainsFunc(wide, func(w hostname.Entry) bool { return w.Takes(port) && holdsDomain(w.Host, e.Host) }) {
			continue
		}
		// Patterns that are too complex to compare count as not covered.
		if covered, _ := comparison.Covers(patterns, glob.Text(e.Host)); !covered {
			return false
		}
	}
	return true
}

// holdsDomain reports whether the pattern inner is outer itself, or ends in all that
// follows outer's leading "*". That settles the usual cases without a comparison.
func holdsDomain(outer, inner string) bool {
	domain, wild := strings.CutPrefix(outer, "*")
	return outer == inner || wild && strings.HasSuffix(inner, domain)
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
	if err := cmp.Or(grantsWithin(FileRead)(child, parent), mountsWithin(child, parent)); err != nil || !child.guest {
		return err
	}
	// A guest may read a writable mount, but not all that a FileWrite grant covers.
	var reads []Capability
	for _, path := range child.mounts.readWrite {
		reads = append(reads, Capability{FileRead, treePattern(path)})
	}
	return parent.coversAll(reads)
}

// deepest returns the innermost of the sorted mounts that holds the clean path.
func deepest(mounts []Mount, path string) (Mount, bool) {
	for ; ; path = filepath.Dir(path) {
		if i, found := slices.BinarySearchFunc(mounts, path, func(m Mount, path string) int { return strings.Compare(m.Path, path) }); found {
			return mounts[i], true
		}
		if path == filepath.Dir(path) {
			return Mount{}, false
		}
	}
}

// mountsWithin finds what patterns do not show, because mounts lie over one
// another and over the workspace instead of adding up.
func mountsWithin(child, parent *Policy) error {
	if child.guest {
		return keepsProtections(child, parent)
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
	guarded := parent.restrictsFiles()
	for _, m := range mine {
		if child.sandbox.Root == RootNone && parent.sandbox.Root != RootNone && (guarded || m.Writable) &&
			(roots == nil || slices.ContainsFunc(roots, func(root string) bool { return hostpath.Within(root, m.Path) })) {
			return fmt.Errorf("with no workspace, %q could show the parent's workspace without its protections", m.Path)
		}
		if same, _ := deepest(theirs, m.Path); same.Path == m.Path {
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

// keepsProtections stops a guest from shedding the file rules or git's protections by
// giving up the workspace, while it keeps a grant that reaches into that folder.
func keepsProtections(child, parent *Policy) error {
	if child.sandbox.Root != RootNone || parent.sandbox.Root == RootNone {
		return nil
	}
	roots := parent.rootNames()
	grants := child.grantsOf(FileWrite)
	if parent.restrictsFiles() {
		grants = append(grants, child.grantsOf(FileRead)...)
	}
	for _, c := range grants {
		base := fixedPart(c.Value)
		if roots == nil || slices.ContainsFunc(roots, func(root string) bool { return hostpath.Within(root, base) || hostpath.Within(base, root) }) {
			return fmt.Errorf("with no workspace, %q could show the parent's workspace without its protections", c.String())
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
