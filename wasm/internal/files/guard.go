package files

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/glob"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// Reason says why a request was denied.
type Reason int

// The reasons.
const (
	ByPolicy  Reason = iota // the ring, the grants or a file rule
	Traversal               // the path holds ".."
	Escape                  // a symlink leads out of the grants
	OffLimits               // no grant reaches it
	ReadOnly                // it was named from a folder that is preopened read-only
	Unmovable               // it is a folder, and not all that could lie in it may be changed
)

// Denial is the error of a request that a guest may not make.
type Denial struct {
	Request policy.Capability
	Reason  Reason
	// Hidden is set if the guest must be told that the path does not exist.
	Hidden bool
	// Preopen is the name of the preopened folder that a WASI call started from, and
	// empty for a skill's request.
	Preopen string
}

func (d *Denial) Error() string { return "denied: " + d.Request.String() }

// Verdict puts the denial into words. They all come from p and this package, so a
// denial that a worker sends can add none but the path.
func (d *Denial) Verdict(p *policy.Policy) policy.Verdict {
	v := policy.Verdict{Request: d.Request, Kind: report.KindPath, Rule: "a file rule forbids it"}
	switch d.Reason {
	case Traversal:
		v.Rule = `the path holds ".."`
		if d.Preopen != "" {
			v.Rule = `".." leads above the folder that the path starts from`
		}
	case Escape:
		v.Rule = "a symlink leads out of what is granted"
	case OffLimits:
		v.Rule = "it is protected, or outside the sandbox"
	case ReadOnly:
		v.Rule = "the folder was given as read-only"
	case Unmovable:
		v.Rule = "a folder can be moved only if no file rule, mask or narrower grant could apply in it, under either name"
	default:
		if own := p.Check(d.Request); !own.Allowed {
			v = own
		}
	}
	if d.Request.Kind != policy.EnvRead && OfKernel(filepath.Clean(d.Request.Value)) {
		v.Rule, v.Flag = "no guest can reach /proc, /sys or /dev", ""
	}
	return v
}

// Guard judges and opens one guest's paths.
type Guard struct {
	View
	policy *policy.Policy
	rules  *policy.FileRules // nil if there are none
	bases  []string
	// Everything beneath readable is granted for reading, and beneath writable for writing.
	// Most paths are judged by these, which is far quicker than matching patterns.
	readable, writable []string
	// kept are the paths whose folders may not be moved or replaced.
	kept []string
}

// NewGuard returns the guard for a guest's policy, which must be rooted at view.Root.
func NewGuard(p *policy.Policy, view View) (g *Guard, err error) {
	g = &Guard{View: view, policy: p, kept: slices.Concat(view.Hidden, view.Masked, view.Protected, view.Links)}
	for _, base := range Bases(p) {
		// Mounts decide what can be read of the rest, since it may lie in the system's folders.
		if (view.Bare || base.Write) && view.Exceeds(base) {
			if !hostpath.Within(view.Root, view.Real(base.Path)) {
				continue
			}
			base.Path = view.Root
		}
		if base.Whole {
			g.addTree(base)
		}
		if base.Path == "/" && view.Bare {
			base.Path = view.Root
		}
		if base.Path != "" {
			g.bases = append(g.bases, view.Real(base.Path), base.Path)
		}
	}
	if len(p.Rules()) > 0 && view.Root != "" {
		g.rules, err = p.FileRules(view.Root)
	}
	return g, err
}

// addTree notes a grant of all beneath a folder.
func (g *Guard) addTree(base Base) {
	folder := g.Real(base.Path)
	if base.Write {
		g.writable = append(g.writable, folder)
	}
	if slices.Contains(g.readable, folder) {
		return
	}
	// A writable mount can be read too, and a plain FileWrite grant cannot.
	if base.Write {
		if _, err := g.policy.NarrowGrants([]string{treeGrant(policy.FileRead, base.Path).String()}); err != nil {
			return
		}
	}
	g.readable = append(g.readable, folder)
}

func treeGrant(kind policy.Kind, folder string) policy.Capability {
	return policy.Capability{Kind: kind, Value: filepath.Join(glob.Quote(folder), "**")}
}

