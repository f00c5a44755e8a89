package launcher

import (
	"fmt"
	"os"
	"sync"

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

// deferredWrites is a sandbox's delta, and what is to become of it.
type deferredWrites struct {
	mu    sync.Mutex
	delta *delta.Delta // nil once it is settled
	mode  policy.WriteMode
	// chosen is set if the caller has decided the mode, knowing how commands ended.
	chosen, force bool
}

// sweepDeltas tidies up after launchers that were killed, while this one runs.
func (s *Sandbox) sweepDeltas() {
	store, err := delta.UserStore()
	if err != nil || unix.Access(string(store), unix.F_OK) != nil {
		return
	}
	var sweeping sync.WaitGroup
	sweeping.Go(func() { _ = store.Sweep() }) // gc reports what this cannot do
	s.onClose(func() error { sweeping.Wait(); return nil })
}

func (w *ruledWorkspace) mountOverlay(mode policy.WriteMode) error {
	if point := workspace.MountInside(w.plan.Root); point != "" {
		return fmt.Errorf("cannot put an overlay on the workspace: %s is a mount point inside it\n  write straight to the host with: --writes direct", point)
	}
	store, err := delta.UserStore()
	if err != nil {
		return fmt.Errorf("find a folder for the sandbox's writes: %w", err)
	}
	_, most := w.guard.Rules().Root().Bounds()
	if most < policy.LevelWrite || w.policy.Ring() == 3 {
		mode = policy.WritesDiscard // there will be none
	} else if mode == policy.WritesAuto {
		mode = policy.WritesApply
	}
	cache, _ := xdg.Cache() // it may be unknown, and then it is no candidate
	d, overlay, err := store.Create(delta.Config{
		ID: w.id, Label: w.policy.Label(), Guard: w.guard, Root: w.root, Disposable: mode == policy.WritesDiscard,
		OpenGit: w.openGit, Granted: w.lifted(),
		Spare: []string{cache, "/var/tmp", os.Getenv("XDG_RUNTIME_DIR"), "/tmp", "/dev/shm"},
	})
	if err != nil {
		return err
	}
	w.writes = &deferredWrites{delta: d, mode: mode}
	w.onClose(w.settle)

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
	if mode != policy.WritesDiscard || w.policy.Sandbox().Writes == mode {
		w.announce(mode)
	}
	return w.plan.Hide(overlay.Layers)
}

// announce keeps a person at a terminal from waiting for files to appear.
func (w *ruledWorkspace) announce(mode policy.WriteMode) {
	if _, err := unix.IoctlGetTermios(0, unix.TCGETS); err != nil || !w.single {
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
func (s *Sandbox) settle() error {
	w := s.writes
	w.mu.Lock()
	defer w.mu.Unlock()
	d, apply := w.delta, w.mode == policy.WritesApply
	w.delta = nil
	s.mu.Lock()
	cutShort := s.cutShort && !w.chosen
	s.mu.Unlock()
	next := fmt.Sprintf("\n  see them with: isolate delta diff %[1]s\n  then: isolate delta commit %[1]s, or: isolate delta discard %[1]s", d.ID())
	switch {
	case w.mode == policy.WritesDiscard:
		return d.Discard()
	case apply && !cutShort:
		return s.merge(d, w.force)
	}
	kept, err := d.Keep()
	if kept {
		s.keptDelta(d.ID(), apply)
		if apply {
			s.notify("a limit ended the command, so its writes are not merged but kept as delta " + d.ID() + next)
		} else {
			s.notify("the writes are kept as delta " + d.ID() + next)
		}
	}
	return err
}

// A failed merge is not isolate's failure to run the command, and has its own exit code.
func (s *Sandbox) merge(d *delta.Delta, force bool) error {
	outcome, err := d.Commit(force)
	if !outcome.Kept && err != nil {
		return err
	}
	violations, notice := d.Explain(outcome, err)
	for _, v := range violations {
		s.violated(v)
	}
	if notice != "" {
		s.notify(report.Printable(notice))
	}
	if outcome.Kept {
		s.keptDelta(d.ID(), true)
	}
	return nil
}
