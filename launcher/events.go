package launcher

import (
	"slices"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/report"
)

// Summary is what happened in a sandbox apart from any one command.
type Summary struct {
	// Violations and Connections date from between commands, or from closing.
	Violations  []report.Violation
	Connections []report.Connection
	// Delta is the id of the writes that were kept, if any were.
	Delta string
	// Unmerged is set when writes that were to be merged were not, or not all.
	Unmerged bool
}

// Summary returns what has been found so far. It is complete after Close.
func (s *Sandbox) Summary() Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	summary := s.summary
	summary.Violations, summary.Connections = slices.Clone(summary.Violations), slices.Clone(summary.Connections)
	return summary
}

func (m Summary) addTo(r *report.Report) {
	r.Violations = append(r.Violations, m.Violations...)
	r.Connections = append(r.Connections, m.Connections...)
	if m.Delta != "" {
		r.Delta = &m.Delta
	}
	if m.Unmerged && r.ExitCode == 0 {
		r.ExitCode = report.ExitUnmerged
	}
}

// maxEvents bounds each list of a [Summary], which commands can make grow.
const maxEvents = 1000

func addEvent[T comparable](list *[]T, event T) (added bool) {
	if added = len(*list) < maxEvents && !slices.Contains(*list, event); added {
		*list = append(*list, event)
	}
	return added
}

// noteEvent calls add with the events of each running command, since what a
// process does cannot always be traced to one, or else with the summary. It
// reports whether the event was new to any of them.
func (s *Sandbox) noteEvent(add func(*Summary) bool) (added bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.executions) == 0 {
		return add(&s.summary)
	}
	for _, e := range s.executions {
		added = add(&e.events) || added
	}
	return added
}

// violated records a violation in reports and the audit log. A repeat is dropped.
func (s *Sandbox) violated(v report.Violation) {
	s.secrets.maskViolation(&v)
	if s.noteEvent(func(m *Summary) bool { return addEvent(&m.Violations, v) }) {
		s.record(audit.Violation(v))
	}
}

// violatedItself is the same for a violation that is known to be this command's.
func (e *execution) violatedItself(v report.Violation) {
	e.secrets.maskViolation(&v)
	e.mu.Lock()
	events := &e.summary
	if slices.Contains(e.executions, e) {
		events = &e.events
	}
	added := addEvent(&events.Violations, v)
	e.mu.Unlock()
	if added {
		e.record(audit.Violation(v))
	}
}

// connected records a host that was reached.
func (s *Sandbox) connected(c report.Connection) {
	s.secrets.mask(&c.Host)
	s.noteEvent(func(m *Summary) bool { return addEvent(&m.Connections, c) })
}

// keptDelta records the id of writes that were kept, and whether they were meant
// to be merged.
func (s *Sandbox) keptDelta(id string, unmerged bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.summary.Delta, s.summary.Unmerged = id, unmerged
}
