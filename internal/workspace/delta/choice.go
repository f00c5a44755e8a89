package delta

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
)

// pathSet holds clean paths that are relative to the workspace.
type pathSet map[string]bool

// covers reports whether the set has rel or a folder above it.
func (s pathSet) covers(rel string) bool {
	for len(s) > 0 && !s[rel] && rel != "." {
		rel = path.Dir(rel)
	}
	return s[rel]
}

// addWithFolders adds rel and each folder above it.
func (s pathSet) addWithFolders(rel string) {
	for ; !s[rel]; rel = path.Dir(rel) {
		s[rel] = true
	}
}

// Choose limits [Delta.Changes], [Delta.Patch] and [Delta.Commit] to these files and folders.
// Each is absolute, or relative to the workspace. No paths stand for the whole delta.
func (d *Delta) Choose(paths ...string) error {
	d.chosen = nil
	for _, name := range paths {
		rel, err := d.relative(name)
		if err != nil {
			return err
		}
		d.chosen = append(d.chosen, rel)
	}
	if slices.Contains(d.chosen, ".") {
		d.chosen = nil
	}
	return nil
}

// Arguments returns the id and the chosen paths, as `isolate delta commit` takes them.
func (d *Delta) Arguments() string {
	words := []string{d.id}
	for _, rel := range d.chosen {
		words = append(words, danger.Quote(path.Join(d.Root(), rel)))
	}
	return strings.Join(words, " ")
}

func (d *Delta) relative(name string) (string, error) {
	if name == "" {
		return "", errors.New("a path is empty")
	}
	clean := path.Clean(name)
	if !path.IsAbs(name) {
		clean = path.Join(d.Root(), name)
	}
	for _, root := range append([]workspace.Name{d.Workspace.Root}, d.Workspace.Aliases...) {
		if hostpath.Within(clean, string(root)) {
			return path.Clean("./" + clean[len(root):]), nil
		}
	}
	return "", fmt.Errorf("%q is not in the delta's workspace, %q", name, d.Root())
}

// Omit has [Delta.Changes] and [Delta.Patch] leave out the changes for which omit is true.
// It has no effect on a commit.
func (d *Delta) Omit(omit func(Change) bool) { d.omit = omit }

// split parts the changes that were chosen from the rest. It also chooses the new folders that
// the former lie in, and a refusal of a folder above them.
func (d *Delta) split(changes []Change) (chosen, rest []Change) {
	if d.chosen == nil {
		return changes, nil
	}
	named, above, needed := pathSet{}, pathSet{}, pathSet{}
	for _, rel := range d.chosen {
		named[rel] = true
		above.addWithFolders(rel)
	}
	for _, c := range changes {
		if named.covers(c.Path) && c.Refusal == "" && c.matters() {
			needed.addWithFolders(c.Path)
		}
	}
	for _, c := range changes {
		isNewFolder := c.Old == Nothing && c.New == Folder
		// A refusal stands for all beneath it, unless it is only of a folder's mode or removal.
		holdsBack := c.Refusal != "" && above[c.Path] && !needed[c.Path]
		if named.covers(c.Path) || isNewFolder && needed[c.Path] || holdsBack {
			chosen = append(chosen, c)
		} else {
			rest = append(rest, c)
		}
	}
	return chosen, rest
}

// checkChoice refuses a choice that names nothing, or that cannot be merged by itself.
func (d *Delta) checkChoice(chosen, rest []Change) error {
	if d.chosen == nil {
		return nil
	}
	changed, refused, folders := pathSet{}, pathSet{}, pathSet{}
	for _, c := range chosen {
		changed.addWithFolders(c.Path)
		refused[c.Path], folders[c.Path] = refused[c.Path] || c.Refusal != "", c.New == Folder
	}
	for _, rel := range d.chosen {
		if before, _, inside := strings.Cut("/"+rel, "/.git/"); inside {
			return fmt.Errorf("%q cannot be merged by itself, since git's files depend on each other\n  choose all of: %q", rel, (before + "/.git")[1:])
		}
		if !changed[rel] && !refused.covers(rel) && !d.resumes(rel) {
			return fmt.Errorf("the delta changes nothing at %q\n  see: isolate delta diff --summary %s", rel, d.id)
		}
	}
	for _, c := range rest {
		if folders[c.Path] && c.Old != Folder && c.New != Folder {
			return fmt.Errorf("what was chosen lies in a folder that replaces the file %q\n  choose that path instead", c.Path)
		}
	}
	return nil
}

// Interrupted reports whether a merge has begun, of the whole delta or of a part, and not ended.
func (d *Delta) Interrupted() bool { return d.Merging || len(d.Begun) > 0 }

// resumes reports whether a merge that was interrupted may have changed the path rel.
func (d *Delta) resumes(rel string) bool {
	return d.Merging || slices.ContainsFunc(d.Begun, func(begun workspace.Name) bool { return hostpath.Within("/"+rel, "/"+string(begun)) })
}

// finishPart records that the chosen paths have been merged, but for the pending changes.
// The entries stay in the record, since a replaced folder loses what it has no entry for.
func (d *Delta) finishPart(r record, pending []Change) error {
	if r.Top == nil {
		return nil // it has nothing but refusals
	}
	named, unfinished, refused := pathSet{}, pathSet{}, pathSet{}
	for _, rel := range d.chosen {
		named[rel] = true
	}
	for _, c := range pending {
		if c.matters() {
			unfinished.addWithFolders(c.Path)
		}
		if c.Refusal != "" && c.Old != c.New {
			refused[c.Path] = true
		}
	}
	upper, err := d.openUpper()
	if err != nil {
		return err
	}
	defer upper.Close()
	var mark func(e *entry, rel string)
	mark = func(e *entry, rel string) {
		isDone := !unfinished[rel] && !refused.covers(rel)
		if e.Kind == File && named.covers(rel) && !isDone {
			_, err := lstat(upper, rel)
			isDone = beneath.Absent(err)
		}
		e.Merged = e.Merged || named.covers(rel) && isDone
		for _, child := range e.Children {
			mark(child, beneath.Join(rel, string(child.Name)))
		}
	}
	mark(r.Top, ".")
	if err := errors.Join(d.seal(r), store(d, changesFile, r)); err != nil {
		return err
	}
	d.Begun = slices.DeleteFunc(d.Begun, func(begun workspace.Name) bool { return named.covers(string(begun)) })
	return store(d, manifestFile, d.manifest)
}