// Widened returns a guard that also grants all beneath the folders.
func (g *Guard) Widened(kind policy.Kind, folders ...string) (*Guard, error) {
	var grants []policy.Setting
	view := g.View
	for _, folder := range folders {
		if folder == "" {
			continue
		}
		grants = append(grants, policy.Setting{Key: "capabilities", Value: treeGrant(kind, folder).String()})
		if len(view.Ceiling) > 0 {
			view.Ceiling = append(slices.Clip(view.Ceiling), Base{Path: folder, Write: kind == policy.FileWrite, Whole: true})
		}
	}
	p, err := g.policy.With(grants...)
	if err != nil {
		return nil, err
	}
	return NewGuard(p, view)
}

// Granted reports whether the ring and the grants allow a path under any of its names.
func (g *Guard) Granted(kind policy.Kind, path string) bool {
	return g.GrantsTree(kind, path) || slices.ContainsFunc(g.names(path), func(name string) bool {
		// A denial of the path kind comes from the rules, which are judged apart.
		v := g.policy.CheckFile(policy.Capability{Kind: kind, Value: name}, false)
		return v.Allowed || v.Kind == report.KindPath
	})
}

// GrantsTree reports whether all that is or could be beneath a folder is granted.
func (g *Guard) GrantsTree(kind policy.Kind, folder string) bool {
	if kind == policy.FileWrite {
		return hostpath.WithinAny(folder, g.writable)
	}
	return hostpath.WithinAny(folder, g.readable)
}

// Level returns what the file rules and the masks allow at a resolved path. A hidden
// folder that holds something visible has the level view.
func (g *Guard) Level(path string, isDir bool) policy.Level {
	level := g.ruleLevel(path, isDir)
	for _, masked := range g.Masked {
		if path == masked {
			return min(level, policy.LevelView)
		} else if hostpath.Within(path, masked) {
			return policy.LevelNone
		}
	}
	return level
}

func (g *Guard) ruleLevel(path string, isDir bool) policy.Level {
	rel, ok := g.Relative(path)
	if !ok || g.rules == nil {
		return policy.LevelWrite
	}
	level := g.rules.Level(rel, isDir)
	if level == policy.LevelNone && isDir && g.cursor(rel).Reachable() {
		return policy.LevelView
	}
	return level
}

// Least returns a level that a resolved folder and all beneath it have at least.
func (g *Guard) Least(folder string) policy.Level {
	if slices.ContainsFunc(g.Masked, func(masked string) bool { return hostpath.Within(masked, folder) || hostpath.Within(folder, masked) }) {
		return policy.LevelNone
	}
	if g.rules == nil {
		return policy.LevelWrite
	}
	rel, ok := g.Relative(folder)
	if !ok && !hostpath.Within(g.Root, folder) {
		return policy.LevelWrite
	}
	least, _ := g.cursor(rel).Bounds()
	return least
}

func (g *Guard) cursor(rel string) policy.Dir {
	dir := g.rules.Root()
	for name := range strings.FieldsFuncSeq(rel, func(r rune) bool { return r == '/' }) {
		dir = dir.Enter(name)
	}
	return dir
}

// leadsToGrant reports whether a folder is on the way to something granted.
func (g *Guard) leadsToGrant(path string) bool {
	return slices.ContainsFunc(g.bases, func(base string) bool { return hostpath.Within(base, path) })
}

// access is a way of using a path.
type access struct {
	// level is view for a look at a name, which any grant allows.
	level policy.Level
	// onLink is set if a symlink at the end is itself what is meant.
	onLink bool
	// asFolder is set if a missing path is about to be a folder.
	asFolder bool
}

func (a access) kind() policy.Kind {
	if a.level == policy.LevelWrite {
		return policy.FileWrite
	}
	return policy.FileRead
}

func (g *Guard) grants(a access, path string) bool {
	if a.level == policy.LevelView {
		return g.leadsToGrant(path) || g.Granted(policy.FileRead, path) || g.Granted(policy.FileWrite, path)
	}
	return g.Granted(a.kind(), path)
}

func (g *Guard) offLimits(a access, path string) bool {
	if OfKernel(path) || hostpath.WithinAny(path, g.Hidden) || !hostpath.WithinAny(path, g.bases) && !g.leadsToGrant(path) {
		return true
	}
	if a.level > policy.LevelView && !hostpath.WithinAny(path, g.bases) {
		return true
	}
	if a.level < policy.LevelWrite {
		return false
	}
	// A folder above what is protected could be moved away, or replaced by a link.
	above := func(kept string) bool { return hostpath.Within(kept, path) }
	return hostpath.WithinAny(path, g.Protected) || g.Bare && InGit(path) ||
		a.onLink && slices.ContainsFunc(g.kept, above)
}

