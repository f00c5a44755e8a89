// Package identity makes up for the sandbox's having one user, one group and a guard on
// set-id bits. It has chown answered as on the host, lets folders be setgid, and explains
// the writes that an owner or a group still makes fail.
package identity

import (
	"os"
	"slices"

	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/seccomp"
)

// overflowID is what every id that is not mapped shows as.
const overflowID = 65534

// GuardOptions returns the options that have the guard answer chown for the caller.
func GuardOptions(l *plan.Plan) seccomp.GuardOptions {
	o := seccomp.GuardOptions{AnswerChown: true}
	o.UID, o.GID = l.IDs()
	if o.UID == 0 {
		return o
	}
	// In a user namespace of a command's own, the caller has other numbers, and a chown to
	// those must not be refused. Only these two profiles are known to allow none.
	profile := l.Policy.Sandbox().Seccomp
	o.AnswerChown = profile == "default" || profile == "debug"
	if o.Groups = otherGroups(l); len(o.Groups) > 0 {
		o.Groups = append(o.Groups, overflowID) // which is how commands see them
	}
	return o
}

// otherGroups returns the caller's groups but for the one that is mapped.
func otherGroups(l *plan.Plan) []int {
	groups, _ := os.Getgroups() // it fails only if they change meanwhile
	return slices.DeleteFunc(groups, func(group int) bool { return group == l.Caller.GID })
}
