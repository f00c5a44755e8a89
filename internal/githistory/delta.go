package githistory

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/gitstore"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/ownfiles"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/policy"
)

// HiddenBy returns [Scope.Hidden] for the rules of the workspace at root. It is nil if they
// hide nothing.
func HiddenBy(rules *policy.FileRules, root string) func(path string) bool {
	if least, _ := rules.Root().Bounds(); least >= policy.LevelRead {
		return nil
	}
	return func(path string) bool {
		return len(path) > len(root) && hostpath.Within(path, root) && rules.Level(path[len(root)+1:], false) < policy.LevelRead
	}
}

// Unprotected returns a survey's repositories for a sandbox that lets commands change git's files.
func Unprotected(survey *gitmeta.Guard) []gitmeta.Repository {
	repositories := survey.Repositories()
	for i := range repositories {
		repositories[i].Protected = nil
	}
	return repositories
}

// ScopeOf returns what to look for in a stored delta's workspace.
func ScopeOf(d *delta.Delta) (Scope, error) {
	guard, err := d.Workspace.Guard()
	if err != nil {
		return Scope{}, err
	}
	survey := gitmeta.Survey(gitmeta.Scope{Root: d.Root(), Lifted: d.Granted(), Environ: os.Environ()})
	scope := Scope{Repositories: survey.Repositories(), Hidden: HiddenBy(guard.Rules(), d.Root())}
	if d.OpenGit {
		scope.Repositories = Unprotected(survey)
	}
	scope.Repositories = WithNested(scope.Repositories, d.Root(), guard.Rules(), func(rules *policy.FileRules) []string {
		return ownfiles.Find(d.Root(), rules).Files
	})
	return scope, nil
}

// Review returns what [Watch.Check] would find if the delta were merged now.
func Review(d *delta.Delta, scope Scope) (Result, error) {
	scope.Repositories = slices.DeleteFunc(slices.Clone(scope.Repositories), func(r gitmeta.Repository) bool {
		if !hostpath.Within(r.Common, d.Root()) {
			return true
		}
		_, err := os.Lstat(d.Upper() + r.Common[len(d.Root()):])
		return gitstore.Absent(err) // nothing was written there
	})
	w := Start(scope)
	defer w.Close()
	if len(w.repos) == 0 {
		return Result{}, nil
	}
	changes, err := d.Changes()
	if err != nil {
		return Result{}, err
	}
	view := merged{root: d.Root(), kinds: map[string]delta.Kind{}, added: map[string][]string{}}
	for _, c := range changes {
		file := filepath.Join(d.Root(), c.Path)
		inGit := slices.ContainsFunc(w.repos, func(r *watched) bool { return hostpath.Within(file, r.Common) })
		if inGit && c.Refusal == "" && !c.Touched && c.New != delta.Special {
			view.kinds[file] = c.New
			view.added[filepath.Dir(file)] = append(view.added[filepath.Dir(file)], filepath.Base(file))
		}
	}
	if len(view.kinds) == 0 {
		return Result{}, nil
	}
	upper, err := filepath.EvalSymlinks(d.Upper())
	if err == nil {
		view.upper, err = beneath.Open(upper)
	}
	if err != nil {
		return Result{}, err
	}
	defer view.upper.Close()
	return w.compare(view), nil
}

// merged shows the host's git folders as they would be after a merge.
type merged struct {
	root  string
	upper beneath.Dir
	// kinds has what the merge leaves at each path that it changes, and added lists the names
	// of those paths by folder.
	kinds map[string]delta.Kind
	added map[string][]string
}

var errNewSymlink = errors.New("the delta has a symlink there")

// lookUp returns what the merge leaves at a path, and false if the host's file stays.
func (m merged) lookUp(path string) (kind delta.Kind, changed bool, err error) {
	for at := path; len(at) > len(m.root); at = filepath.Dir(at) {
		switch kind, changed := m.kinds[at]; {
		case !changed:
		case kind == delta.Symlink:
			return kind, true, &fs.PathError{Op: "open", Path: at, Err: errNewSymlink}
		case kind == delta.Nothing, kind == delta.File && at != path:
			return kind, true, fs.ErrNotExist
		}
	}
	kind, changed = m.kinds[path]
	return kind, changed, nil
}

func (m merged) Open(path string) (*os.File, error) {
	path = filepath.Clean(path)
	switch kind, changed, err := m.lookUp(path); {
	case err != nil:
		return nil, err
	case !changed:
		return gitstore.Host{}.Open(path)
	case kind == delta.Folder:
		return nil, unix.EISDIR
	}
	return m.upper.OpenRegular(path[len(m.root)+1:])
}

func (m merged) List(dir string) ([]string, error) {
	dir = filepath.Clean(dir)
	if _, _, err := m.lookUp(dir); err != nil {
		return nil, err
	}
	names, err := gitstore.Host{}.List(dir)
	if err != nil && !gitstore.Absent(err) {
		return nil, err
	}
	// The names that the merge removes stay in the list, and are absent when they are opened.
	return slices.Compact(slices.Sorted(slices.Values(append(names, m.added[dir]...)))), nil
}
