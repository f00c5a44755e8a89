// Package diagnose turns a failure to start a sandbox into its cause on the
// host, and the fix.
package diagnose

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A Diagnosis explains a failure. Both fields are empty if the cause is not a
// known property of the host.
type Diagnosis struct {
	Cause string
	Fix   string
}

// An Error is a failure with what is known of its cause and its fix.
type Error struct {
	Err error
	Diagnosis
	// Lasting is the result of [Lasts].
	Lasting bool
}

// Error gives the cause and the fix a line each, where they are known.
func (e *Error) Error() string {
	text := e.Err.Error()
	if e.Cause != "" {
		text += "\n  cause: " + e.Cause
	}
	if e.Fix != "" {
		text += "\n  fix: " + e.Fix
	}
	if e.Lasting && e.Cause != "" {
		text += "\n  or use Landlock, which needs no namespaces and enforces less, with: --backend auto"
	}
	return text
}

func (e *Error) Unwrap() error { return e.Err }

// Start explains why a sandbox did not start. err must wrap the errno and name
// the step that failed, such as "clone", "write uid_map" or "mount proc".
func Start(err error) Diagnosis {
	var errno unix.Errno
	if !errors.As(err, &errno) {
		return Diagnosis{}
	}
	return explain(failure{errno, err.Error()}, readHost())
}

// Lasts reports whether a failure such as [Start] takes is a refusal of namespaces that will
// come again. A shortage is not, as of memory, processes or namespaces.
func Lasts(err error) bool {
	var errno unix.Errno
	return errors.As(err, &errno) && failure{errno, err.Error()}.lasts(readHost())
}

func (f failure) lasts(h host) bool {
	return f.is(unix.ENOSYS) ||
		f.privileged() && f.refused() ||
		f.cloning() && f.is(unix.EINVAL) && !h.hasUserNamespaces ||
		f.cloning() && f.is(unix.ENOSPC) && h.forbidden != "" ||
		f.at("pivot") && f.is(unix.EINVAL) && h.onInitramfs
}

type failure struct {
	errno unix.Errno
	text  string
}

func (f failure) is(errnos ...unix.Errno) bool { return slices.Contains(errnos, f.errno) }

func (f failure) at(steps ...string) bool {
	// A folder called "clone" is not the step.
	words := slices.DeleteFunc(strings.Fields(f.text), func(word string) bool {
		return strings.Contains(word, "/") && word != "/proc:" && word != "fork/exec"
	})
	text := strings.Join(words, " ")
	return slices.ContainsFunc(steps, func(step string) bool { return strings.Contains(text, step) })
}

// cloning reports whether the step was the one that makes the namespaces.
func (f failure) cloning() bool { return f.at("clone", "unshare", "fork/exec") }

func (f failure) refused() bool { return f.is(unix.EPERM, unix.EACCES) }

// privileged reports whether the step needs capabilities in the new namespaces.
func (f failure) privileged() bool {
	return f.cloning() || f.at("uid_map", "gid_map", "setgroups", "mount", "pivot", "host name", "read-only", "loopback", "capabilit")
}

func explain(f failure, h host) Diagnosis {
	for _, r := range rules(f, h) {
		if r.applies {
			return r.Diagnosis
		}
	}
	return Diagnosis{}
}
