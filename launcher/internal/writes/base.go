package writes

import (
	"fmt"
	"path"

	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// openBase opens the kept delta that the sandbox is to start from. The caller closes it.
func (w *planner) openBase() (*delta.Delta, error) {
	store, err := delta.UserStore()
	if err != nil {
		return nil, err
	}
	base, err := store.Share(*w.options.Base)
	if err != nil {
		return nil, err
	}
	if base.Root() != w.plan.Root {
		base.Close()
		return nil, fmt.Errorf("delta %s belongs to another workspace\n  run there, or add: --root %s", base.ID(), report.Printable(base.Root()))
	}
	return base, nil
}

// seed copies the base into the sandbox's new delta d. It must follow the workspace's mounts.
func (w *planner) seed(d *delta.Delta) error {
	hidden, err := w.hiddenTest()
	if err != nil {
		return err
	}
	mounted := map[string]bool{} // the paths that have a mount at or beneath them
	for _, m := range w.plan.Mounts() {
		if rel, inside := w.plan.Relative(m.Target); inside {
			for ; !mounted[rel]; rel = path.Dir(rel) {
				mounted[rel] = true
			}
		}
	}
	var leftOut, conflicts []string
	id := w.base.ID()
	err = d.Seed(w.base, func(c delta.Change) (bool, error) {
		switch {
		case hidden(c):
			if c.New != delta.Folder {
				leftOut = append(leftOut, c.Path)
			}
			return false, nil
		// A mount needs its place, and must not be led elsewhere by a symlink.
		case mounted[c.Path] && (c.New == delta.Symlink || c.Old != c.New && c.Old != delta.Nothing):
			return false, fmt.Errorf("delta %s removes or replaces %s, which this run protects\n  run without the rule or the grant for that path", id, report.Printable(c.Path))
		case c.Conflict != "":
			conflicts = append(conflicts, c.Path)
		}
		return true, nil
	})
	if err != nil {
		return err
	}
	if len(leftOut) > 0 {
		w.plan.Noticef("this run hides what delta %s does to: %s", id, report.Printable(message.Some(leftOut)))
	}
	if len(conflicts) == 0 {
		return nil
	}
	// A new delta starts from the host's files as they are now, and would not know of these.
	text := fmt.Sprintf("delta %s conflicts with changes on the host, in: %s", id, report.Printable(message.Some(conflicts)))
	if !d.Disposable {
		return fmt.Errorf("%s\n  no new delta can be kept on top of it: leave out --writes keep", text)
	}
	w.plan.Noticef("%s\n  the command sees the delta's version", text)
	return nil
}

// hiddenTest returns whether this run's file rules or masks hide the path of a change. Both
// are laid on the host's files alone, so what they would cover in the base is left out.
func (w *planner) hiddenTest() (func(delta.Change) bool, error) {
	byRules, err := w.hiddenBy(w.guard) // its ceilings have the masks that were laid
	masks := w.plan.Policy.MasksAsRules()
	if err != nil || masks == nil {
		return byRules, err
	}
	guard, err := workspace.NewGuard(masks, w.plan.Root, masks.RootAliases()...)
	if err != nil {
		return nil, err
	}
	byMasks, err := w.hiddenBy(guard)
	return func(c delta.Change) bool { return byRules(c) || c.Old == delta.Nothing && byMasks(c) }, err
}

func (w *planner) hiddenBy(guard *workspace.Guard) (func(delta.Change) bool, error) {
	source, err := guard.NewSource(w.root)
	return func(c delta.Change) bool {
		isNewSource := c.Old == delta.Nothing && c.New == delta.File && source.Allows(c.Path)
		return guard.Level(c.Path, c.IsFolder()) < policy.LevelRead && !isNewSource
	}, err
}
