// Package wire is the protocol between the launcher and PID 1. Both ends are the
// same binary, so it has no versions.
package wire

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// InitName is argv[0] of PID 1.
const InitName = "isolate-init"

// SupervisorName is argv[0] of the process that takes its place in a sandbox without namespaces.
const SupervisorName = "isolate-supervisor"

// NewFolder are the flags of an Open that makes a folder, which must not exist.
const NewFolder = unix.O_CREAT | unix.O_DIRECTORY

// InitSocket is the descriptor on which PID 1 finds the launcher.
const InitSocket = 3

// Op says what a [Message] asks or tells.
type Op uint8

// Requests, from the launcher.
const (
	Setup     Op = iota // build the sandbox of Spec; answered with Done
	Run                 // start Command; answered with any number of Stopped, then Done
	Open                // open Path with Flags and Mode; answered with Done
	Count               // answered with Done, which fails if PID 1 is alone
	Signal              // send Signal to the process group of command ID
	Terminate           // send SIGTERM to all processes of command ID, and hold its Done until they have ended
	Kill                // kill all processes of command ID
	Suspend             // stop all processes of command ID
	Resume              // continue them, in the terminal's foreground if Foreground
	Chmod               // give Mode to the folder at Path, from the root and the folder in Files; answered with Done
	Remove              // remove the file or empty folder at Path; answered with Done
	Rename              // move Source to Path; answered with Done
	Link                // make Path a symlink to Source; answered with Done
	Begin               // before Setup, make the Mounts of Spec, which that is likely to start with; not answered
)

// Answers, from PID 1.
const (
	Stopped Op = 128 + iota // command ID was stopped by Signal
	Done                    // request ID ended with Failure, or else Exit or Files
)

// NotFolder is the errno of a Chmod whose target is no folder. ENOTDIR would also be
// that of a path that leads through a file.
const NotFolder = unix.EMEDIUMTYPE

// Message is a request or an answer. ID ties them together.
type Message struct {
	Op         Op
	ID         uint64
	Spec       *Spec
	CPUs       []byte // with Spec: the commands' affinity, if it is not PID 1's
	Command    *Command
	Path       string
	Source     string
	Flags      int
	Mode       uint32
	Signal     unix.Signal
	Foreground bool
	Failure    *Failure
	Exit       *Exit
	Files      []*os.File

	received []*os.File
}

func codeMessage(c *codec, m *Message) {
	number(c, &m.Op)
	number(c, &m.ID)
	optional(c, &m.Spec, codeSpec)
	text(c, &m.CPUs)
	optional(c, &m.Command, codeCommand)
	text(c, &m.Path)
	text(c, &m.Source)
	number(c, &m.Flags)
	number(c, &m.Mode)
	number(c, &m.Signal)
	flag(c, &m.Foreground)
	optional(c, &m.Failure, codeFailure)
	optional(c, &m.Exit, codeExit)
	list(c, &m.Files, file)
}

// CloseFiles closes every descriptor that arrived with the message.
func (m *Message) CloseFiles() {
	for _, f := range m.received {
		f.Close()
	}
}

// Failure is an error that crossed from PID 1.
type Failure struct {
	Text  string
	Errno unix.Errno
	// Exec is set when all was ready and only the program could not be executed.
	Exec bool
}

// Fail returns err in the form that can be sent, or nil if it is nil.
func Fail(err error) *Failure {
	if err == nil {
		return nil
	}
	f := &Failure{Text: err.Error()}
	if !errors.As(err, &f) {
		errors.As(err, &f.Errno)
	}
	return f
}

func (f *Failure) Error() string { return f.Text }

// Unwrap returns the errno, if there was one.
func (f *Failure) Unwrap() error {
	if f.Errno == 0 {
		return nil
	}
	return f.Errno
}

func codeFailure(c *codec, f *Failure) {
	text(c, &f.Text)
	number(c, &f.Errno)
	flag(c, &f.Exec)
}

// Exit is how a command ended.
type Exit struct {
	Status   unix.WaitStatus
	TimedOut bool
	Duration time.Duration
	// CPU counts the command and the descendants that it waited for.
	CPU time.Duration
	// Alone is set if no process but PID 1 was left in the sandbox.
	Alone bool
}

func codeExit(c *codec, e *Exit) {
	number(c, &e.Status)
	flag(c, &e.TimedOut)
	number(c, &e.Duration)
	number(c, &e.CPU)
	flag(c, &e.Alone)
}
