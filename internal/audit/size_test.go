package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestALongEntryLosesItsMiddle(t *testing.T) {
	for name, middle := range map[string][]string{
		"one word":   {strings.Repeat("é\x01", 1<<20)},
		"many words": slices.Repeat([]string{"file.c"}, 200_000),
		"long words": slices.Repeat([]string{strings.Repeat("x", 100_000)}, 30),
	} {
		l := filled(t, 0, 0)
		must(t, l.Append("box", "", Executed{Command: slices.Concat([]string{"first"}, middle, []string{"last"}), ExitCode: 3, FuelConsumed: new(uint64(1<<63 + 1))}))
		wantSound(t, l, 1)
		entries, err := l.List(Filter{})
		must(t, err)
		var got struct {
			Executed
			Cut cut
		}
		must(t, json.Unmarshal(entries[0].Details, &got))
		if size := len(read(t, l.Path)); size > MaxLine || size < MaxLine/8 || got.Cut.Bytes <= MaxLine {
			t.Errorf("%s: the line has %d bytes, and says %+v", name, size, got.Cut)
		}
		if got.Command[0] != "first" || got.Command[len(got.Command)-1] != "last" || got.ExitCode != 3 || *got.FuelConsumed != 1<<63+1 {
			t.Errorf("%s: the ends of the command, or other fields, are lost", name)
		}
	}
}

// withLongLine returns a log whose first entry is written as before lines had a limit.
func withLongLine(t *testing.T, details string) Log {
	l := filled(t, 1, 0)
	var text bytes.Buffer
	hash, err := seal(&text, &Entry{Version: 1, Seq: 1, AgentID: `,"details":`, Event: CommandExecuted, Details: []byte(details), PrevHash: genesis})
	must(t, err)
	must(t, os.WriteFile(l.Path, text.Bytes(), 0o600))
	must(t, os.WriteFile(l.headPath(), fmt.Appendf(nil, `{"version":1,"count":1,"hash":%q}`, hash), 0o600))
	must(t, l.Append("later", "", Closed{}))
	return l
}

func TestOldLongLinesOpenWholeAndVerify(t *testing.T) {
	for _, size := range []int{bufferSize - 400, bufferSize - 300, bufferSize - 200, bufferSize, 3 * MaxLine} {
		details := `{"command":["` + strings.Repeat("x", size) + `"]}`
		l := withLongLine(t, details)
		wantSound(t, l, 2)
		if entries, err := l.List(Filter{}); err != nil || len(entries) != 2 || string(entries[0].Details) != details {
			t.Fatalf("%d bytes: %d entries, %v", size, len(entries), err)
		}
		must(t, os.WriteFile(l.Path, bytes.Replace(read(t, l.Path), []byte("xxx"), []byte("xyx"), 1), 0o600))
		wantBroken(t, l, 1)
	}
}

func TestAnEndlessLineIsNotHeld(t *testing.T) {
	l := filled(t, 1, 0)
	must(t, os.Truncate(l.Path, 24<<20))
	must(t, l.Append("later", "", Closed{}))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	wantBroken(t, l, 4)
	entries, err := l.List(Filter{})
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; len(entries) != 4 || !errors.As(err, new(*ChainError)) || used > 4<<20 {
		t.Errorf("%d entries and %v, for %d bytes of memory", len(entries), err, used)
	}
}

func TestBookmarksChangeNoAnswer(t *testing.T) {
	var marks Bookmarks
	compare := func(l Log) {
		t.Helper()
		for n := range 40 {
			for _, f := range []Filter{{After: uint64(n)}, {Offset: n}, {Offset: n, Label: "agent1"}, {After: uint64(n), Offset: 1, Event: SandboxClosed}} {
				f.Limit = 2
				got := []Entry{}
				err := marks.Each(l, f, func(e Entry) error { got = append(got, e); return nil })
				if want, wantErr := l.List(f); !reflect.DeepEqual(got, want) || !reflect.DeepEqual(err, wantErr) {
					t.Fatalf("%+v: got %v, %v; want %v, %v", f, got, err, want, wantErr)
				}
			}
		}
	}
	l := filled(t, 6, 3000)
	compare(l)
	// The numbering starts again, after a line that is no entry.
	must(t, errors.Join(os.Remove(l.headPath()), os.Truncate(l.Path, int64(len(read(t, l.Path))+9))))
	for range 4 {
		must(t, l.Append("later", "agent1", run()...))
	}
	compare(l)
	compare(filled(t, 9, 0))
}

func TestAPageStartsWhereTheLastOneStopped(t *testing.T) {
	l := filled(t, 10, 3000)
	var marks Bookmarks
	must(t, marks.Each(l, Filter{Limit: 21}, func(Entry) error { return nil }))
	s, err := l.snapshot()
	must(t, err)
	defer s.close()
	for _, f := range []Filter{{After: 20}, {Offset: 20}} {
		if got := marks.furthest(s, f).last; got != 20 {
			t.Errorf("%+v starts after entry %d", f, got)
		}
	}
}
