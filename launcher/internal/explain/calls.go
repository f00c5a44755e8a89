package explain

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/seccomp"
)

// ringProbers are the starts of the names of programs that try io_uring whenever they
// start, and do as well without it. Most do so through libuv.
var ringProbers = [...]string{"node", "bun", "cmake", "ctest", "cpack", "nvim", "julia"}

// chownCalls are the calls with which the guard only pretends to change an owner.
var chownCalls = [...]string{"chown", "fchown", "lchown", "fchownat"}

// noteRefusal takes a system call that the filters answer with errno.
func (w *Watch) noteRefusal(c *intercept.Call, errno unix.Errno) {
	e := w.explainer
	key := findingKey{cause: "system_call", operation: errno.Error(), target: strconv.Itoa(c.Number)}
	e.mu.Lock()
	isRepeat := w.known[key]
	e.mu.Unlock()
	if isRepeat || isHarmless(c, errno) {
		return
	}
	e.mu.Lock()
	if w.isNew(key) {
		w.others = append(w.others, w.describeRefusal(c, errno))
	}
	e.mu.Unlock()
	c.Afterwards(func(bool) { w.reportIfEnded() })
}

func isHarmless(c *intercept.Call, errno unix.Errno) bool {
	switch c.Number {
	case unix.SYS_IO_URING_SETUP:
		program, _ := os.Readlink(c.Proc("exe")) // without a name, the call is reported
		return slices.ContainsFunc(ringProbers[:], func(name string) bool { return strings.HasPrefix(filepath.Base(program), name) })
	case unix.SYS_SOCKET:
		// Login programs and their libraries try to write to the kernel's audit log.
		return c.Args[0] == unix.AF_NETLINK && c.Args[2] == unix.NETLINK_AUDIT
	}
	// The host refuses such a chown too.
	return errno != 0 && slices.Contains(chownCalls[:], seccomp.CallName(c.Number))
}

// describeRefusal words a refusal. The caller holds the mutex.
func (w *Watch) describeRefusal(c *intercept.Call, errno unix.Errno) finding {
	profile, program := w.explainer.view.Plan.Policy.Sandbox().Seccomp, w.explainer.profile
	name, cause := seccomp.CallName(c.Number), "system_call"
	v := report.Violation{Kind: report.KindCapability, Target: name}
	switch {
	case errno == 0:
		cause, v.Detail = "owner", "call "+name+": it seemed to succeed, but changed no owner or group, since the sandbox has only yours"
		v.Hint = "change the owner outside the sandbox"
	case program == nil || c.Allows(program):
		v.Detail, v.Hint = "call "+name+": it is refused with these arguments, under every seccomp profile", "no flag allows it"
	default:
		v.Detail, v.Hint = "call "+name+": the seccomp profile "+profile+" refuses it", w.profileHint(c)
	}
	v.Category = record.ExplainedPrefix + cause
	return finding{v, audit.Denied{Path: name, Operation: "call", Level: policy.LevelNone.String(), Cause: cause}}
}

// profileHint names the built-in profile that allows a call. A sandbox has only one, so it
// is not suggested where that would refuse another call. The caller holds the mutex.
func (w *Watch) profileHint(c *intercept.Call) string {
	for _, wider := range [...]string{"debug", "nested"} {
		if filters, err := seccomp.Builtin(wider); err != nil || !c.Allows(filters.Init) || !c.Allows(filters.Command[0]) {
			continue
		}
		if w.neededProfile != "default" && w.neededProfile != wider {
			return "the profile " + wider + " allows it, but cannot be combined with " + w.neededProfile
		}
		w.neededProfile = wider
		return hint("--seccomp "+wider, "")
	}
	return "no built-in profile allows it"
}
