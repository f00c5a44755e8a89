package delta

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// Change is one step from the workspace as it is now to what the command left.
type Change struct {
	// Path is relative to the workspace.
	Path     string
	Old, New Kind
	// Refusal says why the change is never merged, and RefusalKind is its kind.
	Refusal     string
	RefusalKind report.Kind
	// Conflict says what happened to the path on the host meanwhile.
	Conflict string
	// Touched is set if only the time of a path, or the links of a file, are new.
	Touched bool

	// incidental marks the time of a folder that merely had entries changed. It is merged,
	// but not shown.
	incidental bool
	entry      *entry
	host       unix.Stat_t
}

// IsFolder reports whether the change makes, alters or removes a folder.
func (c Change) IsFolder() bool { return c.New == Folder || c.New == Nothing && c.Old == Folder }

// A special file is dropped, so it is no reason to keep a delta.
func (c Change) matters() bool { return c.New != Special && !c.incidental }

// Changes compares the delta with the workspace. It returns the steps in the order
// in which a merge takes them.
func (d *Delta) Changes() ([]Change, error) {
	r, err := d.read()
	if err != nil {
		return nil, err
	}
	changes, err := d.changes(r)
	changes, _ = d.split(changes)
	return slices.DeleteFunc(changes, func(c Change) bool { return c.incidental || d.omit != nil && d.omit(c) }), err
}

var errDisposable = errors.New("these writes are being discarded, so there is nothing to compare them with")

func (d *Delta) changes(r record) ([]Change, error) {
	if d.Disposable {
		return nil, errDisposable
	}
	c := comparison{Delta: d}
	for _, refused := range r.Refused {
		c.list = append(c.list, Change{Path: string(refused.Path), Refusal: refused.Reason, RefusalKind: refused.Kind})
	}
	if r.Top == nil {
		return c.list, nil
	}
	err := d.withTrees(func(root, upper beneath.Dir) (err error) {
		c.root, c.upper = root, upper
		// Most runs that only read leave nothing, and need not load the baseline.
		if st, err := root.Lstat("."); err == nil && len(r.Top.Children) == 0 && st.Mode&0o1777 == r.Top.Mode && !r.Top.timeDiffers(&st) {
			return nil
		}
		if c.baseline, err = d.loadBaseline(); err != nil {
			return err
		}
		if c.newSource, err = c.guard.NewSource(root); err != nil {
			return err
		}
		if err := c.compare(r.Top, site{rel: ".", key: workspace.RootKey, reachable: true, parentModified: true}); err != nil {
			return err
		}
		c.holdBackMoves()
		return nil
	})
	return c.list, err
}

func (d *Delta) withTrees(use func(root, upper beneath.Dir) error) error {
	root, err := beneath.Open(d.Root())
	if err != nil {
		return fmt.Errorf("the delta's workspace: %w", err)
	}
	defer root.Close()
	upper, err := d.openUpper()
	if err != nil {
		return err
	}
	defer upper.Close()
	return use(root, upper)
}

type comparison struct {
	*Delta
	root, upper beneath.Dir
	baseline    map[workspace.Key]bool
	newSource   *workspace.NewSource
	list        []Change
}

// site is a path, and what the folders above it mean for it.
type site struct {
	rel string
	key workspace.Key
	// reachable is set if the host has a real folder for each of them.
	reachable bool
	// opaque is set if the command replaced one, and moved if the host did.
	opaque, moved bool
	// parentModified is set if the host has added or removed names in the nearest one.
	parentModified bool
}

func (s site) enter(name string) site {
	s.rel, s.key = beneath.Join(s.rel, name), s.key.Child(name)
	return s
}

// look starts the change of a path with what the host has there.
func (c *comparison) look(at site) (Change, error) {
	change := Change{Path: at.rel}
	if !at.reachable {
		return change, nil
	}
	var err error
	if change.host, err = lstat(c.root, at.rel); err == nil {
		change.Old = kindOf(change.host.Mode)
	} else if !errors.Is(err, unix.ENOENT) {
		return change, fmt.Errorf("%s in the workspace: %w", at.rel, err)
	}
	return change, nil
}

func (c *comparison) newer(st *unix.Stat_t) bool { return stampedAfter(st, c.Started) }

// stampedAfter reports whether a file may have changed after t.
func stampedAfter(st *unix.Stat_t, t time.Time) bool {
	if st.Ctim.Nsec == 0 { // the filesystem keeps whole seconds
		return st.Ctim.Sec >= t.Unix()
	}
	return st.Ctim.Nano() > t.UnixNano()
}

// conflict says what the host did to a path that is not a folder there.
func (c *comparison) conflict(change *Change, at site) string {
	switch existed := c.baseline[at.key]; {
	case change.Old == Nothing && existed && !c.resumes(at.rel):
		return "removed"
	case change.Old == Nothing || !at.moved && !c.newer(&change.host):
		return ""
	case slices.Contains(c.Linked, linked{change.host.Ino, change.host.Mtim.Nano()}):
		return ""
	case existed:
		return "changed"
	}
	return "created"
}

