package delta

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/report"
)

// Outcome is what a commit did.
type Outcome struct {
	// Merged counts the changes that were made.
	Merged int
	// Violations has the conflicts, which stop the whole merge, or else the refusals.
	Violations []report.Violation
	// Dropped lists the special files that were left out.
	Dropped []string
	// Kept is set if the delta is still there.
	Kept bool
}

// Commit merges a locked delta whose sandbox has ended, and closes it. With force,
// the delta wins its conflicts. After an error it can be committed again. What was not
// chosen stays in the delta, and its conflicts do not count.
func (d *Delta) Commit(force bool) (Outcome, error) {
	defer d.Close()
	out := Outcome{Kept: true}
	if d.Disposable { // sealing it would keep it from being swept
		return out, errDisposable
	}
	r, err := d.read()
	if err != nil {
		return out, err
	}
	endTurn := func() {}
	if r.Top != nil && len(r.Top.Children) > 0 { // a run that only read waits for nobody
		if endTurn, err = d.awaitTurn(); err != nil {
			return out, errors.Join(err, d.seal(r), d.moveLayersToStore())
		}
		defer endTurn()
	}
	changes, err := d.changes(r)
	changes, pending := d.split(changes)
	if err == nil {
		err = d.checkChoice(changes, pending)
	}
	if err != nil {
		return out, errors.Join(err, d.seal(r), d.moveLayersToStore())
	}
	if out.Violations = d.conflicts(changes); len(out.Violations) > 0 && !force {
		return out, errors.Join(d.seal(r), d.moveLayersToStore())
	}
	out.Violations = nil
	var left record
	isPart := slices.ContainsFunc(pending, Change.matters)
	changes = slices.DeleteFunc(changes, func(c Change) bool {
		if c.Refusal != "" {
			pending = append(pending, c)
			left.Refused = append(left.Refused, refusal{workspace.Name(c.Path), c.RefusalKind, c.Refusal})
			out.Violations = append(out.Violations, report.Violation{
				Kind: c.RefusalKind, Category: "merge", Target: filepath.Join(d.Root(), c.Path),
				Detail: fmt.Sprintf("not merged: %s: %s", c.Path, c.Refusal),
			})
		} else if c.New == Special {
			out.Dropped = append(out.Dropped, c.Path)
		}
		return c.Refusal != "" || c.New == Special
	})
	if len(changes) > 0 || len(left.Refused) > 0 || d.Interrupted() {
		if err := d.merge(r, changes, &out); err != nil {
			return out, err
		}
	}
	if isPart {
		return out, errors.Join(d.finishPart(r, pending), d.moveLayersToStore())
	}
	if len(left.Refused) > 0 {
		return out, errors.Join(store(d, changesFile, left), d.moveLayersToStore())
	}
	endTurn()
	out.Kept = false
	return out, d.Discard()
}

func (d *Delta) conflicts(changes []Change) (found []report.Violation) {
	for _, c := range changes {
		if c.Conflict != "" {
			found = append(found, report.Violation{
				Kind: report.KindConflict, Category: c.Conflict, Target: filepath.Join(d.Root(), c.Path),
				Detail: fmt.Sprintf("conflict: %s was %s on the host meanwhile", c.Path, c.Conflict),
			})
		}
	}
	return found
}

// stagingName is where a file waits, in its new folder, to be renamed into place.
func (d *Delta) stagingName() string { return ".isolate-" + d.id }

// begin stores what it takes to resume the merge.
func (d *Delta) begin(r record, changes []Change) error {
	if err := d.seal(r); err != nil {
		return err
	}
	d.Merging = d.Merging || d.chosen == nil
	for _, rel := range d.chosen {
		d.Begun = append(d.Begun, workspace.Name(rel))
	}
	for _, c := range changes {
		if c.Old == File && c.host.Nlink > 1 {
			d.Linked = append(d.Linked, linked{c.host.Ino, c.host.Mtim.Nano()})
		}
	}
	return store(d, manifestFile, d.manifest)
}

