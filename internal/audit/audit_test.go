package audit

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/isolate/isolate/report"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func run() []Details {
	r := report.New("", "", []string{"sh", "-c", "make && echo \x1b[2J\u009b"})
	r.Status, r.ExitCode, r.DurationMS, r.CPUMS = report.Exited, 2, 12.5, new(9.0)
	return []Details{Created{Policy: []byte(`{"trust": 0.7}`)}, Outcome(r)[0], Closed{}}
}

func filled(t testing.TB, runs int, rotate int64) Log {
	l := Log{Path: filepath.Join(t.TempDir(), "state", "audit.jsonl"), RotateSize: rotate}
	for i := range runs {
		must(t, l.Append(fmt.Sprint("box", i), fmt.Sprint("agent", i%2), run()...))
	}
	return l
}

func wantSound(t *testing.T, l Log, count uint64) {
	t.Helper()
	if got, err := l.Verify(); err != nil || got.Count != count {
		t.Fatalf("Verify = %d entries, %v; want %d", got.Count, err, count)
	}
}

func wantBroken(t *testing.T, l Log, seq uint64) {
	t.Helper()
	_, err := l.Verify()
	if broken, ok := errors.AsType[*ChainError](err); !ok || seq != 0 && broken.Seq != seq {
		t.Fatalf("Verify = %v; want a break at entry %d", err, seq)
	}
}

func TestTamperingIsNamedAndOutlivesAppends(t *testing.T) {
	forge := func(l [][]byte, keep int) [][]byte {
		var out bytes.Buffer
		last := l[keep-1]
		h := head{Count: uint64(keep), Hash: digest(last[:len(last)-sealSize])}
		_, err := chain(&out, h, Entry{}, []Details{Closed{}})
		must(t, err)
		return append(l[:keep], out.Bytes())
	}
	for _, c := range []struct {
		name   string
		seq    uint64
		tamper func([][]byte) [][]byte
	}{
		{"edit", 2, func(l [][]byte) [][]byte { l[1] = bytes.Replace(l[1], []byte("make"), []byte("true"), 1); return l }},
		{"removal", 3, func(l [][]byte) [][]byte { return slices.Delete(l, 2, 3) }},
		{"cut front", 1, func(l [][]byte) [][]byte { return l[1:] }},
		{"swap", 4, func(l [][]byte) [][]byte { l[3], l[4] = l[4], l[3]; return l }},
		{"cut tail", 5, func(l [][]byte) [][]byte { return l[:4] }},
		{"cut within a line", 6, func(l [][]byte) [][]byte { l[5] = l[5][:40]; return l }},
		{"emptied", 1, func([][]byte) [][]byte { return nil }},
		{"false torn write", 7, func(l [][]byte) [][]byte { return append(l, []byte(`{"version":1,"seq":7,`)) }},
		{"forged addition", 7, func(l [][]byte) [][]byte { return forge(l, 6) }},
		{"forged last entry", 6, func(l [][]byte) [][]byte { return forge(l, 5) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := filled(t, 2, 0)
			wantSound(t, l, 6)
			must(t, os.WriteFile(l.Path, bytes.Join(c.tamper(slices.Collect(bytes.Lines(read(t, l.Path)))), nil), 0o600))
			wantBroken(t, l, c.seq)
			must(t, l.Append("later", "", run()...))
			wantBroken(t, l, 0)
			if later, _ := l.List(Filter{SandboxID: "later"}); len(later) != 3 {
				t.Errorf("%d of the 3 later entries are readable", len(later))
			}
		})
	}
}

func TestEveryByteIsCovered(t *testing.T) {
	l := filled(t, 1, 0)
	data := read(t, l.Path)
	for i := range data {
		data[i] ^= 1
		must(t, os.WriteFile(l.Path, data, 0o600))
		data[i] ^= 1
		wantBroken(t, l, uint64(bytes.Count(data[:i], []byte("\n"))+1))
	}
}

func TestLostHeadIsNotRebuilt(t *testing.T) {
	for _, content := range []string{"", "rubbish"} {
		l := filled(t, 1, 0)
		must(t, os.WriteFile(l.headPath(), []byte(content), 0o600))
		wantBroken(t, l, 1)
		must(t, l.Append("", "", run()...))
		wantBroken(t, l, 0)
	}
}

