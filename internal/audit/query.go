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

// ErrPageFull is what a visitor returns to end the reading without an error.
var ErrPageFull = errors.New("page is full")

// Each calls visit on the matching entries, oldest first, holding one at a time,
// until visit fails. It does not check the chain. It reads on past lines that
// are not entries, and then returns a [*ChainError] for the first.
func (l Log) Each(f Filter, visit func(Entry) error) error {
	return new(Bookmarks).Each(l, f, visit)
}

// Each is [Log.Each], but starts at the furthest bookmark before which f selects
// nothing, and leaves a bookmark at the last line that it reads.
func (b *Bookmarks) Each(l Log, f Filter, visit func(Entry) error) error {
	s, err := l.snapshot()
	if err != nil {
		return err
	}
	defer s.close()
	start := b.furthest(s, f)
	seen, mark := start.progress, bookmark{}
	err = s.each(start.position, func(ln line) error {
		mark = bookmark{position: ln.position, progress: seen, filter: f, end: ln.offset + ln.size, seal: ln.seal()}
		var e Entry
		readable := json.Unmarshal(ln.text, &e) == nil && e.Seq > 0
		matches := readable && f.matches(&e)
		if matches && seen.matched >= f.Offset {
			readable = ln.loadDetails(&e)
		}
		if !readable {
			if seen.damage == nil {
				seen.damage = &ChainError{Seq: seen.last + 1, File: ln.source.Name(), Line: ln.number(), Reason: "it is unreadable, and was skipped"}
			}
			return nil
		}
		seen.last, seen.highest = e.Seq, max(seen.highest, e.Seq)
		if !matches {
			return nil
		}
		if seen.matched++; seen.matched <= f.Offset {
			return nil
		}
		if err := visit(e); err != nil || seen.matched-f.Offset != f.Limit {
			return err
		}
		return ErrPageFull
	})
	if err == nil || errors.Is(err, ErrPageFull) {
		b.add(mark)
		return seen.damage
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
