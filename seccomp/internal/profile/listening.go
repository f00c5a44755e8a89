package profile

import (
	"slices"

	"golang.org/x/sys/unix"
)

// busy is what the kernel itself answers to a request for a second listener.
const busy = Errno | Verdict(unix.EBUSY)

// guardModes is the guard of a command that has a listener. A filter cannot tell a
// folder from a file, so the listener gets each chmod that has a set-id bit.
//
// Warning: the listener must make the change itself. If it let the call continue,
// another thread could put a file in the folder's place.
var guardModes = Profile{Name: "guardmodes", Otherwise: Allow, Rules: slices.Concat(guard.Rules, []Rule{
	{Calls: "chmod fchmod", Verdict: Allow, Except: []Case{when(Notify, hasAny(1, setID))}},
	{Calls: "fchmodat fchmodat2", Verdict: Allow, Except: []Case{when(Notify, hasAny(2, setID))}},

	// Of two filters that notify, the later one's listener answers. The kernel refuses a
	// second listener only while the first is open.
	{Calls: "seccomp", Verdict: Allow, Except: []Case{
		when(busy, is(0, unix.SECCOMP_SET_MODE_FILTER), hasAny(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)),
	}},
})}
