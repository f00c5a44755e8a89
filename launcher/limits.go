package launcher

import "github.com/isolate/isolate/policy"

// applyAndShowLimits makes the sandbox's cgroup, and adds it to the plan for runtimes to read.
func (s *Sandbox) applyAndShowLimits(limits policy.Limits) error {
	if err := s.limits.Apply(s.recorder.ID, limits, s.backend.PID); err != nil {
		return err
	}
	for _, m := range s.limits.Mounts(s.plan.Visible) {
		s.plan.Add(m)
	}
	if s.single {
		return nil
	}
	gomaxprocs, err := s.limits.ShowToLeaves(limits)
	if gomaxprocs != "" && !s.plan.Env.Has("GOMAXPROCS") {
		s.plan.Env.Set("GOMAXPROCS", gomaxprocs)
	}
	return err
}
