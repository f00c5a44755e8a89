package record

import (
	"fmt"

	"github.com/isolate/isolate/report"
)

// MaxEvents is how many violations of each kind, and how many connections, are kept
// for one command. The kinds are counted apart, so that a flood of one kind cannot
// push out another.
const MaxEvents = 1000

// Events are the violations and connections that a command can make grow. A repeat is
// dropped. The zero value is empty, and it is not safe for concurrent use.
type Events struct {
	Violations  []report.Violation
	Connections []report.Connection

	violated  map[report.Violation]bool
	connected map[report.Connection]bool
	perKind   map[report.Kind]int
}

// AddViolation adds v, or a marker if its kind has reached [MaxEvents]. It returns what
// it added, and false if that was there already.
func (e *Events) AddViolation(v report.Violation) (added report.Violation, isNew bool) {
	if !e.violated[v] && e.perKind[v.Kind] >= MaxEvents {
		v = marker(string(v.Kind), "violations of the kind "+string(v.Kind))
	}
	return v, e.add(v)
}

// AddConnection adds c. If there are [MaxEvents] already, it adds a marker to the
// violations instead, and returns that the first time.
func (e *Events) AddConnection(c report.Connection) (added report.Violation, isNew bool) {
	switch {
	case e.connected[c]:
	case len(e.Connections) >= MaxEvents:
		added = marker("connections", "connections")
		return added, e.add(added)
	default:
		if e.connected == nil {
			e.connected = map[report.Connection]bool{}
		}
		e.connected[c], e.Connections = true, append(e.Connections, c)
	}
	return added, false
}

// AddTo appends the events to r's lists.
func (e *Events) AddTo(r *report.Report) {
	r.Violations = append(r.Violations, e.Violations...)
	r.Connections = append(r.Connections, e.Connections...)
}

func (e *Events) add(v report.Violation) (isNew bool) {
	if e.violated[v] {
		return false
	}
	if e.violated == nil {
		e.violated, e.perKind = map[report.Violation]bool{}, map[report.Kind]int{}
	}
	e.violated[v], e.Violations = true, append(e.Violations, v)
	e.perKind[v.Kind]++
	return true
}

// marker returns the violation that says that events were dropped.
func marker(target, what string) report.Violation {
	return report.Violation{
		Kind: report.KindResource, Category: "violations", Target: target,
		Detail: fmt.Sprintf("only the first %d %s were recorded", MaxEvents, what),
	}
}
