package launcher

import "github.com/isolate/isolate/internal/record"

// checkSecrets refuses a value that the policy has no use for, and tells of each secret that
// has none.
func (s *Sandbox) checkSecrets() error {
	for _, name := range s.policy.Secrets() {
		if !s.recorder.Secrets.Has(name) {
			s.plan.Noticef("the secret %s is empty or not set", name)
		}
	}
	return record.CheckGiven(s.policy, s.options.secrets)
}
