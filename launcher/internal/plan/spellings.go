package plan

import (
	"path/filepath"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
)

// addSpellings recreates the symlinks by which the caller knows the workspace and the home,
// and the one by which programs know /run. They lead only to what is mounted anyway.
func (l *Plan) addSpellings(p *policy.Policy) error {
	for _, alias := range p.RootAliases() {
		l.addSpelling(alias, l.Root)
	}
	if hostpath.Within(l.Caller.Dir, l.Root) {
		l.addSpelling(l.Caller.TypedDir, l.Caller.Dir)
	}
	l.addSpelling(l.Caller.Environ.Get("HOME"), l.Home)
	l.addSpelling("/var/run", "/run")
	return nil
}

// addSpelling makes name lead to the resolved path inside, if it does so on the host.
func (l *Plan) addSpelling(name, path string) {
	if name == path || !filepath.IsAbs(name) {
		return
	}
	if r, err := hostpath.Resolve(name); err == nil && r.Path == path {
		l.AddLinks(r.Links)
	}
}

// Follow returns where a clean absolute path leads by the symlinks that the plan itself
// makes. It looks at no file, and so follows no symlink inside a mounted folder.
func (l *Plan) Follow(path string) string {
	const maxLinks = 40 // as in the kernel
	for range maxLinks {
		link := l.MountAt(path)
		if link.Kind != nsinit.Symlink {
			break
		}
		from := filepath.Dir(link.Target)
		if filepath.IsAbs(link.Source) {
			from = "/"
		}
		path = filepath.Join(from, link.Source, path[len(link.Target):])
	}
	return path
}

// TypedPath returns a folder inside as the caller would spell it, for $PWD. Build tools
// store that spelling, and must find the same one inside and out.
func (l *Plan) TypedPath(dir string) string {
	typed := filepath.Clean(l.Caller.TypedDir)
	if hostpath.Within(dir, l.Caller.Dir) && filepath.IsAbs(typed) && l.Follow(typed) == l.Caller.Dir {
		return filepath.Join(typed, strings.TrimPrefix(dir, l.Caller.Dir))
	}
	return dir
}
