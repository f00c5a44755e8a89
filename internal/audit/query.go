package audit

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/isolate/isolate/report"
)

// Filter selects entries. A zero field selects all.
type Filter struct {
	Event     Event
	Label     string
	SandboxID string
	// Since is inclusive and Until exclusive.
	Since, Until time.Time
	// After skips entries up to this seq. To page, give the last seq seen.
	After uint64
	// Offset skips this many matches, and Limit then stops after this many.
	Offset, Limit int
}

func (f Filter) matches(e *Entry) bool {
	return e.Seq > f.After &&
		(f.Event == "" || e.Event == f.Event) &&
		(f.Label == "" || e.AgentID == f.Label) &&
		(f.SandboxID == "" || e.SandboxID == f.SandboxID) &&
		!e.Timestamp.Before(f.Since) &&
		(f.Until.IsZero() || e.Timestamp.Before(f.Until))
}

var errPageFull = errors.New("page is full")

// Each calls visit on the matching entries, oldest first, in constant memory,
// until visit fails. It does not check the chain. It reads on past lines that
// are not entries, and then returns a [*ChainError] for the first.
func (l Log) Each(f Filter, visit func(Entry) error) error {
	s, err := l.snapshot()
	if err != nil {
		return err
	}
	var damage error
	var last uint64
	matched := 0
	err = s.each(func(ln line) error {
		var e Entry
		if json.Unmarshal(ln.text, &e) != nil || e.Seq == 0 {
			if damage == nil {
				damage = &ChainError{Seq: last + 1, File: ln.file, Line: ln.number, Reason: "it is unreadable, and was skipped"}
			}
			return nil
		}
		if last = e.Seq; !f.matches(&e) {
			return nil
		}
		if matched++; matched <= f.Offset {
			return nil
		}
		if err := visit(e); err != nil || matched-f.Offset != f.Limit {
			return err
		}
		return errPageFull
	})
	if err == nil || errors.Is(err, errPageFull) {
		return damage
	}
	return err
}

// List collects what [Log.Each] visits. The entries are good even beside a
// [*ChainError].
func (l Log) List(f Filter) ([]Entry, error) {
	entries := []Entry{}
	err := l.Each(f, func(e Entry) error {
		entries = append(entries, e)
		return nil
	})
	return entries, err
}

// Usage sums the entries of one label.
type Usage struct {
	Label     string `json:"label"`
	Sandboxes int    `json:"sandboxes"`
	// Commands counts all that were asked for; Failed, those with a non-zero
	// exit code; Denied, those of the failed that never started.
	Commands     int     `json:"commands"`
	Failed       int     `json:"failed"`
	Denied       int     `json:"denied"`
	Violations   int     `json:"violations"`
	DurationMS   float64 `json:"duration_ms"`
	CPUMS        float64 `json:"cpu_ms"`
	FuelConsumed uint64  `json:"fuel_consumed"`
	// PeakMemoryBytes is the highest peak, not a sum.
	PeakMemoryBytes int64 `json:"peak_memory_bytes"`
}

// Usage sums the matching entries by label, in order of label. The sums are
// good even beside a [*ChainError].
func (l Log) Usage(f Filter) ([]Usage, error) {
	sums, index := []Usage{}, map[string]int{}
	err := l.Each(f, func(e Entry) error {
		i, ok := index[e.AgentID]
		if !ok {
			i = len(sums)
			index[e.AgentID] = i
			sums = append(sums, Usage{Label: e.AgentID})
		}
		return sums[i].add(&e)
	})
	slices.SortFunc(sums, func(a, b Usage) int { return cmp.Compare(a.Label, b.Label) })
	return sums, err
}

func (u *Usage) add(e *Entry) error {
	switch e.Event {
	case SandboxCreated:
		u.Sandboxes++
	case ViolationFound:
		u.Violations++
	case CommandExecuted:
		d := Executed{CPUMS: new(float64), PeakMemoryBytes: new(int64), FuelConsumed: new(uint64)}
		cpu, peak, fuel := d.CPUMS, d.PeakMemoryBytes, d.FuelConsumed // a null leaves them at zero
		if err := json.Unmarshal(e.Details, &d); err != nil {
			return &ChainError{Seq: e.Seq, File: "audit log", Reason: "its details are unreadable"}
		}
		u.Commands++
		if d.ExitCode != 0 {
			u.Failed++
		}
		if d.Status == report.Denied {
			u.Denied++
		}
		u.DurationMS += d.DurationMS
		u.CPUMS += *cpu
		u.FuelConsumed += *fuel
		u.PeakMemoryBytes = max(u.PeakMemoryBytes, *peak)
	case SandboxClosed:
	}
	return nil
}
