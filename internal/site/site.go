// Package site finds where a run takes place: its workspace, the other spellings of
// that folder, and the folders that commands may have tampered with. It is the only
// package that roots a policy, so that native runs, WASM guests, the servers and
// `isolate why` all read a file rule in the same way.
package site

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/masks"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// spareHome stands in for a $HOME that is unset or is a system folder.
const spareHome = "/home/sandbox"

const rootHint = "\n  name a workspace with: --root DIR"

// ErrNoFolder says that there is no default workspace, because the caller's current
// folder has been removed.
var ErrNoFolder = errors.New("the current folder no longer exists" + rootHint)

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
	return slices.Contains(systemFolders[:], path) || hostpath.WithinAny(path, systemTrees[:])
}

// Site is where a run takes place. Its paths have no symlinks.
type Site struct {
	Caller Caller
	// Policy is rooted at Root, and knows the other spellings of that folder.
	Policy *policy.Policy
	// Root is the workspace, or empty if there is none.
	Root string
	// Home is the caller's home folder, or a stand-in where that will not do.
	Home string
	// Exposed are the folders that this run's commands can write, and the default
	// workspace, which an earlier run's could.
	Exposed []string
	// Enclosing are the repositories around the default workspace. A run further up
	// may have written them too.
	Enclosing []string
	// Notice tells the user why there is no workspace, unless that was asked for.
	Notice string
	// Masks are what the policy's masks cover. [Locate] leaves them out.
	Masks []masks.Mask
	// UnshownMasks are the paths outside the workspace that would be masked if they were granted.
	UnshownMasks []string
	// MasksUnrecorded is set if they could not be recorded for later runs.
	MasksUnrecorded bool

	// warnings are for [Site.RuleWarnings].
	warnings []string
	// nested is set if the policy came from another site, as that of a guest's command does.
	nested bool
	// hidden is for [Site.HiddenFiles], if walked is set.
	hidden []string
	walked bool
}

// Here is [Locate] for a run that this process is about to start, as if dir were its
// current folder. The policy also knows which files a preset spares and which are masked,
// which costs a walk of the workspace. What commands must not change for a later run is recorded.
func Here(p *policy.Policy, dir string) (Site, error) { return here(p, dir, true) }

// Inspect finds what [Here] would, and records nothing.
func Inspect(p *policy.Policy, dir string) (Site, error) { return here(p, dir, false) }

func here(p *policy.Policy, dir string, remember bool) (Site, error) {
	caller, err := Current(dir)
	if err != nil {
		return Site{Policy: p}, err
	}
	s, err := Locate(p, caller)
	if err == nil {
		err = s.spare(remember)
	}
	if err == nil {
		err = s.findMasks(remember)
	}
	return s, err
}

// Locate finds the site of a run under p. Beside an error it returns as much as it
// found, so that [Site.Untrusted] can still be asked; the policy is then p itself.
func Locate(p *policy.Policy, caller Caller) (Site, error) {
	s := Site{Caller: caller, Policy: p, Home: spareHome}
	if home := caller.Environ.Get("HOME"); filepath.IsAbs(home) {
		if r, err := hostpath.Resolve(home); err == nil && !isSystem(r.Path) {
			s.Home = r.Path
		}
	}
	top := cmp.Or(topLevel(caller.Dir), caller.Dir)
	s.findExposed(top)
	if err := s.findRoot(top); err != nil {
		return s, err
	}
	if err := s.checkAnchors(); err != nil {
		return s, err
	}
	rooted, err := Root(p, s.Root, s.aliases()...)
	if err == nil {
		s.Policy = rooted
	}
	return s, err
}

// Root roots p at a workspace that has been located already, as by the process that
// started this one. An empty root stands for none.
func Root(p *policy.Policy, root string, aliases ...string) (*policy.Policy, error) {
	return p.Rooted(cmp.Or(root, policy.RootNone), aliases...)
}

// Untrusted returns the host folders that commands can write, or could in an earlier
// run. A symlink or a program in one of them may be a command's.
func (s *Site) Untrusted() []string { return slices.Concat(s.Exposed, s.Enclosing) }

// Resolve resolves a host path, and refuses one that a symlink leads out of an
// untrusted folder.
func (s *Site) Resolve(path string) (hostpath.Resolved, error) {
	r, err := hostpath.Resolve(path)
	if link, escapes := r.Escape(s.Untrusted()...); err == nil && escapes {
		err = fmt.Errorf("%s is a symlink that a sandboxed command could have made, and leads to %s\n  if that is what you mean, give that path instead", report.Printable(link.Path), report.Printable(r.Path))
	}
	return r, err
}

// canBeWorkspace reports whether a folder may be chosen without being named.
func (s *Site) canBeWorkspace(dir string) bool { return dir != "" && dir != s.Home && !isSystem(dir) }

// findExposed fills in the untrusted folders. top is the default workspace, which
// counts even if this run has another.
func (s *Site) findExposed(top string) {
	if s.canBeWorkspace(top) {
		s.Exposed = append(s.Exposed, top)
		// A run further up may have made this .git, to pass for the whole project.
		for outer := topLevel(filepath.Dir(top)); s.canBeWorkspace(outer) && !hostpath.Within(s.Home, outer); outer = topLevel(filepath.Dir(outer)) {
			s.Enclosing = append(s.Enclosing, outer)
		}
	}
	for _, path := range writableGrants(s.Policy) {
		// No sandbox mounts the whole host, whatever a guest was granted.
		if r, err := hostpath.Resolve(path); err == nil && r.Path != "/" {
			s.Exposed = append(s.Exposed, r.Path)
		}
	}
}

// writableGrants returns the paths that p grants as writable. Of a WASM guest's
// grant with a wildcard, it returns the folder before that.
func writableGrants(p *policy.Policy) (paths []string) {
	if mounts, err := p.Mounts(); err == nil {
		for _, m := range mounts {
			if m.Writable {
				paths = append(paths, m.Path)
			}
		}
		return paths
	}
	for _, grant := range p.Grants() {
		path := grant.Value
		if i := strings.IndexAny(path, `*\`); i >= 0 {
			path = filepath.Dir(path[:i] + "x")
		}
		if grant.Kind == policy.FileWrite && filepath.IsAbs(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func (s *Site) findRoot(top string) error {
	switch named := s.Policy.Sandbox().Root; {
	case named == policy.RootNone:
	case named != "":
		r, err := s.Resolve(named)
		if err != nil {
			return fmt.Errorf("sandbox root: %w", err)
		}
		s.Root, s.Exposed = r.Path, append(s.Exposed, r.Path)
	case s.canBeWorkspace(top):
		s.Root = top
	case top == "":
		return ErrNoFolder
	default:
		s.Notice = report.Printable(top) + " is too much to hand to a command, so it starts in an empty folder" + rootHint
	}
	return nil
}

// aliases returns the spellings of the workspace that the caller's typed folder gives.
// The policy remembers by itself how sandbox.root spelt it.
func (s *Site) aliases() (names []string) {
	if s.Root == "" || !filepath.IsAbs(s.Caller.TypedDir) || s.Caller.TypedDir == s.Caller.Dir {
		return nil
	}
	for dir := filepath.Clean(s.Caller.TypedDir); dir != "/"; dir = filepath.Dir(dir) {
		if r, err := hostpath.Resolve(dir); err == nil && r.Path == s.Root && dir != s.Root {
			names = append(names, dir)
		}
	}
	return names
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
