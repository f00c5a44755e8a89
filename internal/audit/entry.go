// Package audit keeps the tamper-evident log of what sandboxes did.
//
// The log is JSON Lines. Each entry carries the hash of the one before it, and
// the count and last hash are kept apart, in PATH.head. Nothing stays open
// between calls, so a [Log] is a plain value that any number of goroutines and
// processes may use at once:
//
//	log := audit.Log{Path: path}
//	err := log.CheckOutside(writableMounts)
//	err = log.Append(id, label, audit.Created{Policy: policyJSON})
//	err = log.Append(id, label, append(audit.Outcome(rep), audit.Closed{})...)
//
// [Log.Verify], [Log.List] and [Log.Usage] read it. The hashes have no key:
// whoever can rewrite both the log and its head can forge both.
package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"github.com/isolate/isolate/report"
)

// Version is the format version of entries and of the head.
const Version = 1

// Event says what an entry records.
type Event string

// The events, each with its own type of [Details].
const (
	SandboxCreated   Event = "sandbox_created"   // [Created]
	CommandExecuted  Event = "command_executed"  // [Executed]
	ViolationFound   Event = "violation"         // [Violation]
	SandboxClosed    Event = "sandbox_closed"    // [Closed]
	PermissionDenied Event = "permission_denied" // [Denied]
	RequestMade      Event = "request"           // [Requested]
	RequestAnswered  Event = "answer"            // [Answered]
	SSHSignature     Event = "ssh_signature"     // [Signature]
)

// ParseEvent checks the name of an event that a user gave.
func ParseEvent(name string) (Event, error) {
	switch e := Event(name); e {
	case SandboxCreated, CommandExecuted, ViolationFound, PermissionDenied, SSHSignature, RequestMade, RequestAnswered, SandboxClosed:
		return e, nil
	}
	return "", fmt.Errorf("unknown audit event %q (want %s, %s, %s, %s, %s, %s, %s or %s)",
		name, SandboxCreated, CommandExecuted, ViolationFound, PermissionDenied, SSHSignature, RequestMade, RequestAnswered, SandboxClosed)
}

// Details is what is particular to one event. The log cannot tell a secret
// from other text: mask them first.
type Details interface{ event() Event }

// Created records the start of a sandbox.
type Created struct {
	// Policy is the policy in force, as JSON.
	Policy json.RawMessage `json:"policy"`
	// Command is set for a sandbox that runs just one. It is on record even if the
	// launcher is killed before the command ends.
	Command []string `json:"command,omitempty"`
}

// Executed records how a command ended. Its fields are those of [report.Report].
type Executed struct {
	Command         []string            `json:"command"`
	Status          report.Status       `json:"status"`
	ExitCode        int                 `json:"exit_code"`
	Cancelled       bool                `json:"cancelled,omitempty"`
	DurationMS      float64             `json:"duration_ms"`
	CPUMS           *float64            `json:"cpu_ms"`
	PeakMemoryBytes *int64              `json:"peak_memory_bytes"`
	FuelConsumed    *uint64             `json:"fuel_consumed"`
	Connections     []report.Connection `json:"connections"`
}

// Violation records a denial or a finding.
type Violation report.Violation

// Denied records what the kernel refused a command that ran with sandbox.explain.
type Denied struct {
	// Path is the host's path, or the name of a system call or of a variable.
	Path      string `json:"path"`
	Operation string `json:"operation"`
	// Level is what commands may do to the path: none, view, read or write.
	Level string `json:"level"`
	Cause string `json:"cause"`
}

// Closed records the end of a sandbox.
type Closed struct {
	// Connections were made between commands, by background processes.
	Connections []report.Connection `json:"connections,omitempty"`
}

func (Created) event() Event   { return SandboxCreated }
func (Executed) event() Event  { return CommandExecuted }
func (Violation) event() Event { return ViolationFound }
func (Denied) event() Event    { return PermissionDenied }
func (Closed) event() Event    { return SandboxClosed }

// Outcome returns a [Violation] for each one in r, then r's [Executed].
func Outcome(r *report.Report) []Details {
	details := make([]Details, 0, len(r.Violations)+2)
	for _, v := range r.Violations {
		details = append(details, Violation(v))
	}
	return append(details, Executed{
		Command: r.Command, Status: r.Status, ExitCode: r.ExitCode, Cancelled: r.Cancelled,
		DurationMS: r.DurationMS, CPUMS: r.CPUMS, PeakMemoryBytes: r.PeakMemoryBytes,
		FuelConsumed: r.FuelConsumed, Connections: r.Connections,
	})
}

// Entry is one line of the log.
type Entry struct {
	Version   int       `json:"version"`
	Seq       uint64    `json:"seq"` // counts from 1, across rotated files
	Timestamp time.Time `json:"timestamp"`
	SandboxID string    `json:"sandbox_id"`
	AgentID   string    `json:"agent_id"` // the label
	Event     Event     `json:"event"`
	// ViolationType is empty unless Event is [ViolationFound].
	ViolationType report.Kind `json:"violation_type"`
	// Details is the JSON of the event's [Details] type.
	Details  json.RawMessage `json:"details"`
	PrevHash string          `json:"prev_hash"`
	Hash     string          `json:"hash,omitempty"`
}

// String returns the entry as one line that is safe to show on a terminal.
func (e Entry) String() string {
	label := e.AgentID
	if label == "" {
		label = "-"
	}
	return report.Printable(fmt.Sprintf("%d  %s  %s  %s  %s  %s",
		e.Seq, e.Timestamp.Format(time.RFC3339), e.SandboxID, label, e.Event, e.Details))
}

const (
	genesis   = "0000000000000000000000000000000000000000000000000000000000000000"
	hashField = `,"hash":"`
	lineEnd   = "\"}\n"
	sealSize  = len(hashField) + len(genesis) + len(lineEnd)
)

// seal adds the entry's line to out and returns its hash. The hash covers the
// stored bytes rather than the decoded fields, so no two lines share one and
// no later JSON encoder can change it.
func seal(out *bytes.Buffer, e *Entry) (string, error) {
	start := out.Len()
	if err := encode(out, e); err != nil {
		return "", err
	}
	out.Truncate(out.Len() - len("}\n"))
	hash := digest(out.Bytes()[start:])
	out.WriteString(hashField + hash + lineEnd)
	return hash, nil
}

// encode leaves &, < and > alone, so that commands in the log can be grepped.
func encode[T any](out *bytes.Buffer, value T) error {
	enc := json.NewEncoder(out)
	enc.SetEscapeHTML(false)
	return enc.Encode(value)
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// sealed reports whether line ends in the hash of the rest of it.
func sealed(line []byte) bool {
	body := len(line) - sealSize
	return body > 0 && string(line[body:]) == hashField+digest(line[:body])+lineEnd
}