func TestDeathAtAnyPointOfAWrite(t *testing.T) {
	l := filled(t, 1, 0)
	before, err := l.Verify()
	must(t, err)
	start := len(read(t, l.Path))
	must(t, l.Append("", "", Closed{}, Closed{}))
	after, err := l.Verify()
	must(t, err)
	whole := read(t, l.Path)
	die := func(content []byte) {
		must(t, os.WriteFile(l.Path, content, 0o600))
		f, err := os.Create(l.headPath())
		must(t, err)
		must(t, head{Version, before.Count, before.Hash, &pending{int64(start), int64(len(whole)), after.Count, after.Hash}}.write(f))
		must(t, f.Close())
	}
	for end := start; end <= len(whole); end++ {
		die(whole[:end])
		count := before.Count
		if end == len(whole) {
			count = after.Count
		}
		wantSound(t, l, count)
		must(t, l.Append("", "", Closed{}))
		wantSound(t, l, count+1)
	}
	// A crash is no cover for cutting off what came before it.
	die(whole[:bytes.IndexByte(whole, '\n')+1])
	must(t, l.Append("", "", Closed{}))
	wantBroken(t, l, 2)
}

func TestRotation(t *testing.T) {
	l := filled(t, 5, 100)
	wantSound(t, l, 15)
	must(t, os.Rename(l.Path, l.rotatedPath(5))) // as if killed just after rotating
	wantSound(t, l, 15)
	must(t, l.Append("", "", Closed{}))
	wantSound(t, l, 16)
	must(t, os.Remove(l.rotatedPath(2)))
	wantBroken(t, l, 4)
}

func TestList(t *testing.T) {
	l := filled(t, 3, 1000)
	all, err := l.List(Filter{})
	must(t, err)
	if line := all[1].String(); strings.ContainsAny(line, "\x1b\u009b") || !strings.Contains(line, "make &&") {
		t.Errorf("String = %q", line)
	}
	for want, f := range map[string]Filter{
		"[2 5 8]": {Event: CommandExecuted},
		"[4 5 6]": {Label: "agent1"},
		"[3 7]":   {Label: "agent0", Offset: 2, Limit: 2},
		"[8]":     {After: 7, Limit: 1},
		"[4]":     {Event: SandboxCreated, Since: all[3].Timestamp, Until: all[6].Timestamp},
		"[]":      {Since: time.Now().Add(time.Hour)},
	} {
		entries, err := l.List(f)
		must(t, err)
		var seqs []uint64
		for _, e := range entries {
			seqs = append(seqs, e.Seq)
		}
		if fmt.Sprint(seqs) != want {
			t.Errorf("List(%+v) = %v, want %s", f, seqs, want)
		}
	}
}

// The sample was written by format version 1, and must never be regenerated.
func TestStoredVersion1(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	l := Log{Path: filepath.Join(dir, "audit.jsonl")}
	wantSound(t, l, 10)
	got, err := l.Usage(Filter{})
	must(t, err)
	want := []Usage{
		{Label: "agent0", Sandboxes: 2, Commands: 2, Failed: 2, Violations: 1, DurationMS: 25, CPUMS: 18},
		{Label: "agent1", Sandboxes: 1, Commands: 1, Failed: 1, DurationMS: 12.5, CPUMS: 9},
	}
	if !slices.Equal(got, want) {
		t.Errorf("Usage = %+v, want %+v", got, want)
	}
	must(t, l.Append("", "", Closed{}))
	wantSound(t, l, 11)
}

func TestLaterVersionIsLeftAlone(t *testing.T) {
	l := filled(t, 1, 0)
	must(t, os.WriteFile(l.headPath(), []byte(`{"version":2}`), 0o600))
	if err := l.Append("", "", Closed{}); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("Append = %v", err)
	}
}

func TestPlacement(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(dir+"/work", 0o700))
	must(t, os.Symlink("work", dir+"/in"))
	must(t, os.Symlink(dir, dir+"/work/out"))
	for path, refused := range map[string]bool{"work/new/a": true, "in/a": true, "work/out/a": true, "work2/a": false, "a": false} {
		if err := (Log{Path: dir + "/" + path}).CheckOutside([]string{dir + "/work"}); (err != nil) != refused {
			t.Errorf("%s: %v", path, err)
		}
	}
	must(t, os.Symlink("victim", dir+"/link"))
	if (Log{Path: dir + "/link"}).Append("", "", Closed{}) == nil {
		t.Error("appended through a symlink")
	}
}

// BenchmarkAppend times a run's three entries on a new log and on a long one.
func BenchmarkAppend(b *testing.B) {
	for _, entries := range []int{0, 1_000_000} {
		b.Run(fmt.Sprint("entries=", entries), func(b *testing.B) {
			l, batch := filled(b, 0, 0), slices.Repeat([]Details{Closed{}}, 1000)
			for range entries / len(batch) {
				must(b, l.Append("", "", batch...))
			}
			details := run()
			for b.Loop() {
				must(b, l.Append("box", "agent", details...))
			}
		})
	}
}
