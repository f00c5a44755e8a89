package e2e

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// endWait starts cmd, and sends it sig once it says that it is waiting. It returns the exit
// code, and what was said after that.
func endWait(t *testing.T, cmd *exec.Cmd, sig os.Signal) (code int, said string) {
	t.Helper()
	pipe, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	stderr := bufio.NewReader(pipe)
	if line, _ := stderr.ReadString('\n'); !strings.HasPrefix(line, "isolate: waiting for") {
		t.Errorf("%v began with %q", cmd.Args, line)
	}
	_ = cmd.Process.Signal(sig) // if it has ended, the caller sees the wrong result
	rest, _ := io.ReadAll(stderr)
	_ = cmd.Wait() // the code is returned
	return cmd.ProcessState.ExitCode(), string(rest)
}

// suspendMerge starts a run that merges many files, and stops it when the first arrives.
func suspendMerge(t *testing.T, merge *exec.Cmd) {
	t.Helper()
	watch, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(watch)
	if _, err = unix.InotifyAddWatch(watch, merge.Dir, unix.IN_MOVED_TO); err == nil {
		err = merge.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = merge.Process.Kill() })
	// However slow this test is, the merge is slower.
	if err := unix.Setpriority(unix.PRIO_PROCESS, merge.Process.Pid, 19); err != nil {
		t.Fatal(err)
	}
	for err = unix.EINTR; err == unix.EINTR; { //nolint:errorlint // a bare errno
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(watch), Events: unix.POLLIN}}, 60_000)
	}
	if err := merge.Process.Signal(unix.SIGSTOP); err != nil {
		t.Fatal(err)
	}
}

func TestSuspendedMergeHoldsUpOnlyItsWorkspace(t *testing.T) {
	t.Parallel()
	merge := isolate(t, "run", "--writes", "apply", "-c", "seq 3000 | xargs touch")
	root, nested := merge.Dir, merge.Dir+"/nested"
	if err := os.Mkdir(nested, 0o700); err != nil {
		t.Fatal(err)
	}
	suspendMerge(t, merge)
	in := func(dir string, args ...string) *exec.Cmd {
		cmd := isolate(t, args...)
		cmd.Dir, cmd.Env = dir, merge.Env
		return cmd
	}
	for dir, program := range map[string]string{t.TempDir(): "touch", root: "echo"} {
		if out, err := in(dir, "run", "--writes", "apply", program, "late").CombinedOutput(); err != nil || strings.Contains(string(out), "waiting") {
			t.Fatalf("%s in %s: %v: %s", program, dir, err, out)
		}
	}
	var ids []string
	for dir, sig := range map[string]unix.Signal{root: unix.SIGTERM, nested: unix.SIGINT} {
		code, said := endWait(t, in(dir, "run", "--writes", "apply", "touch", "late"), sig)
		_, id, kept := strings.Cut(strings.TrimSpace(said), "isolate delta commit ")
		if code != 123 || !kept || !strings.Contains(said, "because of a signal") {
			t.Fatalf("%v: exit code %d: %s", sig, code, said)
		}
		ids = append(ids, id)
	}
	if code, said := endWait(t, in(root, "delta", "commit", ids[0]), unix.SIGINT); code == 0 || !strings.Contains(said, "because of a signal") {
		t.Errorf("a commit has exit code %d: %s", code, said)
	}
	_ = merge.Process.Signal(unix.SIGCONT) // Wait reports a process that is gone
	if err := merge.Wait(); err != nil {
		t.Fatal(err)
	}
	for _, id := range ids {
		if out, err := in(root, "delta", "commit", id).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	for _, dir := range []string{root, nested} {
		if _, err := os.Stat(dir + "/late"); err != nil {
			t.Error(err)
		}
	}
}

func TestWaitForTheAuditLogIsAnnouncedAndEnds(t *testing.T) {
	t.Parallel()
	log := filepath.Join(t.TempDir(), "audit.jsonl")
	// The command ends when the test has taken the lock, so the last entry has to wait.
	run := isolate(t, "run", "--audit", log, "-c", "echo ready; cat")
	stdin, _ := run.StdinPipe() // these fail only after Start
	stdout, _ := run.StdoutPipe()
	head, err := os.OpenFile(log+".head", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer head.Close()
	go func() {
		defer stdin.Close()
		_, _ = stdout.Read(make([]byte, 16))
		_ = unix.Flock(int(head.Fd()), unix.LOCK_EX) // without it, there is no wait and the test fails
	}()
	if code, said := endWait(t, run, unix.SIGTERM); code != 0 || !strings.Contains(said, "missing from the audit log") || !strings.Contains(said, "because of a signal") {
		t.Errorf("at the end of a run: exit code %d: %s", code, said)
	}
	for _, args := range [][]string{{"run", "--audit", log, "true"}, {"audit", "verify", "--audit", log}} {
		if code, said := endWait(t, isolate(t, args...), unix.SIGTERM); code != -1 {
			t.Errorf("%v: exit code %d: %s", args, code, said)
		}
	}
}

func TestWaitForAGitLabSlotIsAnnouncedAndEnds(t *testing.T) {
	runner := newGitLabRunner(t)
	project, err := os.Open(filepath.Dir(runner.job(1, 7, "").configure().config.Cache))
	if err == nil {
		defer project.Close()
		err = unix.Flock(int(project.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		t.Fatal(err)
	}
	if code, said := endWait(t, runner.job(2, 7, "").command("config"), unix.SIGTERM); code != -1 {
		t.Errorf("exit code %d: %s", code, said)
	}
}
