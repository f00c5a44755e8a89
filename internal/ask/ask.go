// Package ask holds what a sandbox was denied until a person answers. A [Broker] keeps
// the requests of one sandbox, [Listen] lets `isolate approve` reach it, and [List] and
// [Send] are that command's end. What an answer grants is up to whoever asked.
package ask

import (
	"errors"

	"github.com/isolate/isolate/report"
)

// The values of [Request.Kind].
const (
	Path    = "path"
	Host    = "host"
	Command = "command"
)

// A Request is something that a command was denied, and is waiting for.
type Request struct {
	ID      string `json:"id"`
	Sandbox string `json:"sandbox"`
	// Kind is "path", "host" or "command".
	Kind string `json:"kind"`
	// Target is a host path without symlinks, a HOST:PORT, or shell text. The command
	// chose it: pass it through [report.Printable] before it reaches a terminal.
	Target string `json:"target"`
	// Write is set if a path would be writable.
	Write bool `json:"write"`
}

// String says what is asked for, such as "read /data", and is safe on a terminal.
func (r Request) String() string {
	verb := "read "
	switch {
	case r.Kind == Host:
		verb = "connect to "
	case r.Kind == Command:
		verb = "run "
	case r.Write:
		verb = "read and write "
	}
	return verb + report.Printable(r.Target)
}

// An Answer settles a [Request] for as long as its sandbox lasts. The zero value is a no.
type Answer struct {
	Allow bool `json:"allow"`
	// Remember also adds the answer to the workspace's remembered policy.
	Remember bool `json:"remember"`
}

// The errors of an answer.
var (
	ErrNotWaiting  = errors.New("no such request is waiting")
	ErrNotStorable = errors.New("this answer cannot be remembered")
	ErrNoReply     = errors.New("it does not reply, and may be suspended")
)
