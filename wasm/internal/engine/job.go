// Package engine runs one guest on wazero, in whichever process calls it. It serves
// files, variables and time itself, and leaves the rest to a [Broker].
package engine

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/wasm/internal/files"
)

// MaxMessage is the size of the largest input, result, request, reply or value.
const MaxMessage = 1 << 20

// Job says how to run a module.
type Job struct {
	// Args starts with the module's name. Bytes, since JSON would mend bad UTF-8.
	Args, Env [][]byte
	// Invoke names the export to call. If it is empty, a module that has Input or no
	// _start is a skill, and any other a WASI command.
	Invoke string
	Input  []byte
	Limits policy.Wasm
	View   files.View
}

// Host is what a guest is connected to.
type Host struct {
	// Policy is the guest's own, and rooted.
	Policy         *policy.Policy
	Broker         Broker
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Broker does for a guest what needs the world outside the sandbox.
type Broker interface {
	Call(context.Context, Request) Reply
	// Denied records a request that the engine refused by itself.
	Denied(*files.Denial)
}

// Request is a host_call.
type Request struct {
	Method string
	// Params is the guest's JSON. It travels as bytes, since an encoder would escape
	// it to six times its size, and nest it deeper than a decoder goes.
	Params []byte
	// Fuel is what the guest has left for its children.
	Fuel int64
}

// Reply answers a Request.
type Reply struct {
	// Body is the JSON that the guest gets.
	Body []byte `json:"-"`
	// Fuel and Log are what a child spent and logged.
	Fuel int64
	Log  string
	// Late says that the guest's time ran out during the call. A worker starts its clock a
	// little after the host does, and must not let the guest go on with an answer that was cut short.
	Late bool
}

// Failure is a way in which a guest can fail.
type Failure int

// The failures.
const (
	Compilation Failure = iota + 1
	Instantiation
	Execution
	Fuel
	Timeout
	// Interface is an ABI error that is found before the guest runs, and ABI any other.
	Interface
	ABI
)

// Error is a guest's failure.
type Error struct {
	Failure Failure
	Message string
}

func (e *Error) Error() string { return e.Message }

// Failf returns an [*Error].
func Failf(failure Failure, format string, args ...any) *Error {
	return &Error{failure, fmt.Sprintf(format, args...)}
}

// Outcome says how a guest ended.
type Outcome struct {
	Error    *Error
	ExitCode uint32
	Fuel     uint64
	Duration time.Duration
	// OutOfMemory and TooDeep say that the guest met those limits.
	OutOfMemory, TooDeep bool
	// LackedFolder says that the guest named a path with no folder to start from, and
	// NamedNoPath that it imports path_open and named none.
	LackedFolder, NamedNoPath bool
}