// Absolute makes a guest's path absolute, and keeps any "..".
func (g *Guard) Absolute(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return join(g.Workdir, path)
}

// locate judges an absolute path and returns it without symlinks.
func (g *Guard) locate(given string, a access) (string, error) {
	path, err := g.admit(given, a)
	if err != nil {
		return "", err
	}
	target, unresolved := resolve(path, a)
	if !g.reaches(a, target) {
		return "", a.deny(Escape, given)
	}
	info, missing := os.Lstat(target)
	if err := g.checkLevels(a, path, target, missing == nil, missing == nil && info.IsDir()); err != nil {
		return "", err
	}
	return target, unresolved
}

func (a access) deny(reason Reason, path string) *Denial {
	return &Denial{Request: policy.Capability{Kind: a.kind(), Value: path}, Reason: reason}
}

// admit judges an absolute path as it was given, by the grants, and returns it clean. It does
// not touch the file system, so a denial cannot tell what is there.
func (g *Guard) admit(given string, a access) (string, error) {
	if len(given) >= unix.PathMax {
		return "", unix.ENAMETOOLONG
	} else if strings.ContainsRune(given, 0) {
		return "", unix.EINVAL
	}
	path, climbs := given, hasDotDot(given)
	if climbs {
		parts := strings.Split(given, "/")
		for i, part := range parts {
			if part == ".." {
				parts[i] = "%2e%2e" // to be matched as a name, not followed
			}
		}
		path = strings.Join(parts, "/")
	}
	path = g.Real(filepath.Clean(path))
	switch {
	case !g.grants(a, path):
		return "", a.deny(ByPolicy, given)
	case climbs:
		return "", a.deny(Traversal, given)
	case g.offLimits(a, path):
		return "", a.deny(OffLimits, given)
	}
	return path, nil
}

func hasDotDot(path string) bool {
	return strings.Contains(path, "..") && strings.Contains("/"+path+"/", "/../")
}

// resolve follows the symlinks in a clean path. Beside an error it returns the path as it is.
func resolve(path string, a access) (string, error) {
	folder, name := path, ""
	if a.onLink {
		folder, name = filepath.Split(path)
	}
	r, err := hostpath.Resolve(folder)
	if err != nil {
		return path, bare(err)
	}
	return filepath.Join(r.Path, name), nil
}

// reaches reports whether a resolved path is granted, and not off limits.
func (g *Guard) reaches(a access, path string) bool {
	return g.grants(a, path) && !g.offLimits(a, path)
}

// checkLevels applies the file rules and the masks to a path, and to the target that its
// symlinks lead to.
func (g *Guard) checkLevels(a access, path, target string, exists, isDir bool) error {
	isDir = isDir || !exists && a.asFolder
	for _, judged := range slices.Compact([]string{path, target}) {
		level := g.Level(judged, isDir)
		if g.LinkLevel != nil && exists {
			level = min(level, g.LinkLevel(target))
		}
		if !exists && a.level < policy.LevelWrite {
			level = min(level, g.Level(judged, !isDir)) // the answer must not tell what is there
		}
		// Listing a folder shows only names.
		if level < a.level && (!isDir || level != policy.LevelView || a.level != policy.LevelRead) {
			d := a.deny(ByPolicy, judged)
			d.Hidden = level == policy.LevelNone && a.level < policy.LevelWrite
			return d
		}
	}
	return nil
}

// bare strips an error of its path, which may lie outside the grants.
func bare(err error) error {
	var errno unix.Errno
	if errors.As(err, &errno) {
		return errno
	}
	return err
}

// shows reports whether a listing of a resolved folder includes an entry.
func (g *Guard) shows(folder, name string, isDir bool) bool {
	path := join(folder, name)
	if g.Level(path, isDir) == policy.LevelNone || OfKernel(path) || hostpath.WithinAny(path, g.Hidden) {
		return false
	}
	return hostpath.WithinAny(folder, g.bases) && g.Granted(policy.FileRead, folder) || g.reaches(look, path)
}

// join puts a relative path after a clean folder, and cleans neither.
func join(folder, path string) string { return strings.TrimSuffix(folder, "/") + "/" + path }
