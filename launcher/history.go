package launcher

import (
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/policy"
)

// reviewHistory looks at what a delta holds for git before it is settled. A commit that
// deletes a hidden file is kept for review, unless the merge is forced.
func (s *Sandbox) reviewHistory() {
	mode := s.policy.Sandbox().Writes
	s.mu.Lock()
	if s.chosen != nil {
		mode = *s.chosen
	}
	forced := s.forced
	s.mu.Unlock()
	if forced || mode == policy.WritesDiscard {
		return
	}
	merging, keep := mode != policy.WritesKeep, false
	_ = s.withDelta(func(d *delta.Delta) error { // without a delta, there is nothing to review
		keep = s.history.Review(d, merging)
		return nil
	})
	if merging && keep {
		s.choose(policy.WritesKeep, false)
		s.heldBack.Store(true)
	}
}
