package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// started starts cmd and returns its output once it has printed a first line.
func started(t *testing.T, cmd *exec.Cmd) *bufio.Reader {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stdout, cmd.Stderr = w, w
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	w.Close()
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait(); r.Close() })
	out := bufio.NewReader(r)
	if line, err := out.ReadString('\n'); line != "up\n" {
		t.Fatalf("first line %q, error %v", line, err)
	}
	return out
}

func TestSignalsReachTheCommand(t *testing.T) {
	for _, sig := range []unix.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP} {
		name := unix.SignalName(sig)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := isolate(t, "run", "-c", "trap 'sleep 0.3; echo cleaned; exit 3' "+name+"; echo up; for ((i = 0; i < 600; i++)); do sleep 0.1 & wait; done")
			out := started(t, cmd)
			if err := cmd.Process.Signal(sig); err != nil {
				t.Fatal(err)
			}
			rest, _ := io.ReadAll(out)
			if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 3 || !strings.HasSuffix(string(rest), "cleaned\n") {
				t.Errorf("%v, output %q", cmd.ProcessState, rest)
			}

			cmd = isolate(t, "run", "-c", "echo up; exec sleep 60")
			started(t, cmd)
			_ = cmd.Process.Signal(sig)
			if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 128+int(sig) {
				t.Errorf("without a trap: %v", cmd.ProcessState)
			}
		})
	}
}

// daemon holds a lock from a session of its own, until it is killed or 100 s pass.
const daemon = `setsid flock lock sh -c 'trap "" TERM HUP; touch held; sleep 100' >/dev/null 2>&1 &
while [ ! -e held ]; do sleep 0.02; done; echo up; read line`

func TestNothingOutlivesTheRun(t *testing.T) {
	for _, ending := range []string{"exit", "SIGKILL"} {
		t.Run(ending, func(t *testing.T) {
			cmd := isolate(t, "run", "-c", daemon)
			stdin, err := cmd.StdinPipe()
			if err != nil {
				t.Fatal(err)
			}
			started(t, cmd)
			free := func() bool { return exec.Command("flock", "-n", cmd.Dir+"/lock", "true").Run() == nil }
			groups := cgroupsOf(t, cmd)
			if free() || hasCgroup() != (len(groups) > 0) {
				t.Fatalf("while it runs: lock free %v, cgroups %v", free(), groups)
			}
			if ending == "exit" {
				stdin.Close()
				_ = cmd.Wait()
			} else {
				_ = cmd.Process.Kill()
				_ = cmd.Wait()
				eventually(free)
				// The next run removes what a killed one could not.
				eventually(func() bool { return isolate(t, "run", "true").Run() == nil && len(existing(groups)) == 0 })
			}
			if !free() || len(existing(groups)) > 0 {
				t.Errorf("afterwards: lock free %v, cgroups %v", free(), existing(groups))
			}
		})
	}
}

// cgroupsOf returns the cgroups that a launcher holds open.
func cgroupsOf(t *testing.T, cmd *exec.Cmd) (groups []string) {
	t.Helper()
	fds, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", cmd.Process.Pid))
	if err != nil {
		t.Fatal(err)
	}
	for _, fd := range fds {
		if target, _ := os.Readlink(fd); strings.HasPrefix(target, "/sys/fs/cgroup/") && strings.Contains(target, "/isolate-") {
			groups = append(groups, target)
		}
	}
	return groups
}

func existing(paths []string) (found []string) {
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil {
			found = append(found, path)
		}
	}
	return found
}
