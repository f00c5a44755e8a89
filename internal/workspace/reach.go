package workspace

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// CheckReach fails if a rule that hides would miss a file that its author plainly
// meant: rules follow no symlink, and end at the workspace. granted says which of
// the host's other paths commands were given.
func (g *Guard) CheckReach(root beneath.Dir, granted func(hostPath string) bool) error {
	for _, r := range g.terms.Rules {
		hides := r.Permission == policy.LevelNone.String() || r.Permission == policy.LevelView.String()
		if !hides || !strings.Contains(r.Pattern, "/") {
			continue
		}
		for _, file := range g.matchesOutsideRules(root, r.Pattern, granted) {
			actual, err := filepath.EvalSymlinks(file)
			var st unix.Stat_t
			if err != nil || unix.Stat(actual, &st) != nil {
				continue
			}
			isDir := beneath.IsDir(st.Mode)
			if g.rules.Level(strings.TrimPrefix(file, g.Root()+"/"), isDir) >= policy.LevelRead {
				continue // another rule lets it be read
			}
			why := "it is outside the workspace, where file rules end\n  grant only the paths that may be read"
			if rel, inside := strings.CutPrefix(actual, g.Root()+"/"); inside {
				if g.rules.Level(rel, isDir) < policy.LevelRead {
					continue
				}
				why = "file rules follow no symlink\n  write the rule for the real path"
			} else if !granted(actual) {
				continue
			}
			return fmt.Errorf("the file rule %q cannot hide %s: %s", r.Pattern, report.Printable(actual), why)
		}
	}
	return nil
}

// CheckReach is [Guard.CheckReach] for a rooted policy, which may have no workspace.
func CheckReach(p *policy.Policy, granted func(hostPath string) bool) error {
	if len(p.Rules()) == 0 {
		return nil
	}
	root, dir := os.DevNull, beneath.Dir(-1) // nothing lies beneath either
	var err error
	if named := p.Sandbox().Root; named != policy.RootNone {
		if dir, err = beneath.Open(named); err != nil {
			return err
		}
		defer dir.Close()
		root = named
	}
	g, err := NewGuard(p, root, p.RootAliases()...)
	if err != nil {
		return err
	}
	return g.CheckReach(dir, granted)
}

// matchesOutsideRules returns the host paths that a shell would take a pattern to mean, if they
// are not where the rules look.
func (g *Guard) matchesOutsideRules(root beneath.Dir, pattern string, granted func(string) bool) (files []string) {
	onHost := path.IsAbs(pattern)
	for _, name := range g.terms.names() {
		if rest, cut := strings.CutPrefix(pattern, name+"/"); cut {
			pattern, onHost = rest, false
			break
		}
	}
	if strings.HasSuffix(pattern, "/") {
		pattern += "*"
	}
	pattern = path.Clean("/" + pattern)
	fixed := pattern
	if wild := strings.IndexAny(pattern, `*?[\`); wild >= 0 {
		fixed = pattern[:strings.LastIndexByte(pattern[:wild], '/')+1]
	}
	if fixed == "/" {
		return nil
	}
	st, err := root.Lstat(strings.Trim(fixed, "/"))
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) || err == nil && fixed != pattern && st.Mode&unix.S_IFMT == unix.S_IFLNK {
		quoted := strings.NewReplacer(`*`, `\*`, `?`, `\?`, `[`, `\[`, `\`, `\\`).Replace(g.Root())
		files, _ = filepath.Glob(quoted + pattern) // a pattern that Glob cannot read finds nothing
	} else if onHost && err != nil {
		if actual, err := filepath.EvalSymlinks(fixed); err == nil && !strings.HasPrefix(g.Root()+"/", actual+"/") && (granted(actual) || strings.HasPrefix(actual, g.Root()+"/")) {
			files, _ = filepath.Glob(pattern)
		}
	}
	return files
}
