package plan

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/policy"
)

const (
	// ScratchRoot is where commands start when there is no workspace.
	ScratchRoot = "/workspace"
	// spareHome stands in for a $HOME that is unset or is a system folder.
	spareHome = "/home/sandbox"
)

// These are never taken for a workspace or a home, though a project may live
// beneath one of systemFolders.
var (
	systemFolders = [...]string{"/", "/home", "/opt", "/run", "/usr", "/usr/local", "/usr/share", "/var", "/var/lib", "/var/log", "/nix", "/snap"}
	systemTrees   = [...]string{
		"/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys",
		"/usr/bin", "/usr/lib", "/usr/lib64", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin",
	}
)

func isSystem(path string) bool {
	return slices.Contains(systemFolders[:], path) ||
		slices.ContainsFunc(systemTrees[:], func(dir string) bool { return hostpath.Within(path, dir) })
}

// Locate returns a plan's Root and [Plan.Hostile], without laying out a sandbox. Both
// are good beside an error, which says that the policy may be meant for another root.
func Locate(p *policy.Policy, host Host) (root string, hostile []string, err error) {
	l := &Plan{Host: host}
	_ = l.locate(p) // a run with this policy will say what is wrong
	return l.Root, l.Hostile(), l.checkAnchors(p)
}

// locate finds the home, the workspace and the hostile folders.
func (l *Plan) locate(p *policy.Policy) error {
	l.Home = spareHome
	if home := Environ(l.Host.Environ).Get("HOME"); filepath.IsAbs(home) {
		if r, err := hostpath.Resolve(home); err == nil && !isSystem(r.Path) {
			l.Home = r.Path
		}
	}
	// Whatever this run's workspace is, the default one may have been another's.
	top := cmp.Or(topLevel(l.Host.Dir), l.Host.Dir)
	fit := l.fits(top)
	if fit {
		l.hostile = append(l.hostile, top)
		// A run further up may have made this .git, to pass for the whole project.
		for outer := topLevel(filepath.Dir(top)); l.fits(outer) && !hostpath.Within(l.Home, outer); outer = topLevel(filepath.Dir(outer)) {
			l.enclosing = append(l.enclosing, outer)
		}
	}
	mounts, err := p.Mounts()
	if err != nil {
		mounts = fixedParts(p.Grants()) // a WASM guest may have what cannot be mounted
	}
	for _, m := range mounts {
		if r, err := hostpath.Resolve(m.Path); err == nil && m.Writable {
			l.hostile = append(l.hostile, r.Path)
		}
	}

	const hint = "\n  name a workspace with: --root DIR"
	switch root := p.Sandbox().Root; {
	case root == policy.RootNone:
	case root != "":
		r, err := hostpath.Resolve(root)
		if err != nil {
			return fmt.Errorf("sandbox root: %w", err)
		}
		l.Root, l.hostile = r.Path, append(l.hostile, r.Path)
	case fit:
		l.Root = top
	case top == "":
		return errors.New("the current folder no longer exists" + hint)
	default:
		l.Noticef("%s is too much to hand to a command, so it starts in an empty folder"+hint, top)
	}
	return nil
}

func (l *Plan) fits(root string) bool { return root != "" && root != l.Home && !isSystem(root) }

// checkAnchors refuses a default workspace within another if a rule seems to be
// written for the outer one. Anchored here, it would match nothing.
func (l *Plan) checkAnchors(p *policy.Policy) error {
	if p.Sandbox().Root != "" {
		return nil
	}
	for _, outer := range l.enclosing {
		between := strings.Split(l.Root[len(outer)+1:], "/")
		for _, rule := range p.Rules() {
			// A host path may start at the outer one.
			pattern := strings.TrimRight(strings.TrimPrefix(rule.Pattern, outer+"/"), "/")
			if !strings.Contains(strings.TrimRight(rule.Pattern, "/"), "/") {
				pattern = "**/" + pattern
			}
			anywhere := strings.Trim(pattern, "*/") == "" || hostpath.Within(rule.Pattern, l.Root)
			parts := strings.Split(strings.TrimPrefix(strings.TrimPrefix(pattern, "./"), "/"), "/")
			if rule.Level < policy.LevelWrite && !anywhere && leadsThrough(parts, between, false) {
				return fmt.Errorf("the rule %s could be meant for %s, or for the repository %s within it\n  name the workspace with: --root DIR", rule.Pattern, outer, l.Root)
			}
		}
	}
	return nil
}

// leadsThrough reports whether a pattern's parts match folders, or could match beneath
// them, with one of the folders named by a part other than **.
func leadsThrough(parts, folders []string, named bool) bool {
	switch {
	case len(parts) == 0 || len(folders) == 0:
		return named
	case parts[0] == "**":
		return leadsThrough(parts[1:], folders, named) || leadsThrough(parts, folders[1:], named)
	}
	matches, err := filepath.Match(strings.ReplaceAll(parts[0], "[!", "[^"), folders[0])
	return (matches || err != nil) && leadsThrough(parts[1:], folders[1:], true)
}

// fixedParts returns the path that each FileWrite grant has before any wildcard.
func fixedParts(grants []policy.Capability) (mounts []policy.Mount) {
	for _, grant := range grants {
		if grant.Kind != policy.FileWrite {
			continue
		}
		path := grant.Value
		if i := strings.IndexAny(path, `*\`); i >= 0 {
			path = filepath.Dir(path[:i] + "x")
		}
		if filepath.IsAbs(path) {
			mounts = append(mounts, policy.Mount{Path: path, Writable: true})
		}
	}
	return mounts
}

// RootAliases returns the other names by which the caller knows the workspace.
func (l *Plan) RootAliases(p *policy.Policy) (aliases []string) {
	if named := p.Sandbox().Root; filepath.IsAbs(named) && named != l.Root {
		aliases = append(aliases, named)
	}
	// The shell's $PWD keeps the symlinks that the user came through.
	if below, ok := strings.CutPrefix(l.Host.Dir, l.Root); ok && l.Root != "" {
		if alias, ok := strings.CutSuffix(Environ(l.Host.Environ).Get("PWD"), below); ok && alias != l.Root && filepath.IsAbs(alias) {
			if r, err := hostpath.Resolve(alias); err == nil && r.Path == l.Root {
				aliases = append(aliases, alias)
			}
		}
	}
	return aliases
}

// topLevel returns the nearest folder with a .git, from dir upwards, or "". Only
// the name counts: what a .git holds or points to is never read here.
func topLevel(dir string) string {
	for ; dir != "" && dir != "/"; dir = filepath.Dir(dir) {
		var st unix.Stat_t
		if unix.Lstat(dir+"/.git", &st) == nil {
			// Anyone can put a .git in /tmp, to widen other users' sandboxes.
			if unix.Lstat(dir, &st) == nil && st.Mode&unix.S_IWOTH != 0 && st.Mode&unix.S_ISVTX != 0 {
				break
			}
			return dir
		}
	}
	return ""
}

func (l *Plan) findWorkdir(p *policy.Policy) error {
	switch workdir := p.Sandbox().Workdir; {
	case workdir != "":
		l.Workdir = workdir
		// The path is entered inside, where the host's symlinks may be missing.
		if r, err := hostpath.Resolve(workdir); err == nil && l.Visible(r.Path) {
			l.Workdir = r.Path
		}
	case hostpath.Within(l.Host.Dir, l.Root) && l.Visible(l.Host.Dir):
		l.Workdir = l.Host.Dir
	case l.Root != "":
		l.Workdir = l.Root
	default:
		l.Workdir = ScratchRoot
	}
	return nil
}
