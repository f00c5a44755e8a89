// Package record tells what happened in a sandbox: in reports, in the audit log and in
// notices to the user. Native runs, WASM guests and the front ends all record through
// it, so secrets are masked and floods are capped in one place.
package record

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// A Recorder records for one sandbox. Once [Recorder.Open] has returned, its methods
// may be called from many goroutines.
type Recorder struct {
	// ID names the sandbox in reports and in the log.
	ID      string
	Secrets Secrets

	policy *policy.Policy
	notify func(string)
	log    *audit.Log // nil if none is kept
	// opened is set by Open. Until then, entries wait in early.
	opened bool
	early  []audit.Details

	mu      sync.Mutex
	running []*Command
	// between holds what happened while no command was running.
	between Events
	// collecting has the events of each call of [Recorder.Collect].
	collecting []*Events
}

// New returns the recorder of a new sandbox. It logs nothing until [Recorder.Open].
func New(p *policy.Policy, notify func(text string)) *Recorder { return NewWithSecrets(p, nil, notify) }

// NewWithSecrets is [New] for a sandbox that was given values, as [FindSecrets] takes them.
func NewWithSecrets(p *policy.Policy, given map[string]string, notify func(text string)) *Recorder {
	var id [8]byte
	rand.Read(id[:])
	return &Recorder{ID: hex.EncodeToString(id[:]), Secrets: FindSecrets(p, given), policy: p, notify: notify}
}

// Attach returns a recorder that adds to the log of the sandbox id, for a front end that
// judges some requests itself. The launcher logs that sandbox's start and end.
func Attach(id string, p *policy.Policy, given map[string]string, notify func(text string)) *Recorder {
	r := NewWithSecrets(p, given, notify)
	r.ID, r.opened = id, true
	// The launcher has told the user of a default log that cannot be found.
	if log, err := audit.Open(p.Audit().Path); err == nil && !p.Audit().Off {
		log.Notify = r.Notify
		r.log = &log
	}
	return r
}

// Open logs the sandbox's creation under the rooted policy p. command is given if the
// sandbox runs just that one. A log that was asked for and cannot be written, or that
// lies in one of the untrusted folders, is an error. With the default log it is only a
// notice, since a home may be read-only.
func (r *Recorder) Open(p *policy.Policy, command, untrusted []string) error {
	settings, early := p.Audit(), r.early
	r.opened, r.early = true, nil
	if settings.Off {
		return nil
	}
	log, err := audit.Open(settings.Path)
	log.Notify = r.Notify
	if err == nil && settings.Path != "" {
		err = log.CheckOutside(untrusted)
	}
	var encoded []byte
	if err == nil {
		encoded, err = p.MarshalJSON()
	}
	if err == nil {
		created := audit.Created{Policy: r.Secrets.MaskJSON(encoded)}
		for _, word := range command {
			created.Command = append(created.Command, r.Secrets.Mask(word))
		}
		err = log.Append(r.ID, r.Secrets.Mask(p.Label()), append([]audit.Details{created}, early...)...)
	}
	switch {
	case err == nil:
		r.log = &log
	case settings.Path != "":
		return err
	default:
		r.Notify(fmt.Sprintf("this run is not logged: %v\n  log elsewhere with --audit FILE, or nowhere with --audit off", err))
	}
	return nil
}

// PrepareClose does ahead of time what would otherwise delay the last entries.
func (r *Recorder) PrepareClose() {
	if r.log != nil {
		audit.Prepare()
	}
}

// Close logs the sandbox's end, and wipes the secrets.
func (r *Recorder) Close() {
	_, connections := r.Between()
	r.append(audit.Closed{Connections: connections})
	r.Secrets.Wipe()
}

// Notify gives the user a remark.
func (r *Recorder) Notify(text string) { r.notify(r.Secrets.Mask(text)) }

// Violated logs a violation and adds it to the report of each running command, since
// what a process does cannot always be traced to one.
func (r *Recorder) Violated(v report.Violation) {
	v = r.Secrets.MaskViolation(v)
	r.add(nil, func(e *Events) (report.Violation, bool) { return e.AddViolation(v) })
}

// Connected is [Recorder.Violated] for a host that was reached.
func (r *Recorder) Connected(c report.Connection) {
	c.Host = r.Secrets.Mask(c.Host)
	r.add(nil, func(e *Events) (report.Violation, bool) { return e.AddConnection(c) })
}

// add applies addTo to the events of the command c, or of every running command if c is
// nil, and logs what is new. Unless such a command runs and is attended, it goes to r.between.
func (r *Recorder) add(c *Command, addTo func(*Events) (report.Violation, bool)) {
	r.mu.Lock()
	var lists []*Events
	attended := false
	for _, running := range r.running {
		if c == nil || c == running {
			lists, attended = append(lists, &running.events), attended || !running.unattended
		}
	}
	if !attended {
		lists = append(lists, &r.between)
	}
	for _, events := range r.collecting {
		if c == nil {
			addTo(events)
		}
	}
	var entries []audit.Details
	for _, events := range lists {
		if v, isNew := addTo(events); isNew && !slices.Contains(entries, audit.Details(audit.Violation(v))) {
			entries = append(entries, audit.Violation(v))
		}
	}
	r.mu.Unlock()
	r.append(entries...)
}

// Between returns what has happened while no command was running.
func (r *Recorder) Between() ([]report.Violation, []report.Connection) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.between.Violations), slices.Clone(r.between.Connections)
}

// Idle reports whether no command is running.
func (r *Recorder) Idle() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.running) == 0
}

// Attended reports whether a command is running that somebody waits for. See [Command.Unattended].
func (r *Recorder) Attended() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.running, func(c *Command) bool { return !c.unattended })
}

// Log masks and logs violations that the caller reports by itself. It returns false,
// after telling the user, if the log could not be written.
func (r *Recorder) Log(violations ...report.Violation) bool {
	var entries []audit.Details
	for _, v := range violations {
		entries = append(entries, audit.Violation(r.Secrets.MaskViolation(v)))
	}
	return r.append(entries...)
}

// append writes to the log. By then a command has run, so a failure is told to the user
// and does not replace the command's result.
func (r *Recorder) append(entries ...audit.Details) bool {
	if !r.opened {
		r.early = append(r.early, entries...)
	}
	if r.log == nil || len(entries) == 0 {
		return true
	}
	err := r.log.Append(r.ID, r.Secrets.Mask(r.policy.Label()), entries...)
	if err != nil {
		r.Notify(fmt.Sprint("an entry is missing from the audit log: ", err))
	}
	return err == nil
}
