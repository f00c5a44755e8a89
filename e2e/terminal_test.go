package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// terminal is an interactive bash on the host, as a user would have.
type terminal struct {
	*testing.T
	master *os.File
	dir    string

	mu     sync.Mutex
	unread string
}

func newTerminal(t *testing.T) *terminal {
	t.Parallel()
	model := isolate(t)
	shell := exec.Command("bash", "--norc", "--noediting", "-i")
	shell.Dir, shell.Env = model.Dir, append([]string{"PS1=host> "}, model.Env...)
	master, err := pty.StartWithSize(shell, &pty.Winsize{Rows: 30, Cols: 100})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = shell.Process.Signal(unix.SIGHUP); master.Close(); _ = shell.Wait() })
	term := &terminal{T: t, master: master, dir: model.Dir}
	go func() {
		buf := make([]byte, 4096)
		for n, err := master.Read(buf); err == nil; n, err = master.Read(buf) {
			term.mu.Lock()
			term.unread += string(buf[:n])
			term.mu.Unlock()
		}
	}()
	term.expect("host> ")
	return term
}

// expect consumes and returns the output up to a match.
func (t *terminal) expect(pattern string) (seen string) {
	t.Helper()
	re := regexp.MustCompile(pattern)
	if !eventually(func() bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		seen = t.unread
		match := re.FindStringIndex(seen)
		if match != nil {
			seen, t.unread = seen[:match[1]], seen[match[1]:]
		}
		return match != nil
	}) {
		t.Fatalf("waited for %q, saw %q", pattern, seen)
	}
	return seen
}

// say types keys and waits for an answer.
func (t *terminal) say(keys, pattern string) string {
	t.Helper()
	if _, err := t.master.WriteString(keys); err != nil {
		t.Fatal(err)
	}
	return t.expect(pattern)
}

func TestTerminalCtrlC(t *testing.T) {
	term := newTerminal(t)
	term.say("before=$(stty -g)\n", "host> ")
	term.say("for i in 1 2; do isolate run -c 'stty -echo; echo round$((1+1)); exec sleep 60'; done\n", "round2")
	if out := term.say("\x03", "host> "); strings.Contains(out, "round2") {
		t.Errorf("the loop went on: %q", out)
	}
	term.say("echo code=$?; [ $before = $(stty -g) ] && echo mode=$((1+1))\n", `code=130\s+mode=2`)

	// In a pipeline the terminal stays cooked, and sends the signal itself.
	term.say("isolate run -c 'trap \"echo caught$((1+1)) >&2; exit\" INT; echo up$((1+1)); while sleep 0.1; do :; done' | cat\n", "up2")
	term.say("\x03", "caught2(?s:.*)host> ")
}

func TestTerminalCtrlZ(t *testing.T) {
	for name, suffix := range map[string]string{"alone": "", "in a pipeline": " | cat"} {
		t.Run(name, func(t *testing.T) {
			term := newTerminal(t)
			term.say(`isolate run -c 'echo up$((1+1)); while [ ! -e go ]; do sleep 0.02; done; touch went; read x; echo got-$x'`+suffix+"\n", "up2")
			term.say("\x1a", `Stopped(?s:.*)host> `)
			term.say("sleep 0.5; touch go; sleep 0.5; ls went\n", `No such file(?s:.*)host> `)
			term.say("fg\n", "isolate run")
			term.say("word\n", `got-word(?s:.*)host> `)
		})
	}
}

func TestTerminalResize(t *testing.T) {
	term := newTerminal(t)
	term.say("isolate run -c 'trap \"stty size; exit\" WINCH; stty size; while sleep 0.05; do :; done'\n", "30 100")
	if err := pty.Setsize(term.master, &pty.Winsize{Rows: 40, Cols: 120}); err != nil {
		t.Fatal(err)
	}
	term.expect("40 120(?s:.*)host> ")
}

func TestTerminalInteractiveBash(t *testing.T) {
	term := newTerminal(t)
	if out := term.say("isolate run --env 'PS1=\\h> ' -- bash --norc\n", "isolate> "); strings.Contains(out, "job control") {
		t.Errorf("bash complained: %q", out)
	}
	term.say("sh -c 'echo up$((1+1)); exec sleep 60'\n", "up2")
	term.say("\x1a", `Stopped(?s:.*)isolate> `)
	term.say("kill %1; wait; tty\n", "/dev/pts/0")
	term.say("exit 5; exit 5\n", "host> ")
	term.say("echo code=$?\n", "code=5")
}

func TestTerminalVim(t *testing.T) {
	term := newTerminal(t)
	term.say("isolate run -- vim -u NONE -n note\n", `"note" \[New`)
	term.say("\x1a", `Stopped(?s:.*)host> `)
	term.say("fg\n", `~`)
	term.say("ityped inside\x1b:wq\r", "host> ")
	if data, err := os.ReadFile(term.dir + "/note"); string(data) != "typed inside\n" {
		t.Errorf("the file holds %q, error %v", data, err)
	}
}

func TestTerminalIsNotReadFromTheBackground(t *testing.T) {
	term := newTerminal(t)
	term.say("set -b; isolate run -c 'read x; echo got-$x' &\n", "Stopped")
	term.say("echo for-the-$((1+1))\n", "for-the-2")
	term.say("fg\n", "isolate run")
	term.say("word\n", "got-word(?s:.*)host> ")
}

func TestTerminalCannotBeTypedInto(t *testing.T) {
	term := newTerminal(t)
	// Newer kernels may refuse it to everyone, with EIO. Only the filter says EPERM.
	term.say("probe call tiocsti\n", `(ok|input/output error)(?s:.*)host> `)
	term.say("\nisolate run --seccomp nested -- probe call tiocsti\n", `operation not permitted(?s:.*)host> `)
}

func TestTerminalCannotSuspendTheWatchOnCPUTime(t *testing.T) {
	term := newTerminal(t)
	term.say("isolate run -c 'kill -TSTP $$; echo on$((1+1))'\n", `Stopped(?s:.*)host> `)
	term.say("fg\n", `on2(?s:.*)host> `)
	want := "cannot enforce"
	if hasCgroup() {
		want = "on2"
	}
	if out := term.say("isolate run --cpu-time 60 -c 'kill -TSTP $$; echo on$((1+1))'\n", want+`(?s:.*)host> `); strings.Contains(out, "Stopped") {
		t.Errorf("isolate was stopped: %q", out)
	}
}