// insideHostFolder returns the site as the entries of the host's folder st have it. Files
// keep their ctime when their folder is moved into place.
func (c *comparison) insideHostFolder(at site, st *unix.Stat_t) site {
	// Reading a folder that shuts out its owner takes a chmod, so its ctime may be from an
	// earlier comparison. Had it been moved here, its parent would have been modified.
	ownStamp := st.Mode&0o700 != 0o700 && !at.parentModified
	at.moved = at.moved || c.newer(st) && !ownStamp && !c.baseline[at.key.WithInode(st.Ino)]
	at.parentModified = stampedAfter(&unix.Stat_t{Ctim: st.Mtim}, c.Started)
	return at
}

// forbid sets the refusal of a change that the guard does not allow.
func (c *comparison) forbid(change *Change, isDir bool) (forbidden bool) {
	switch rules := c.guard.Rules(); {
	case rules.Level(change.Path, isDir) < policy.LevelWrite:
		change.Refusal, change.RefusalKind = "denied by "+rules.Winner(change.Path, isDir).String(), report.KindPath
	case c.guard.Ceiling(change.Path) < policy.LevelWrite:
		change.Refusal, change.RefusalKind = "the path is protected", report.KindProtectedFile
	default:
		return false
	}
	change.Conflict = ""
	return true
}

func (c *comparison) refuse(change Change, reason string) {
	change.Refusal, change.RefusalKind, change.Conflict = reason, report.KindPath, ""
	c.list = append(c.list, change)
}

const holdsOthers = "the folder holds files that the command may not remove"

func (c *comparison) compare(e *entry, at site) error {
	change, err := c.look(at)
	if err != nil {
		return err
	}
	switch {
	case e.TooDeep:
		change.entry = e
		c.refuse(change, "the path is too long")
		return nil
	case e.Kind == Folder:
		return c.folder(change, e, at)
	case e.Kind == File || e.Kind == Symlink:
		return c.leaf(change, e, at)
	case e.Kind == Special && change.Old == Special:
		return nil
	case e.Kind == Special:
		c.list = append(c.list, Change{Path: at.rel, New: Special})
	}
	return c.removeSeen(change, at)
}

// removeSeen removes what the command removed. What it never saw stays unremarked.
func (c *comparison) removeSeen(change Change, at site) error {
	before := len(c.list)
	gone, err := c.remove(change, at)
	seen := len(c.list) > before || c.guard.Level(at.rel, true) > policy.LevelNone
	if err == nil && !gone && change.Old == Folder && seen {
		c.refuse(change, holdsOthers)
	}
	return err
}

// remove lists the removal of all that may go at a path, and reports whether that
// is everything.
func (c *comparison) remove(change Change, at site) (gone bool, err error) {
	switch change.Old {
	case Nothing:
		return true, nil
	case Folder:
		if c.guard.Ceiling(at.rel) == policy.LevelNone {
			return false, nil
		}
		gone = c.guard.Level(at.rel, true) == policy.LevelWrite
		err = c.eachOnHost(c.insideHostFolder(at, &change.host), func(_ string, child Change, at site) error {
			childGone, err := c.remove(child, at)
			gone = gone && childGone
			return err
		})
		if gone {
			c.list = append(c.list, change)
		}
		return gone, err
	}
	if c.guard.Level(at.rel, false) == policy.LevelNone {
		return false, nil
	}
	change.Conflict = c.conflict(&change, at)
	gone = !c.forbid(&change, false)
	c.list = append(c.list, change)
	return gone, nil
}

