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

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"
)

func init() { scriptCommands["meanwhile"] = meanwhileCommand }

// meanwhile CODE HOST-SCRIPT isolate ARG... runs isolate. Each time that the command
// prints the line "pause", it runs the script on the host with $PID set to isolate's,
// and then gives the command a line to read. It wants that exit code.
func meanwhileCommand(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 4 {
		ts.Fatalf("usage: meanwhile CODE HOST-SCRIPT isolate ARG...")
	}
	command := func(argv ...string) *exec.Cmd {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir, cmd.Stderr = ts.MkAbs("."), ts.Stderr()
		for _, name := range []string{"PATH", "HOME", "XDG_STATE_HOME", "ISOLATE_POLICY"} {
			cmd.Env = append(cmd.Env, name+"="+ts.Getenv(name))
		}
		return cmd
	}
	var stderr strings.Builder
	cmd := command(args[2:]...)
	cmd.Stderr = &stderr
	in, err := cmd.StdinPipe()
	ts.Check(err)
	out, err := cmd.StdoutPipe()
	ts.Check(err)
	ts.Check(cmd.Start())
	defer cmd.Process.Kill() //nolint:errcheck // it has ended, unless the host's script failed
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if lines.Text() != "pause" {
			fmt.Fprintln(ts.Stdout(), lines.Text())
			continue
		}
		host := command("sh", "-ec", args[1])
		host.Env, host.Stdout = append(host.Env, fmt.Sprint("PID=", cmd.Process.Pid)), ts.Stdout()
		ts.Check(host.Run())
		_, _ = io.WriteString(in, "\n") // the script may have killed it
	}
	_ = cmd.Wait() // the code is checked below
	fmt.Fprint(ts.Stderr(), stderr.String())
	if code := fmt.Sprint(cmd.ProcessState.ExitCode()); code != args[0] {
		ts.Fatalf("exit code %s, want %s", code, args[0])
	}
}

func TestDeferredWritesAreAnnouncedAndSurviveCtrlC(t *testing.T) {
	term := newTerminal(t)
	term.say("isolate run --writes apply -c 'echo done >file; echo re''ady; sleep 60'\n", `writes to the workspace are deferred(.|\n)*ready`)
	if _, err := os.Stat(term.dir + "/file"); err == nil {
		t.Fatal("the file arrived early")
	}
	term.say("\x03", "host> ")
	term.say("cat file\n", `done\r`)
}

func TestPatchCannotRewriteTheScreen(t *testing.T) {
	term := newTerminal(t)
	seen := term.say(`isolate run --writes keep --report r.json -c 'printf "\t\033[2J\n" >f' && isolate delta diff $(isolate delta list | tail -1 | cut -c1-8)`+"\n", `\+\t\\x1b\[2J`)
	if strings.Contains(seen, "\x1b[2J") {
		t.Errorf("the terminal got %q", seen)
	}
}

// The merge is killed as soon as its first file arrives. Whenever that is, no file may
// be there in part, and a commit must bring the rest.
func TestKilledMergeIsFinished(t *testing.T) {
	t.Parallel()
	for name, stateBase := range map[string]string{"one filesystem": "", "two": "/dev/shm"} {
		t.Run(name, func(t *testing.T) {
			state, err := os.MkdirTemp(stateBase, "isolate-e2e-state-")
			if err != nil {
				t.Fatal(err)
			}
			defer os.RemoveAll(state)
			const files, size = 1500, 4096
			cmd := isolate(t, "run", "--writes", "apply", "-c", fmt.Sprintf("head -c %d /dev/zero | split -a4 -b%d - f", files*size, size))
			cmd.Env = append(cmd.Env, "XDG_STATE_HOME="+state)
			watch, err := unix.InotifyInit1(unix.IN_CLOEXEC)
			if err != nil {
				t.Fatal(err)
			}
			defer unix.Close(watch)
			if _, err := unix.InotifyAddWatch(watch, cmd.Dir, unix.IN_MOVED_TO); err != nil {
				t.Fatal(err)
			}
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			// However slow this test is, the merge is slower.
			if err := unix.Setpriority(unix.PRIO_PROCESS, cmd.Process.Pid, 19); err != nil {
				t.Fatal(err)
			}
			for err = unix.EINTR; err == unix.EINTR; { //nolint:errorlint // a bare errno
				_, err = unix.Poll([]unix.PollFd{{Fd: int32(watch), Events: unix.POLLIN}}, 60_000)
			}
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
			whole := func(pattern string) int {
				names, _ := filepath.Glob(cmd.Dir + pattern)
				for _, name := range names {
					if info, err := os.Stat(name); err != nil || info.Size() != size {
						t.Fatalf("%s is not whole: %v", name, err)
					}
				}
				return len(names)
			}
			if arrived := whole("/f*"); arrived == 0 || arrived == files {
				t.Fatalf("the kill came after %d files, and not in mid-merge", arrived)
			}
			finish := exec.Command("sh", "-ec", `for id in $(isolate delta list | tail -n +2 | cut -d' ' -f1); do isolate delta commit $id; done`)
			finish.Env = cmd.Env
			if out, err := finish.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			if got := whole("/*"); got != files {
				t.Errorf("the workspace has %d files, want %d", got, files)
			}
		})
	}
}
