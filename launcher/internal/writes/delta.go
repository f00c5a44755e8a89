package writes

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/internal/workspace/mask"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// maxBinds keeps a start within seconds: the cost grows with the square.
const maxBinds = 10_000

// sweepDeltas tidies up after launchers that were killed, while this one runs.
func (w *Writes) sweepDeltas() {
	store, err := delta.UserStore()
	if err != nil || unix.Access(string(store), unix.F_OK) != nil {
		return
	}
	w.sweeping.Go(func() { _ = store.Sweep() }) // gc reports what this cannot do
}

// mountOverlay puts an overlay on the workspace, whose upper layer is a new delta.
func (w *planner) mountOverlay(mode policy.WriteMode) error {
	if point := workspace.MountInside(w.plan.Root); point != "" {
		return fmt.Errorf("cannot put an overlay on the workspace: %s is a mount point inside it\n  write straight to the host with: --writes direct", point)
	}
	store, err := delta.UserStore()
	if err != nil {
		return fmt.Errorf("find a folder for the sandbox's writes: %w", err)
	}
	_, most := w.guard.Rules().Root().Bounds()
	if most < policy.LevelWrite || w.plan.Policy.Ring() == 3 {
		mode = policy.WritesDiscard // there will be none
	} else if mode == policy.WritesAuto {
		mode = policy.WritesApply
	}
	cache, _ := xdg.Cache() // it may be unknown, and then it is no candidate
	d, overlay, err := store.Create(delta.Config{
		ID: w.writes.recorder.ID, Label: w.plan.Policy.Label(), Guard: w.guard, Root: w.root, Disposable: mode == policy.WritesDiscard,
		OpenGit: w.options.OpenGit, Granted: w.plan.ExplicitWritablePaths(),
		Spare: []string{cache, "/var/tmp", os.Getenv("XDG_RUNTIME_DIR"), "/tmp", "/dev/shm"},
	})
	if err != nil {
		return err
	}
	w.writes.deferred, w.writes.delta, w.writes.mode = true, d, mode

	binds := append(mask.Binds(overlay.Top), w.inner...)
	if len(binds) > maxBinds {
		return fmt.Errorf("the file rules need %d mounts, and the limit is %d\n  write rules for folders, or use: --writes direct", len(binds), maxBinds)
	}
	m := &w.bind
	m.Kind, m.Writable = nsinit.Overlay, m.Writable && overlay.Top.Writable
	m.Lower, m.Upper, m.Work = []string{w.plan.Root}, overlay.Upper, overlay.Work
	if overlay.Mask != "" {
		m.Lower = []string{overlay.Mask, w.plan.Root}
	}
	w.plan.Add(*m)
	for _, b := range binds {
		w.mountPart(b)
	}
	w.plan.MayBeHidden()
	if mode != policy.WritesDiscard || w.plan.Policy.Sandbox().Writes == mode {
		w.announce(mode)
	}
	return w.plan.Hide(overlay.Layers)
}

// announce keeps a person at a terminal from waiting for files to appear.
func (w *planner) announce(mode policy.WriteMode) {
	if _, err := unix.IoctlGetTermios(0, unix.TCGETS); err != nil || !w.options.Announce {
		return
	}
	fate := "merged when the command ends"
	switch mode {
	case policy.WritesKeep:
		fate = "kept for review"
	case policy.WritesDiscard:
		fate = "discarded"
	}
	w.plan.Noticef("writes to the workspace are deferred, and will be %s", fate)
}

// settle merges, keeps or drops the delta, once no process is left.
func (w *Writes) settle() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	d, apply := w.delta, w.mode == policy.WritesApply
	w.delta = nil
	next := fmt.Sprintf("\n  see them with: isolate delta diff %[1]s\n  then: isolate delta commit %[1]s, or: isolate delta discard %[1]s", d.ID())
	switch {
	case w.mode == policy.WritesDiscard:
		return d.Discard()
	case apply && (w.chosen || !w.cutShort):
		return w.merge(d)
	}
	kept, err := d.Keep()
	if kept {
		w.outcome = Outcome{Kept: d.ID(), Unmerged: apply}
		if apply {
			w.recorder.Notify("a limit ended the command, so its writes are not merged but kept as delta " + d.ID() + next)
		} else {
			w.recorder.Notify("the writes are kept as delta " + d.ID() + next)
		}
	}
	return err
}

// merge returns no error for writes that stay in the delta. That is not isolate's failure
// to run the command, and has its own exit code.
func (w *Writes) merge(d *delta.Delta) error {
	outcome, err := d.Commit(w.force)
	if !outcome.Kept && err != nil {
		return err
	}
	violations, notice := d.Explain(outcome, err)
	for _, v := range violations {
		w.recorder.Violated(v)
	}
	if notice != "" {
		w.recorder.Notify(report.Printable(notice))
	}
	if outcome.Kept {
		w.outcome = Outcome{Kept: d.ID(), Unmerged: true}
	}
	return nil
}
