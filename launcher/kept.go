package launcher

import (
	"fmt"
	"io"
	"time"

	"github.com/isolate/isolate/internal/kept"
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/policy"
)

// A Delta is the writes of a sandbox that have not been merged. It holds nothing open. Its
// methods that take paths keep to those files and folders, each absolute or relative to Root.
// With no paths they take the whole delta.
type Delta struct {
	// ID is as [Summary.Delta] and a report give it.
	ID string
	// Root is the workspace, and Label that of the run's policy.
	Root, Label string
	Started     time.Time
}

func describeDelta(d *delta.Delta) *Delta {
	return &Delta{ID: d.ID(), Root: d.Root(), Label: d.Label, Started: d.Started}
}

// Deltas returns the user's deltas, oldest first. It includes those of running sandboxes, and
// leaves out any that is damaged.
func Deltas() (list []*Delta, err error) {
	store, err := delta.UserStore()
	if err != nil {
		return nil, err
	}
	deltas, err := kept.List(store)
	for _, d := range deltas {
		list = append(list, describeDelta(d))
	}
	return list, err
}

// FindDelta returns the one delta whose id is or starts with id. If there is none, the error
// wraps [io/fs.ErrNotExist].
func FindDelta(id string) (*Delta, error) {
	d, err := openDelta(id, delta.Store.Open, nil)
	if err != nil {
		return nil, err
	}
	return describeDelta(d), nil
}

func openDelta(prefix string, open func(delta.Store, string) (*delta.Delta, error), paths []string) (*delta.Delta, error) {
	store, id, err := delta.Locate(prefix)
	if err != nil {
		return nil, err
	}
	d, err := open(store, id)
	if err != nil {
		return nil, err
	}
	if err := d.Choose(paths...); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Diff is [Sandbox.Diff] against the workspace as it is now.
func (d *Delta) Diff(w io.Writer, paths ...string) error {
	stored, err := openDelta(d.ID, delta.Store.Open, paths)
	if err == nil {
		_, err = stored.Patch(w)
	}
	return err
}

// Changes is [Sandbox.Changes] against the workspace as it is now.
func (d *Delta) Changes(paths ...string) ([]string, error) {
	stored, err := openDelta(d.ID, delta.Store.Open, paths)
	if err != nil {
		return nil, err
	}
	return changeLines(stored)
}

// Commit merges the delta, as `isolate delta commit` does, and removes it unless something is
// left. With force, it wins its conflicts. The error wraps [ErrUnmerged] if something that
// was chosen is left, and the summary's violations then say why.
func (d *Delta) Commit(force bool, paths ...string) (Summary, error) {
	stored, err := openDelta(d.ID, delta.Store.Acquire, paths)
	if err != nil {
		return Summary{}, err
	}
	result, err := kept.Commit(stored, force)
	summary := Summary{Violations: result.Violations, Unmerged: result.Unmerged}
	if result.Kept {
		summary.Delta = stored.ID()
	}
	if err == nil {
		err = summary.mergeError()
	}
	return summary, err
}

// Discard removes the delta.
func (d *Delta) Discard() error {
	store, id, err := delta.Locate(d.ID)
	if err != nil {
		return err
	}
	return store.Discard(id)
}

// adoptDelta puts the sandbox under the rules of the delta that it is to run on, if there is one.
func (s *Sandbox) adoptDelta() error {
	if s.options.delta == nil {
		return nil
	}
	base, err := openDelta(*s.options.delta, delta.Store.Open, nil)
	if err != nil {
		return err
	}
	p, err := base.Workspace.Impose(s.policy)
	// To merge at the end would merge the delta too, whatever the command found.
	if err == nil && p.Sandbox().Writes != policy.WritesKeep {
		p, err = p.With(policy.Setting{Key: "sandbox.writes", Value: string(policy.WritesDiscard)})
	}
	if err != nil {
		return fmt.Errorf("cannot run on delta %s: %w\n  a run on a delta has that delta's file rules: give it none that contradict them", base.ID(), err)
	}
	s.policy, s.options.delta = p, new(base.ID())
	return nil
}
