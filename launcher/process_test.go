package launcher_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// onBothBackends runs test with the settings that choose each back end.
func onBothBackends(t *testing.T, test func(t *testing.T, settings ...string)) {
	for _, name := range []string{"namespaces", "landlock"} {
		t.Run(name, func(t *testing.T) { test(t, "sandbox.backend", name) })
	}
}

func startProcess(t *testing.T, s *launcher.Sandbox, c launcher.Command) *launcher.Process {
	t.Helper()
	p, err := s.Start(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// awaitText reads a log from its start until it holds text, and returns what it has read.
func awaitText(t *testing.T, log *launcher.OutputLog, text string) (all string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for buf := make([]byte, 4096); !strings.Contains(all, text); {
		n, _, err := log.Read(ctx, buf, int64(len(all)))
		if all += string(buf[:n]); err != nil && !strings.Contains(all, text) {
			t.Fatalf("%q did not come (%v), only %q", text, err, all)
		}
	}
	return all
}

func typeIn(t *testing.T, p *launcher.Process, text string) {
	t.Helper()
	if _, err := p.WriteStdin(t.Context(), []byte(text)); err != nil {
		t.Fatal(err)
	}
}

func wantEnd(t *testing.T, p *launcher.Process, status report.Status, code int, cancelled bool) {
	t.Helper()
	if r, err := p.Wait(); err != nil || r.Status != status || r.ExitCode != code || r.Cancelled != cancelled {
		t.Errorf("it ended with %v and %+v; want %s, %d, cancelled %v", err, r, status, code, cancelled)
	}
}

func TestAProcessOutlastsItsContextAndTakesInput(t *testing.T) {
	onBothBackends(t, func(t *testing.T, settings ...string) {
		s := start(t, settings...)
		ctx, cancel := context.WithCancel(t.Context())
		p, err := s.Start(ctx, launcher.Command{Script: `printf '>>> '; read -r line; echo "got $line" >&2; cat; exit 3`})
		if cancel(); err != nil {
			t.Fatal(err)
		}
		awaitText(t, p.Stdout(), ">>> ")
		if !slices.Equal(s.Processes(), []*launcher.Process{p}) || s.Idle() {
			t.Errorf("while it runs, the sandbox lists %v, and idle is %v", s.Processes(), s.Idle())
		}
		typeIn(t, p, "one\nrest")
		awaitText(t, p.Stderr(), "got one\n")
		if err := p.CloseStdin(t.Context()); err != nil {
			t.Fatal(err)
		}
		wantEnd(t, p, report.Exited, 3, false)
		awaitText(t, p.Stdout(), ">>> rest")
		if _, err := p.WriteStdin(t.Context(), []byte("late")); !errors.Is(err, launcher.ErrStdinClosed) || len(s.Processes()) > 0 {
			t.Errorf("after its end, a write gives %v, and the sandbox lists %v", err, s.Processes())
		}
		if err := p.Resize(launcher.WindowSize{}); !errors.Is(err, launcher.ErrNoTerminal) {
			t.Errorf("Resize gives %v", err)
		}
	})
}

func TestEachProcessCanHaveATerminal(t *testing.T) {
	onBothBackends(t, func(t *testing.T, settings ...string) {
		s := start(t, settings...)
		const script = `echo "$TERM $(stty size </dev/tty)"; read -r; stty size; wc -c; echo asleep; exec sleep 600`
		first := startProcess(t, s, launcher.Command{Script: script, Terminal: &launcher.WindowSize{}})
		second := startProcess(t, s, launcher.Command{Script: script, Terminal: &launcher.WindowSize{Rows: 10, Columns: 20}})
		awaitText(t, first.Stdout(), "xterm-256color 24 80\r\n")
		awaitText(t, second.Stdout(), "xterm-256color 10 20\r\n")
		for _, p := range []*launcher.Process{first, second} {
			if err := p.Resize(launcher.WindowSize{Rows: 50, Columns: 132}); err != nil {
				t.Fatal(err)
			}
			typeIn(t, p, "\r")
			awaitText(t, p.Stdout(), "50 132\r\n")
			typeIn(t, p, "abc")
			if err := p.CloseStdin(t.Context()); err != nil {
				t.Fatal(err)
			}
			awaitText(t, p.Stdout(), "3\r\nasleep\r\n")
			typeIn(t, p, "\x03")
			wantEnd(t, p, report.Signaled, 130, false)
		}
	})
}

func TestAWriteToAProcessThatDoesNotReadCanBeEnded(t *testing.T) {
	s := start(t)
	for _, terminal := range []*launcher.WindowSize{nil, {}} {
		p := startProcess(t, s, launcher.Command{Script: "stty raw -echo; echo ready; exec sleep 600", Terminal: terminal})
		awaitText(t, p.Stdout(), "ready")
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		if _, err := p.WriteStdin(ctx, make([]byte, 4<<20)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the end of the context gives %v", err)
		}
		go p.Signal(syscall.SIGTERM)
		if _, err := p.WriteStdin(t.Context(), make([]byte, 4<<20)); !errors.Is(err, launcher.ErrStdinClosed) {
			t.Errorf("the end of the process gives %v", err)
		}
		wantEnd(t, p, report.Signaled, 143, false)
	}
}

func TestAProcessIsJudgedAndLimited(t *testing.T) {
	s := start(t, "limits.output", "1k")
	wantEnd(t, startProcess(t, s, launcher.Command{Script: "rm -rf build"}), report.Denied, 126, false)
	wantEnd(t, startProcess(t, s, launcher.Command{Args: []string{"no-such-program"}}), report.Error, 127, false)
	wantEnd(t, startProcess(t, s, launcher.Command{Script: "sleep 600", Timeout: time.Millisecond}), report.Timeout, 124, false)
	wantEnd(t, startProcess(t, s, launcher.Command{Script: "seq 1000; sleep 600", Terminal: &launcher.WindowSize{}}), report.OutputLimit, 124, false)
	for _, c := range []launcher.Command{{}, {Script: ":", Foreground: true}, {Script: ":", Stdin: strings.NewReader(""), Terminal: &launcher.WindowSize{}}} {
		if _, err := s.Start(t.Context(), c); err == nil {
			t.Errorf("%+v was started", c)
		}
	}
}

func TestClosingASandboxEndsItsProcesses(t *testing.T) {
	s := start(t)
	p := startProcess(t, s, launcher.Command{Script: "echo ready; sleep 600"})
	awaitText(t, p.Stdout(), "ready")
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	// The audit log sums up usage from these reports.
	if r, err := p.Wait(); !errors.Is(err, launcher.ErrClosed) || r.DurationMS == 0 {
		t.Errorf("Wait gives %v, and %+v", err, r)
	}
	if _, _, err := p.Stdout().Read(t.Context(), nil, p.Stdout().Size()); !errors.Is(err, io.EOF) {
		t.Errorf("the output ends with %v", err)
	}
	if _, err := s.Start(t.Context(), launcher.Command{Script: ":"}); !errors.Is(err, launcher.ErrClosed) {
		t.Errorf("Start gives %v", err)
	}
}

func TestSecretsAreMaskedInAProcessOutput(t *testing.T) {
	t.Setenv("KEY", "made-up\nsecret")
	s := start(t, "env.secrets", "KEY")
	for _, terminal := range []*launcher.WindowSize{nil, {}} {
		// The secret's two halves are written apart, and the prompt arrives between them.
		p := startProcess(t, s, launcher.Command{Script: `printf '>>> %s' "${KEY:0:4}"; cat; printf '%s.' "${KEY:4}" # made-up` + "\nsecret=", Terminal: terminal})
		awaitText(t, p.Stdout(), ">>> ")
		if err := p.CloseStdin(t.Context()); err != nil {
			t.Fatal(err)
		}
		if got := awaitText(t, p.Stdout(), "."); got != ">>> <redacted>." || !strings.HasSuffix(p.Command()[2], "# <redacted>=") {
			t.Errorf("the output is %q, and the command %q", got, p.Command())
		}
	}
}

// cleansUp has a trap in a child, which is still at work when the first process has died.
const cleansUp = `bash -c 'trap "sleep 0.1; echo cleaned; exit" TERM; echo ready; for i in {1..6000}; do sleep 0.1; done' & wait`

// cancelOnOutput collects a command's output, and cancels it at the first.
type cancelOnOutput struct {
	text   strings.Builder
	cancel func()
}

func (w *cancelOnOutput) Write(p []byte) (int, error) {
	w.cancel()
	return w.text.Write(p)
}

func TestGraceLetsTrapsRun(t *testing.T) {
	onBothBackends(t, func(t *testing.T, settings ...string) {
		p, err := policy.Default().With(policy.Setting{Key: settings[0], Value: settings[1]})
		if err != nil {
			t.Fatal(err)
		}
		alone := func(ctx context.Context, c launcher.Command) (*report.Report, error) {
			return launcher.Run(ctx, p, c, launcher.WithDir(t.TempDir()))
		}
		for _, run := range []func(context.Context, launcher.Command) (*report.Report, error){alone, start(t, settings...).Run} {
			for grace, want := range map[time.Duration]string{0: "ready\n", time.Hour: "ready\ncleaned\n"} {
				ctx, cancel := context.WithCancel(t.Context())
				out := &cancelOnOutput{cancel: cancel}
				r, err := run(ctx, launcher.Command{Script: cleansUp, Stdout: out, Grace: grace})
				if !errors.Is(err, context.Canceled) || !r.Cancelled || r.Status != report.Signaled || out.text.String() != want {
					t.Errorf("a grace of %v gives %q, %v and %+v", grace, &out.text, err, r)
				}
			}
		}
	})
}

func TestCancelEndsWhatAnEndedProcessLeftRunning(t *testing.T) {
	onBothBackends(t, func(t *testing.T, settings ...string) {
		s := start(t, settings...)
		// await runs a test in the sandbox until it holds.
		await := func(condition string) {
			t.Helper()
			wantEnd(t, startProcess(t, s, launcher.Command{Script: "until " + condition + "; do sleep 0.01; done", Timeout: time.Minute}), report.Exited, 0, false)
		}
		// leave ends at once, and leaves a child that notes a SIGTERM and goes on.
		leave := func(name string) *launcher.Process {
			t.Helper()
			const child = `trap "touch $0.asked" TERM; echo $$ > $0; for i in {1..6000}; do sleep 0.1; done`
			p := startProcess(t, s, launcher.Command{Script: "setsid bash -c '" + child + "' " + name + " &>/dev/null &"})
			wantEnd(t, p, report.Exited, 0, false)
			await("test -s " + name)
			return p
		}
		first, second := leave("first"), leave("second")
		first.Cancel(time.Hour)
		await("test -e first.asked")
		first.Cancel(time.Millisecond)
		await("! kill -0 $(cat first)")
		await("kill -0 $(cat second) && test ! -e second.asked")
		second.Cancel(0)
		await("! kill -0 $(cat second)")
		wantEnd(t, first, report.Exited, 0, false)
	})
}

func TestCancelKillsWhatOutlastsTheGrace(t *testing.T) {
	s := start(t)
	p := startProcess(t, s, launcher.Command{Script: `trap 'echo asked' TERM; echo ready; for i in {1..6000}; do sleep 0.1; done`})
	awaitText(t, p.Stdout(), "ready")
	p.Cancel(time.Hour)
	awaitText(t, p.Stdout(), "asked")
	p.Cancel(10 * time.Millisecond)
	p.Cancel(time.Hour)
	wantEnd(t, p, report.Signaled, 137, true)

	p = startProcess(t, s, launcher.Command{Script: `trap 'exit 0' TERM; echo ready; for i in {1..6000}; do sleep 0.1; done`})
	awaitText(t, p.Stdout(), "ready")
	p.Cancel(time.Hour)
	wantEnd(t, p, report.Exited, 0, true)
}
