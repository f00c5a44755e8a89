package access

import (
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit"
)

// modeKeepsRootOut reports whether the caller is root, and a path of the host's has a mode that
// only root's privilege gets past. Commands have no such privilege. bit is R_OK or W_OK.
//
// What has changed during the run is passed over, since a request is judged after it was made:
// a program may have written a file, and then made it read-only.
func (j *Judge) modeKeepsRootOut(path string, bit uint32, c cover) bool {
	var st unix.Stat_t
	if j.plan.Caller.UID != 0 || c.Kind != nsinit.Bind || !c.Writable || unix.Lstat(path, &st) != nil || st.Ctim.Nano() >= j.began.UnixNano() {
		return false
	}
	return !j.plan.Caller.ModeAllows(&st, bit)
}

// deniedByMode completes d for a request that [Judge.modeKeepsRootOut] holds for.
func deniedByMode(d Denial) (Denial, bool) {
	d.Cause, d.Reason = Mode, "its mode or its folder's forbids that, and root has no special rights in a sandbox"
	d.Advice = "change that with chmod or chown, outside the sandbox"
	return d, true
}
