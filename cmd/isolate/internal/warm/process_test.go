package warm

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

func startSandbox(t *testing.T) *Sandbox {
	t.Helper()
	launcher.Init()
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_STATE_HOME", "")
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv("PATH", "/usr/bin:/bin")
	t.Chdir(t.TempDir())
	s, err := Start(t.Context(), policy.Default(), nil, func(string) {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Launcher.Close() })
	return s
}

// runToEnd returns once the table knows that the process has ended.
func runToEnd(t *testing.T, table *Processes, s *Sandbox, argv ...string) *Process {
	t.Helper()
	p, err := table.Start(t.Context(), s, launcher.Command{Args: argv})
	if err != nil {
		t.Fatal(err)
	}
	<-p.Done()
	table.mu.Lock()
	defer table.mu.Unlock()
	table.noteEnd(p)
	return p
}

func TestOnlyTheLastEndedProcessesAreKept(t *testing.T) {
	table, s := NewProcesses(2), startSandbox(t)
	running, err := table.Start(t.Context(), s, launcher.Command{Args: []string{"cat"}})
	if err != nil {
		t.Fatal(err)
	}
	oldest := runToEnd(t, table, s, "true")
	for range endedInOneSandbox {
		if _, err := table.Find(s, oldest.ID); err != nil {
			t.Fatal(err)
		}
		runToEnd(t, table, s, "true")
	}
	if _, err := table.Find(s, oldest.ID); !errors.Is(err, ErrNoProcess) {
		t.Errorf("the oldest gives %v", err)
	}
	if list := table.List(s); len(list) != endedInOneSandbox+1 || list[0] != running {
		t.Errorf("%d are listed, and first %v", len(list), list[0].Command())
	}
	table.ForgetSandbox(s)
	if runToEnd(t, table, s, "true"); len(table.bySandbox) != 0 {
		t.Error("something is kept of a sandbox that was forgotten")
	}
}

func TestTheSandboxThatHoldsMostOutputGivesWay(t *testing.T) {
	table, quiet, loud := NewProcesses(1), startSandbox(t), startSandbox(t)
	runToEnd(t, table, quiet, "true")
	const runs = endedMemory >> 21
	for range runs {
		runToEnd(t, table, loud, "sh", "-c", "head -c 1M /dev/zero; head -c 1M /dev/zero >&2")
	}
	if q, l := len(table.List(quiet)), len(table.List(loud)); q != 1 || l != runs-1 {
		t.Errorf("%d quiet and %d loud processes are kept", q, l)
	}
}

func TestTextInSmallChunksIsWhole(t *testing.T) {
	const text = "aé日🙂z🙂\xf0\x9f"
	p := runToEnd(t, NewProcesses(1), startSandbox(t), "printf", text)
	for limit := utf8.UTFMax; limit <= len(text); limit++ {
		var chunk Chunk
		var pieces []string
		for !chunk.Ended {
			var err error
			if chunk, err = ReadText(t.Context(), p.Stdout(), chunk.Next, limit); err != nil || !chunk.Ended && !utf8.ValidString(chunk.Data) {
				t.Fatalf("a limit of %d gives %q and %v", limit, chunk.Data, err)
			}
			pieces = append(pieces, chunk.Data)
		}
		if strings.Join(pieces, "") != text {
			t.Errorf("a limit of %d gives %q", limit, pieces)
		}
	}
}

func FuzzParseSignal(f *testing.F) {
	for _, seed := range []string{"TERM", "sigkill", "15", "0", "-9", "65", "SIG", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		sig, err := ParseSignal(text)
		if err != nil {
			if !errors.As(err, new(Invalid)) {
				t.Errorf("%q gives a %T", text, err)
			}
			return
		}
		if again, err := ParseSignal(strconv.Itoa(int(sig))); err != nil || again != sig {
			t.Errorf("%q gives %d, whose number gives %d and %v", text, sig, again, err)
		}
	})
}
