// Package writes enforces the file rules on the workspace, and sends the commands' writes
// where the policy says: straight to the host, or to a delta that is merged, kept or
// dropped at the end. It picks the cheapest of plain mounts, an overlay and FUSE that can.
package writes

import (
	"sync"
	"time"

	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/policy"
)

// Options adjust [Writes.Plan].
type Options struct {
	// OpenGit lets commands change git's hooks and configuration.
	OpenGit bool
	// Announce tells a person at a terminal that the writes are deferred.
	Announce bool
	// Base, unless it is nil, is the id of a kept delta whose changes the commands see. The
	// policy must then keep or discard their writes.
	Base *string
}

// Writes looks after one sandbox's workspace. Close it even if Plan has failed.
type Writes struct {
	recorder *record.Recorder
	sweeping sync.WaitGroup
	stopFuse func() error // nil without FUSE
	deferred bool

	mu    sync.Mutex
	delta *delta.Delta // nil once it is settled
	mode  policy.WriteMode
	// chosen is set if the caller has decided the mode, knowing how commands ended.
	chosen, force bool
	// cutShort is set if a limit ended the last command, and halfWritten if one ended any
	// command that was writing.
	cutShort, halfWritten bool
	// halfFed is set if a command wrote before its input failed.
	halfFed bool
	// unfinished is set if the sandbox was closed in the middle of its work.
	unfinished bool
	outcome    Outcome
}

// Outcome is what became of a delta.
type Outcome struct {
	// Kept is the delta's id, if it was kept.
	Kept string
	// Unmerged is set when writes that were to be merged were not, or not all.
	Unmerged bool
}

// New returns the writes of a sandbox that has not been planned yet.
func New(recorder *record.Recorder) *Writes { return &Writes{recorder: recorder} }

// Plan changes the workspace's mounts in l as the rules and the mode of writing need. It
// must follow every other step that mounts something in the workspace.
func (w *Writes) Plan(l *plan.Plan, o Options) error {
	w.sweepDeltas()
	return (&planner{plan: l, options: o, writes: w}).run()
}

// Deferred reports whether the writes go to a delta, even to one that is dropped.
func (w *Writes) Deferred() bool { return w.deferred }

// CommandEnded notes whether a limit ended a command that began at the given time. What it
// wrote may be half done, so the delta is then kept for review, whatever commands follow.
func (w *Writes) CommandEnded(began time.Time, cutShort bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cutShort = cutShort
	if cutShort && !w.halfWritten && w.delta != nil && w.mode == policy.WritesApply {
		w.halfWritten = w.delta.WrittenSince(began)
	}
}

// InputFailed notes that a command which began at the given time was ended because its input
// failed. If it wrote anything, the delta is kept for review.
func (w *Writes) InputFailed(began time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.halfFed && w.delta != nil && w.mode == policy.WritesApply {
		w.halfFed = w.delta.WrittenSince(began)
	}
}

// Unfinished notes that the sandbox is being closed in the middle of its work, so that the
// delta is kept for review.
func (w *Writes) Unfinished() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unfinished = true
}

// Use calls use with the delta, which is nil once it is settled.
func (w *Writes) Use(use func(*delta.Delta) error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return use(w.delta)
}

// Choose overrides what is to become of the delta. With force, it wins its conflicts.
func (w *Writes) Choose(mode policy.WriteMode, force bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.mode, w.chosen, w.force = mode, true, force
}

// Outcome returns what became of the delta. It is empty before Close.
func (w *Writes) Outcome() Outcome {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.outcome
}

// Close stops serving the workspace, or settles the delta. No process may be left.
func (w *Writes) Close() error {
	defer w.sweeping.Wait()
	switch {
	case w.stopFuse != nil:
		return w.stopFuse()
	case w.deferred:
		return w.settle()
	}
	return nil
}
