// Package files opens files for a guest as its policy allows: by the grants, the
// ring and the four levels of the file rules.
//
// A path is resolved first, judged by where it leads, and then opened with symlinks
// forbidden. If a link is swapped in meanwhile, the open fails.
package files

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/lineage"
	"github.com/isolate/isolate/policy"
)

// View is what the host knows about a guest's files beyond its policy.
type View struct {
	// Root is the workspace, or empty. Relative paths start at Workdir.
	Root, Workdir string
	// RootAliases are other spellings of Root, which a file rule may use.
	RootAliases []string
	// Spared are the files that a preset's rules leave alone, relative to Root.
	Spared []string
	// Masked are the resolved paths that masks cover. A guest may see them, but not read them.
	Masked []string
	// Aliases are the granted folders that the caller named through a symlink.
	Aliases []Alias
	// Ceiling has the caller's own file grants if one of them is of everything, and is otherwise
	// empty. See [View.Exceeds].
	Ceiling []Base
	// Callers has the caller's own file grants in any case. Only the host needs them.
	Callers []Base `json:"-"`
	// Preopens are the folders that a WASI guest finds open, in order. Without any, it finds
	// the working folder and the root.
	Preopens []Preopen
	// Bare is set where no mounts stand behind the guard. A grant of everything then
	// covers only the workspace, and no .git can be written.
	Bare bool
	// Nothing at or beneath Hidden can be reached, nor at or beneath Protected written.
	Hidden, Protected []string
	// Links are the symlinks on the way to those, which must stay as they are.
	Links []string
	// LinkLevel is set where no mounts hide the hard links to a hidden file. It returns
	// the most that a file may be because of its other names.
	LinkLevel func(path string) policy.Level `json:"-"`
}

// Preopen is a resolved folder, and the name that a guest knows it by.
type Preopen struct {
	Path, Name string
	// ReadOnly keeps everything that is named from this folder unchanged, whatever is granted.
	ReadOnly bool
	// Stem marks a second descriptor of a folder, which stands for the folder alone. Any other
	// path that comes with it is the rest of a longer name: "put.txt" with "/out" is "/output.txt".
	Stem bool
}

// Alias is a path as it was granted, and where it led when the run began.
type Alias struct{ Name, Real string }

// Base is the part of a file grant that has no wildcard.
type Base struct {
	Path  string
	Write bool
	// Whole is set for a grant of Path/**, and Exact for one of Path alone.
	Whole, Exact bool
}

// Bases returns a Base for each of p's file grants.
func Bases(p *policy.Policy) (bases []Base) {
	for _, grant := range p.Grants() {
		if grant.Kind == policy.FileRead || grant.Kind == policy.FileWrite && p.Ring() < 3 {
			base := baseOf(grant.Value)
			base.Write = grant.Kind == policy.FileWrite
			bases = append(bases, base)
		}
	}
	return bases
}

// callersBases is [Bases] for the grants that no child policy chose.
func callersBases(p *policy.Policy) (bases []Base) {
	reads, writes := lineage.CallersFiles(p)
	for i, pattern := range slices.Concat(reads, writes) {
		base := baseOf(pattern)
		base.Write = i >= len(reads)
		bases = append(bases, base)
	}
	return bases
}

func baseOf(pattern string) Base {
	var literal []byte
	for i := 0; i < len(pattern); i++ {
		switch {
		case pattern == "*":
			return Base{Path: "/", Whole: true}
		case pattern[i] == '*':
			return Base{Path: filepath.Dir(string(literal) + "x"), Whole: pattern[i-1:] == "/**"}
		case pattern[i] == '\\' && i+1 < len(pattern):
			i++
		}
		literal = append(literal, pattern[i])
	}
	return Base{Path: string(literal), Exact: true}
}

// NoteCallersGrants sets Aliases, Ceiling and Callers. If p is a child policy, they come
// from its ancestors. hostile are the folders, beyond the granted ones, that a command could
// have written.
func (v *View) NoteCallersGrants(p *policy.Policy, hostile ...string) {
	bases := callersBases(p)
	v.Callers, v.Aliases = bases, findAliases(bases, hostile)
	if slices.ContainsFunc(bases, func(base Base) bool { return v.Real(base.Path) == "/" }) {
		v.Ceiling = bases
	}
}

// Exceeds reports whether only the caller's grant of everything covers a base outside the
// workspace. That grant shows no more of the host than the system's folders, so a skill, a
// spawned guest or a child policy must not get another folder by naming it.
func (v *View) Exceeds(base Base) bool {
	if len(v.Ceiling) == 0 {
		return false
	}
	path := v.Real(base.Path)
	return path != "/" && !hostpath.Within(path, v.Root) && !slices.ContainsFunc(v.Ceiling, func(wide Base) bool {
		around := v.Real(wide.Path)
		return around != "/" && hostpath.Within(path, around) && (wide.Write || !base.Write)
	})
}

// findAliases follows the symlinks in the caller's own grants, but for those that a
// guest or a command could have made.
func findAliases(bases []Base, hostile []string) (aliases []Alias) {
	for _, base := range bases {
		if r, err := hostpath.Resolve(base.Path); err == nil && base.Write && r.Path != "/" {
			hostile = append(hostile, r.Path)
		}
	}
	for _, base := range bases {
		r, err := hostpath.Resolve(base.Path)
		planted := slices.ContainsFunc(r.Links, func(link hostpath.Link) bool { return hostpath.WithinAny(link.Path, hostile) })
		if alias := (Alias{base.Path, r.Path}); err == nil && len(r.Links) > 0 && !planted && !slices.Contains(aliases, alias) {
			aliases = append(aliases, alias)
		}
	}
	return aliases
}

// Real returns a clean path with an alias at its start replaced.
func (v *View) Real(path string) string {
	var longest Alias
	for _, alias := range v.Aliases {
		if hostpath.Within(path, alias.Name) && len(alias.Name) > len(longest.Name) {
			longest = alias
		}
	}
	if longest.Name == "" {
		return path
	}
	return filepath.Join(longest.Real, path[len(longest.Name):])
}

// names returns every name under which a resolved path may have been granted.
func (v *View) names(path string) []string {
	names := []string{path}
	for _, alias := range v.Aliases {
		if hostpath.Within(path, alias.Real) {
			names = append(names, filepath.Join(alias.Name, path[len(alias.Real):]))
		}
	}
	return names
}

// Relative returns a path as the file rules take it, if it is in the workspace.
func (v *View) Relative(path string) (rel string, ok bool) {
	if !hostpath.Within(path, v.Root) {
		return "", false
	}
	return strings.TrimPrefix(path[len(v.Root):], "/"), true
}

// OfKernel reports whether a path lies in /proc, /sys or /dev, where no guest goes.
func OfKernel(path string) bool { return hostpath.WithinAny(path, []string{"/proc", "/sys", "/dev"}) }

// InGit reports whether a path is or lies in a .git.
func InGit(path string) bool { return strings.Contains(strings.ToLower(path)+"/", "/.git/") }
