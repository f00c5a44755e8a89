package pid1_test

import (
	"bufio"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit"
)

// sandbox is a real PID 1: package nsinit re-executes the test binary as one.
type sandbox struct {
	*nsinit.Init
	t *testing.T
}

// start builds a sandbox with the host's programs and a writable /work. It has no
// seccomp filter, so only PID 1 can be what refuses.
func start(t *testing.T) sandbox {
	t.Helper()
	pid1, err := nsinit.Start(func() (*os.File, error) { return nil, errors.ErrUnsupported })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pid1.Close)
	spec := &nsinit.Spec{Hostname: "test", Mounts: []nsinit.Mount{
		{Kind: nsinit.Proc, Target: "/proc"},
		{Kind: nsinit.Device, Source: "/dev/null", Target: "/dev/null"},
		{Kind: nsinit.Scratch, Target: "/work", Mode: 0o755},
	}}
	for _, folder := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		spec.Mounts = append(spec.Mounts, nsinit.Mount{Kind: nsinit.Bind, Source: folder, Target: folder, System: true, Mode: unix.S_IFDIR, Optional: true})
	}
	if err := pid1.Setup(spec); err != nil {
		t.Fatal(err)
	}
	if err := pid1.Ready(); err != nil {
		t.Fatal(err)
	}
	return sandbox{pid1, t}
}

func shell(script string) *nsinit.Command {
	return &nsinit.Command{Program: "sh", Argv: []string{"sh", "-c", script}, Env: []string{"PATH=/usr/bin:/bin"}, Dir: "/work"}
}

// running is a command with its stdout and stderr on a pipe.
type running struct {
	*nsinit.Process
	t      *testing.T
	output *bufio.Reader
}

// patience only keeps a broken test from hanging. Sleeps in the scripts are longer.
const patience = 30 * time.Second

func (s sandbox) launch(c *nsinit.Command) running {
	s.t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		s.t.Fatal(err)
	}
	defer writer.Close()
	s.t.Cleanup(func() { reader.Close() })
	if err := reader.SetReadDeadline(time.Now().Add(patience)); err != nil {
		s.t.Fatal(err)
	}
	c.Files = []*os.File{nil, writer, writer}
	return running{s.Run(c), s.t, bufio.NewReader(reader)}
}

// awaitLine waits for the next line of output.
func (r running) awaitLine() {
	r.t.Helper()
	line, err := r.output.ReadString('\n')
	if err != nil {
		r.t.Fatalf("after %q: %v", line, err)
	}
}

// finish returns the rest of the output. That ends only when every process that holds
// the pipe is gone, so a descendant that survives fails the test.
func (r running) finish() (string, nsinit.Exit) {
	r.t.Helper()
	output, err := io.ReadAll(r.output)
	if err != nil {
		r.t.Fatalf("a process still runs after printing %q: %v", output, err)
	}
	exit, err := r.Wait()
	if err != nil {
		r.t.Fatal(err)
	}
	return strings.TrimSpace(string(output)), exit
}

// sh runs a script that must succeed, and returns its output.
func (s sandbox) sh(script string) string {
	s.t.Helper()
	output, exit := s.launch(shell(script)).finish()
	if exit.Status != 0 {
		s.t.Fatalf("%s: status %#x: %s", script, exit.Status, output)
	}
	return output
}

func TestProgramsAreFoundAsExecvpFindsThem(t *testing.T) {
	s := start(t)
	s.sh(`for d in a b plain .; do mkdir -p $d; printf '#!/bin/sh\necho %s\n' $d >$d/tool; chmod +x $d/tool; done
		chmod -x plain/tool; mkdir -p folder/tool; echo 'echo no shebang' >a/bare; chmod +x a/bare`)
	for _, c := range []struct {
		program, path, want string
		errno               unix.Errno
	}{
		{program: "tool", path: "/work/b:/work/a", want: "b"},
		{program: "tool", path: "/missing:/work/folder:/work/plain:/work/a/", want: "a"},
		{program: "tool", path: "b", want: "b"},
		{program: "tool", path: ":/work/a", want: "."},
		{program: "a/tool", path: "/work/b", want: "a"},
		{program: "bare", path: "/work/a", want: "no shebang"},
		{program: "tool", path: "/work/plain:/missing", errno: unix.EACCES},
		{program: "tool", path: "/work/folder", errno: unix.ENOENT},
		{program: "sh", path: "/work/a", errno: unix.ENOENT},
		{program: "plain/tool", path: "/work/a", errno: unix.EACCES},
	} {
		r := s.launch(&nsinit.Command{Program: c.program, Argv: []string{c.program}, Env: []string{"PATH=" + c.path}, Dir: "/work"})
		_, err := r.Wait()
		var failure *nsinit.Failure
		if c.errno != 0 {
			if !errors.As(err, &failure) || !failure.Exec || failure.Errno != c.errno {
				t.Errorf("%s on %s gives %#v, want a failure to execute with %v", c.program, c.path, err, c.errno)
			}
		} else if got, _ := r.finish(); got != c.want {
			t.Errorf("%s on %s prints %q, want %q", c.program, c.path, got, c.want)
		}
	}
}

func TestAMissingFolderIsNotBlamedOnTheProgram(t *testing.T) {
	c := shell("true")
	c.Dir = "/missing"
	_, err := start(t).launch(c).Wait()
	var failure *nsinit.Failure
	if !errors.As(err, &failure) || failure.Exec || failure.Errno != unix.ENOENT {
		t.Errorf("got %#v", err)
	}
}

