package launcher

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// ErrNoDelta is returned for a sandbox that holds back no writes for merging.
var ErrNoDelta = errors.New("the sandbox has no delta: its writes are direct or discarded")

// ErrUnmerged is wrapped by the error of a commit that left something in the delta: a path that
// was refused, or all of it.
var ErrUnmerged = errors.New("not all the writes were merged")

// ErrConflict is wrapped, along with [ErrUnmerged], by the error of a commit that merged nothing
// because the host has changed the same paths.
var ErrConflict = errors.New("they conflict with changes on the host")

// mergeError returns the error of the commit that s sums up, or nil if that left nothing out.
func (s Summary) mergeError() error {
	switch {
	case !s.Unmerged:
		return nil
	case s.Delta == "":
		return ErrUnmerged
	case slices.ContainsFunc(s.Violations, func(v report.Violation) bool { return v.Kind == report.KindConflict }):
		return fmt.Errorf("%w: %w, and are kept as delta %s", ErrUnmerged, ErrConflict, s.Delta)
	}
	return fmt.Errorf("%w: the rest is kept as delta %s", ErrUnmerged, s.Delta)
}

// Diff writes what commands have changed in the workspace so far, as a patch that
// `git apply` takes. It leaves out .git, and what a merge would refuse.
func (s *Sandbox) Diff(w io.Writer) error {
	return s.withDelta(func(d *delta.Delta) error {
		_, err := d.Patch(w)
		return err
	})
}

// Changes returns a line for each path that commands have changed so far, as
// `isolate delta diff --summary` prints it.
func (s *Sandbox) Changes() (lines []string, err error) {
	err = s.withDelta(func(d *delta.Delta) error {
		lines, err = changeLines(d)
		return err
	})
	return lines, err
}

func changeLines(d *delta.Delta) (lines []string, err error) {
	changes, err := d.Changes()
	for _, c := range changes {
		lines = append(lines, c.String())
	}
	return lines, err
}

// Commit closes the sandbox and merges its delta, even if the policy would keep it
// or a limit ended a command. With force, the delta wins its conflicts.
// If anything is left, the error wraps [ErrUnmerged], and [Sandbox.Summary] says what
// and why. After [ErrNoDelta], the sandbox is still open.
func (s *Sandbox) Commit(force bool) error {
	if err := s.withDelta(func(*delta.Delta) error { return nil }); err != nil {
		return err
	}
	s.choose(policy.WritesApply, force)
	if err := s.Close(); err != nil {
		return err
	}
	return s.Summary().mergeError()
}

// Discard closes the sandbox and drops its delta. Where writes are direct it
// returns [ErrNoDelta], and the sandbox is still open.
func (s *Sandbox) Discard() error {
	if err := s.withDelta(func(*delta.Delta) error { return nil }); !s.writes.Deferred() || errors.Is(err, ErrClosed) {
		return err
	}
	s.choose(policy.WritesDiscard, false)
	return s.Close()
}

// CloseUnfinished is [Sandbox.Close] for work that was cut short, as by a deadline of the
// caller's. Writes that the policy would merge may be half done, so they are kept as a delta.
func (s *Sandbox) CloseUnfinished() error {
	s.writes.Unfinished()
	return s.Close()
}

// choose overrides what is to become of the delta.
func (s *Sandbox) choose(mode policy.WriteMode, force bool) {
	s.mu.Lock()
	s.chosen, s.forced = &mode, force
	s.mu.Unlock()
	s.writes.Choose(mode, force)
}

// fateOfWrites returns what has become of the writes to the workspace, given the error of
// closing them. Those that were to be merged, and were not or not all, count as kept.
func (s *Sandbox) fateOfWrites(closeErr error) policy.WriteMode {
	mode := s.policy.Sandbox().Writes
	s.mu.Lock()
	if s.chosen != nil {
		mode = *s.chosen
	}
	s.mu.Unlock()
	if mode != policy.WritesDiscard && (closeErr != nil || s.writes.Outcome().Unmerged) {
		return policy.WritesKeep
	}
	return mode
}

// settleCaches keeps what commands did to the caches, if their writes to the workspace have
// all reached the host. An edit to a dependency must not outlive the work that made it.
func (s *Sandbox) settleCaches() {
	if fate := s.fateOfWrites(nil); fate == policy.WritesKeep || fate == policy.WritesDiscard {
		return
	}
	if err := s.plan.KeepCaches(); err != nil {
		s.recorder.Notify("what this run added to caches is not kept: " + report.Printable(err.Error()))
	}
}

// withDelta calls use with a delta that is still open and could be merged.
func (s *Sandbox) withDelta(use func(*delta.Delta) error) error {
	return s.writes.Use(func(d *delta.Delta) error {
		switch {
		case !s.writes.Deferred(), d != nil && d.Disposable:
			return ErrNoDelta
		case d == nil:
			return ErrClosed
		}
		return use(d)
	})
}