func (c *comparison) eachOnHost(at site, visit func(name string, change Change, at site) error) error {
	var names []string
	if err := c.root.AsOwner(at.rel, func() (err error) { names, err = c.root.Names(at.rel); return err }); err != nil {
		return fmt.Errorf("%s in the workspace: %w", at.rel, err)
	}
	for _, name := range names {
		if name == c.stagingName() {
			continue
		}
		child := at.enter(name)
		change, err := c.look(child)
		if err == nil {
			err = visit(name, change, child)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) folder(change Change, e *entry, at site) error {
	at.opaque = at.opaque || e.Opaque
	if change.Old != Folder {
		return c.newFolder(change, e, at)
	}
	change.New, change.entry = Folder, e
	c.folderTime(change, at)
	// The upper layer has a copy of each folder on the way to a write, with the mode
	// that it had then.
	if change.host.Mode&0o1777 != e.Mode && (at.opaque || !c.baseline[at.key.WithMode(e.Mode)]) && !c.madeForNewSource(e, at) {
		if c.baseline[at.key.WithInode(change.host.Ino)] && !c.baseline[at.key.WithMode(change.host.Mode)] {
			change.Conflict = "changed"
		}
		c.forbid(&change, true)
		c.list = append(c.list, change)
	}
	at = c.insideHostFolder(at, &change.host)
	if at.opaque {
		written := map[string]bool{}
		for _, child := range e.Children {
			written[string(child.Name)] = true
		}
		err := c.eachOnHost(at, func(name string, child Change, at site) error {
			if written[name] {
				return nil
			}
			return c.removeSeen(child, at)
		})
		if err != nil {
			return err
		}
	}
	return c.children(e, at)
}

// folderTime lists the time of a folder that both sides have. If the host has changed the
// folder too, the command's time would hide that from tools such as make and git.
func (c *comparison) folderTime(change Change, at site) {
	e := change.entry
	differs := e.timeDiffers(&change.host)
	madeByMerge := c.resumes(at.rel) && at.rel != "." && !c.baseline[at.key]
	if e.Modified == nil || !differs && len(e.Children) == 0 || c.newer(&change.host) && !madeByMerge ||
		c.guard.Level(at.rel, true) < policy.LevelWrite {
		return
	}
	// Only a time that was set on purpose can lie before the run, or in the future.
	set := e.Modified[0] < c.Started.Unix()-1 || e.Modified[0] > time.Now().Unix()+1
	change.Touched, change.incidental = true, !differs || !set
	c.list = append(c.list, change)
}

func (c *comparison) children(e *entry, at site) error {
	for _, child := range e.Children {
		if child = c.withoutNewBytecode(e, child, at); child == nil || child.Merged {
			continue
		}
		if err := c.compare(child, at.enter(string(child.Name))); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) newFolder(old Change, e *entry, at site) error {
	change := Change{Path: at.rel, New: Folder, entry: e}
	if old.Old == Nothing {
		change.Conflict = c.conflict(&old, at)
	} else if c.forbid(&change, false) {
		c.list = append(c.list, change)
		return nil
	}
	start := len(c.list)
	if _, err := c.remove(old, at); err != nil {
		return err
	}
	self := len(c.list)
	c.list = append(c.list, change)
	at.reachable = false
	if err := c.children(e, at); err != nil {
		return err
	}
	// A rule for /a/b/** allows making a, on the way.
	needed := slices.ContainsFunc(c.list[self+1:], func(child Change) bool { return child.Refusal == "" && child.matters() })
	if !needed && c.forbid(&c.list[self], true) {
		c.list = slices.Delete(c.list, start, self)
	}
	return nil
}

func (c *comparison) leaf(change Change, e *entry, at site) error {
	var written unix.Stat_t
	if e.Kind == File {
		var err error
		if written, err = lstat(c.upper, at.rel); beneath.Absent(err) && (c.resumes(at.rel) || !c.sealed()) {
			return nil // an earlier merge moved it, or a running command did
		} else if err != nil {
			return fmt.Errorf("%s in the delta: %w", at.rel, err)
		}
	}
	old := change
	change.New, change.entry = e.Kind, e
	// This comes before any comparison, whose outcome would confirm a guess at what
	// a hidden file holds.
	if !c.isNewSource(e, at) && c.forbid(&change, false) {
		c.list = append(c.list, Change{Path: at.rel, New: e.Kind, Refusal: change.Refusal, RefusalKind: change.RefusalKind, entry: e})
		return nil
	}
	if change.Old == Folder {
		gone, err := c.remove(old, at)
		change.Old = Nothing
		if gone {
			c.list = append(c.list, change)
		} else {
			c.refuse(change, holdsOthers)
		}
		return err
	}
	change.Conflict = c.conflict(&change, at)
	if c.same(&change, &written) {
		if change.Conflict != "" || e.Kind == Symlink && !e.timeDiffers(&change.host) || e.Kind == File && written.Mtim == change.host.Mtim && written.Nlink == 1 {
			return nil
		}
		change.Touched = true
	}
	if i := slices.Index(c.Indexes, workspace.Name(at.rel)); i >= 0 && change.Old == File && e.Kind == File {
		hostStaged, commandStaged := c.staged(i, at.rel)
		if !commandStaged {
			return nil
		}
		if !hostStaged {
			change.Conflict = ""
		}
	}
	c.list = append(c.list, change)
	return nil
}

// same reports whether the host already has what the command wrote.
func (c *comparison) same(change *Change, written *unix.Stat_t) bool {
	if change.Old != change.New {
		return false
	}
	if change.New == Symlink {
		target, err := readlink(c.root, change.Path)
		return err == nil && target == string(change.entry.Target)
	}
	if change.host.Size != written.Size || change.host.Mode&0o777 != change.entry.Mode {
		return false
	}
	ours, err := openOwn(c.upper, change.Path)
	if err != nil {
		return false
	}
	defer ours.Close()
	theirs, err := openHost(c.root, change.Path)
	if err != nil {
		return false
	}
	defer theirs.Close()
	return maps.Equal(ownAttributes(int(ours.Fd())), ownAttributes(int(theirs.Fd()))) && sameContent(ours, theirs)
}
