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
		return fmt.Errorf("cannot put an overlay on the workspace: %s is a mount point inside it\n  write straight to the host with: --writes direct", report.Printable(point))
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
	if w.base != nil {
		if err := w.seed(d); err != nil {
			w.writes.mode = policy.WritesDiscard // half a copy is of no use
			return err
		}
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

// settle merges, keeps or drops the delta, once no process is left. It does not hold the
// mutex meanwhile, since a merge may have to wait.
func (w *Writes) settle() error {
	w.mu.Lock()
	d, mode, force := w.delta, w.mode, w.force
	doubt := w.reasonForReview()
	w.delta = nil
	w.mu.Unlock()
	if mode == policy.WritesDiscard {
		return d.Discard()
	}
	var outcome Outcome
	err := d.CheckIntact()
	switch {
	case err != nil:
		d.Close()
		w.recorder.Violated(report.Violation{
			Kind: report.KindResource, Category: "merge", Target: d.Root(), Detail: err.Error(),
			Hint: "keep deltas in another folder with: XDG_STATE_HOME=DIR",
		})
		outcome.Unmerged, err = true, nil
	case mode == policy.WritesApply && doubt == "":
		outcome, err = w.merge(d, force)
	default:
		outcome, err = w.keep(d, doubt)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.outcome = outcome
	return err
}

// reasonForReview says why writes that were to be merged are kept, or returns "". The mutex
// must be held.
func (w *Writes) reasonForReview() string {
	switch {
	case w.chosen || w.mode != policy.WritesApply:
		return ""
	case w.cutShort || w.halfWritten:
		return "a limit ended a command"
	case w.halfFed:
		return "a command's input failed"
	case w.unfinished:
		return "the sandbox was closed while it was busy"
	}
	return ""
}

// keep leaves the delta for review. doubt is what [Writes.reasonForReview] returned.
func (w *Writes) keep(d *delta.Delta, doubt string) (Outcome, error) {
	kept, err := d.Keep()
	if !kept {
		return Outcome{}, err
	}
	fate := "the writes are kept"
	if doubt != "" {
		fate = doubt + ", so the writes are not merged but kept"
	}
	w.recorder.Notify(fmt.Sprintf("%s as delta %[2]s\n  see them with: isolate delta diff %[2]s\n  then: isolate delta commit %[2]s, or: isolate delta discard %[2]s", fate, d.ID()))
	return Outcome{Kept: d.ID(), Unmerged: doubt != ""}, err
}

// merge returns no error for writes that stay in the delta. That is not isolate's failure
// to run the command, and has its own exit code.
func (w *Writes) merge(d *delta.Delta, force bool) (Outcome, error) {
	d.Notify = w.recorder.Notify
	outcome, err := d.Commit(force)
	if !outcome.Kept && err != nil {
		return Outcome{}, err
	}
	violations, notice := d.Explain(outcome, err)
	for _, v := range violations {
		w.recorder.Violated(v)
	}
	if notice != "" {
		w.recorder.Notify(report.Printable(notice))
	}
	if outcome.Kept {
		return Outcome{Kept: d.ID(), Unmerged: true}, nil
	}
	return Outcome{}, nil
}