func (d *Delta) merge(r record, changes []Change, out *Outcome) error {
	if r.Top == nil {
		return nil
	}
	resumed := d.Interrupted()
	if err := d.begin(r, changes); err != nil {
		return err
	}
	return d.withTrees(func(root, upper beneath.Dir) error {
		m := merger{root: root, upper: upper, staging: d.stagingName(), copied: map[uint64]string{}}
		if resumed {
			m.dropStaged(r.Top, ".")
		}
		for _, c := range changes {
			if err := root.AsOwner(path.Dir(c.Path), func() error { return m.apply(&c) }); err != nil {
				return fmt.Errorf("merge %s: %w", c.Path, err)
			}
			out.Merged++
		}
		// Folders are finished last: a mode may forbid filling one, and filling it changes its time.
		for _, c := range slices.Backward(changes) {
			if c.New != Folder {
				continue
			}
			if err := m.finishFolder(&c); err != nil {
				return fmt.Errorf("merge %s: %w", c.Path, err)
			}
		}
		return nil
	})
}

type merger struct {
	root, upper beneath.Dir
	staging     string
	// copied has the new path of each hard-linked inode that was copied.
	copied map[uint64]string
}

// dropStaged removes what a merge that was killed may have left.
func (m *merger) dropStaged(e *entry, rel string) {
	_ = m.root.AsOwner(rel, func() error { // there is usually nothing
		return m.root.At(beneath.Join(rel, m.staging), func(dir int, name string) error { return unix.Unlinkat(dir, name, 0) })
	})
	for _, child := range e.Children {
		if child.Kind == Folder {
			m.dropStaged(child, beneath.Join(rel, string(child.Name)))
		}
	}
}

var errRaced = errors.New("it changed on the host during the merge")

func (m *merger) apply(c *Change) error {
	if c.Old == Folder && c.New == Folder {
		return nil
	}
	return m.root.At(c.Path, func(dir int, name string) error {
		// A long merge leaves the host time to write. The ctime will not do here: the
		// merge itself changes that of a file with several names.
		now, err := beneath.Dir(dir).Lstat(name)
		switch {
		case err != nil && !errors.Is(err, unix.ENOENT):
			return err
		case (err != nil) != (c.Old == Nothing):
			return errRaced
		case err == nil && c.Old != Folder && (now.Ino != c.host.Ino || now.Mtim != c.host.Mtim):
			return errRaced
		}
		switch {
		case c.New == Folder:
			return unix.Mkdirat(dir, name, 0o700)
		case c.New == File:
			return m.install(c, dir, name)
		case c.New == Symlink:
			if err := unix.Symlinkat(string(c.entry.Target), dir, m.staging); err != nil {
				return err
			}
			return errors.Join(c.entry.setTime(dir, m.staging), m.publish(dir, name))
		case c.Old == Folder:
			return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
		}
		return unix.Unlinkat(dir, name, 0)
	})
}

func (m *merger) publish(dir int, name string) error {
	err := unix.Renameat(dir, m.staging, dir, name)
	if err != nil {
		_ = unix.Unlinkat(dir, m.staging, 0) // the next commit tries again
	}
	return err
}

// finishFolder sets the time of a new or touched folder, and the mode of any but a touched one.
func (m *merger) finishFolder(c *Change) error {
	return m.root.AsOwner(path.Dir(c.Path), func() error {
		st, err := m.root.Lstat(c.Path)
		if err != nil {
			return err
		}
		if !beneath.IsDir(st.Mode) {
			return errRaced
		}
		if c.Touched || c.Old == Nothing {
			if err := m.root.At(c.Path, c.entry.setTime); err != nil || c.Touched {
				return err
			}
		}
		// A folder's setgid bit is the host's choice of group, and grants nothing.
		return m.root.Chmod(c.Path, c.entry.Mode&0o1777|st.Mode&unix.S_ISGID)
	})
}
