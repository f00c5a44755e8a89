package record

import "github.com/isolate/isolate/internal/audit"

// Signed logs a signature of the SSH agent. It returns false, after telling the user, if
// the log could not be written.
func (r *Recorder) Signed(s audit.Signature) bool {
	s.Namespace, s.User = r.Secrets.Mask(s.Namespace), r.Secrets.Mask(s.User)
	return r.append(s)
}