func TestACommandHasItsLimitsAndNoPrivilege(t *testing.T) {
	c := shell(`ulimit -Sn; ulimit -Hn; grep -E '^(CapPrm|CapAmb|NoNewPrivs)' /proc/self/status; ls /proc/$$/fd; exit 3`)
	c.Rlimits = []nsinit.Rlimit{{Resource: unix.RLIMIT_NOFILE, Soft: 33, Hard: 44}}
	output, exit := start(t).launch(c).finish()
	const want = "33 44 CapPrm: 0000000000000000 CapAmb: 0000000000000000 NoNewPrivs: 1 0 1 2"
	if got := strings.Join(strings.Fields(output), " "); got != want || exit.Status.ExitStatus() != 3 || !exit.Alone {
		t.Errorf("got %q and %+v, want %q", got, exit, want)
	}
}

func TestCommandsCannotSignalPID1ToDeath(t *testing.T) {
	s := start(t)
	s.sh(`for signal in HUP INT QUIT ABRT SEGV TERM KILL; do kill -$signal 1 || exit; done`)
	if got := s.sh("echo alive"); got != "alive" {
		t.Errorf("got %q", got)
	}
}

func TestATimeoutAsksFirstAndThenKills(t *testing.T) {
	for name, c := range map[string]struct {
		script    string
		ignored   uint64
		killAfter time.Duration
		want      unix.Signal
	}{
		"obedient": {"exec sleep 60", 0, time.Hour, unix.SIGTERM},
		"stopped":  {"kill -STOP $$", 0, time.Hour, unix.SIGTERM},
		"stubborn": {"setsid sleep 60 & exec sleep 60", 1 << (unix.SIGTERM - 1), 50 * time.Millisecond, unix.SIGKILL},
	} {
		t.Run(name, func(t *testing.T) {
			command := shell(c.script)
			command.Timeout, command.KillAfter, command.IgnoredSignals = 100*time.Millisecond, c.killAfter, c.ignored
			if _, exit := start(t).launch(command).finish(); !exit.TimedOut || exit.Status.Signal() != c.want {
				t.Errorf("got %+v, want a timeout and %v", exit, c.want)
			}
		})
	}
}

func TestChildrenMayCleanUpAfterTheirShellWasSignalled(t *testing.T) {
	s := start(t)
	c := shell(`(trap 'sleep 0.1; echo cleaned >done; exit' TERM; echo ready; for i in $(seq 600); do sleep 0.1; done) & wait`)
	c.KillAfter = patience
	r := s.launch(c)
	r.awaitLine()
	r.Signal(unix.SIGTERM)
	if exit, err := r.Wait(); err != nil || exit.TimedOut || exit.Status.Signal() != unix.SIGTERM {
		t.Errorf("got %+v, %v", exit, err)
	}
	if got := s.sh("cat done"); got != "cleaned" {
		t.Errorf("got %q", got)
	}
}

func TestKillEndsAllDescendantsAndNoOtherCommand(t *testing.T) {
	s := start(t)
	// The first sleep is an orphan in a session of its own.
	const script = `(setsid sh -c 'echo ready; exec sleep 60' &); exec sleep 60`
	victim, bystander := s.launch(shell(script)), s.launch(shell("exec sleep 60"))
	victim.awaitLine()
	s.sh("true") // Commands that have ended leave namespaces whose numbers are used again.
	victim.Kill()
	if _, exit := victim.finish(); exit.Status.Signal() != unix.SIGKILL || exit.TimedOut {
		t.Errorf("the victim ended with %+v", exit)
	}
	bystander.Signal(unix.SIGUSR1)
	if _, exit := bystander.finish(); exit.Status.Signal() != unix.SIGUSR1 {
		t.Errorf("the bystander ended with %+v", exit)
	}
}

func TestABackgroundProcessOutlivesItsCommandButNotTheSandbox(t *testing.T) {
	s := start(t)
	if s.HasChildren() {
		t.Error("a new sandbox has children")
	}
	r := s.launch(shell("sleep 60 &"))
	if exit, err := r.Wait(); err != nil || exit.Alone || !s.HasChildren() {
		t.Errorf("the background process is not noticed: %+v, %v", exit, err)
	}
	s.Close()
	r.finish()
}

func TestOpenRefusesWhatNoCommandCouldOpen(t *testing.T) {
	s := start(t)
	s.sh(`echo text >file; echo text >locked; chmod 0 locked; ln -s file link; ln -s /proc/self/environ sneaky; mkfifo fifo`)
	for path, want := range map[string]error{
		"/work/file":             nil,
		"/work/link":             nil,
		"/work/fifo":             nil, // It has no writer, so a plain open would block.
		"/work/locked":           unix.EACCES,
		"/proc/self/maps":        unix.EACCES,
		"/proc/version":          unix.EACCES,
		"/work/sneaky":           unix.EACCES,
		"/proc/1/root/work/file": unix.ELOOP,
		"/proc/self/exe":         unix.ELOOP,
		"/etc/passwd":            unix.ENOENT,
	} {
		f, err := s.Open(path, os.O_RDONLY, 0)
		if !errors.Is(err, want) {
			t.Errorf("opening %s gives %v, want %v", path, err, want)
		}
		f.Close()
	}
}
