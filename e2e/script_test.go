package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"
)

// scriptCommands are what scripts have beyond testscript's own. A file of tests
// may add to them in its init.
var scriptCommands = map[string]func(*testscript.TestScript, bool, []string){
	"status": statusCommand,
	"json":   jsonCommand,
	"await":  awaitCommand,
	"signal": signalCommand,
	"ended":  endedCommand,
}

// TestScripts runs testdata/*.txtar. Each starts in $WORK/ws with $HOME set to
// $WORK/home, and has $BARE to use as its policy. Scripts named limit_* need a
// cgroup, and those named nocgroup_* need there to be none. Those named contain_* run on
// both back ends: see [landlockTwins].
func TestScripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	other := "limit_"
	if hasCgroup() {
		other = "nocgroup_"
	}
	files = slices.DeleteFunc(files, func(f string) bool { return strings.HasPrefix(filepath.Base(f), other) })
	twins := landlockTwins(t, files)
	files = slices.DeleteFunc(files, isForLandlock)
	if !inContainer() {
		runScripts(t, files, false)
	}
	runScripts(t, twins, true)
}

// inContainer reports whether the tests run under a container's default profiles, which grant
// no namespaces and refuse some of what the controls do.
func inContainer() bool { return os.Getenv("ISOLATE_TEST_BACKEND") == "landlock" }

func runScripts(t *testing.T, files []string, landlock bool) {
	testscript.Run(t, testscript.Params{
		Files: files,
		Setup: func(env *testscript.Env) error {
			setUpBackend(env, landlock)
			return setUpScript(env)
		},
		Cmds:                scriptCommands,
		RequireExplicitExec: true,
		Condition: func(name string) (bool, error) {
			switch name {
			case "root":
				return os.Geteuid() == 0, nil
			case "landlock":
				return landlock, nil
			case "fuse":
				device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
				device.Close()
				return err == nil, nil
			case "container":
				return inContainer(), nil
			case "cgroup":
				return hasCgroup(), nil
			}
			return false, fmt.Errorf("unknown condition %q", name)
		},
	})
}

func setUpScript(env *testscript.Env) error {
	env.Cd = env.WorkDir + "/ws"
	env.Values[signalledKey{}] = new(*exec.Cmd)
	env.Setenv("HOME", env.WorkDir+"/home")
	env.Setenv("BIN", bin)
	env.Setenv("PROFILE", bin+"/profile.bpf")
	env.Setenv("UID", strconv.Itoa(os.Geteuid()))
	env.Setenv("PATH", bin+":/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin")
	env.Setenv("HOST_PATH", os.Getenv("PATH"))
	env.Setenv("HOST_HOME", os.Getenv("HOME"))
	for _, name := range []string{"XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"} {
		if value, ok := os.LookupEnv(name); ok {
			env.Setenv(name, value)
		}
	}
	return errors.Join(os.MkdirAll(env.Cd, 0o755), os.MkdirAll(env.WorkDir+"/home", 0o755))
}

// status CODE PROGRAM [ARG...] runs a program and wants that exit code.
func statusCommand(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: status CODE PROGRAM [ARG...]")
	}
	code := 0
	var exit *exec.ExitError
	if err := ts.Exec(args[1], args[2:]...); errors.As(err, &exit) {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// signalledKey names the value in which a script keeps the command that it last signalled.
type signalledKey struct{}

// signal NAME sends a signal, such as INT, to the latest background command. Unlike
// testscript's kill, it remembers the command for "ended".
func signalCommand(ts *testscript.TestScript, negated bool, args []string) {
	background := ts.BackgroundCmds()
	if negated || len(args) != 1 || unix.SignalNum("SIG"+args[0]) == 0 || len(background) == 0 {
		ts.Fatalf("usage: signal NAME, while a command runs in the background")
	}
	cmd := background[len(background)-1]
	*ts.Value(signalledKey{}).(**exec.Cmd) = cmd
	ts.Check(cmd.Process.Signal(unix.SignalNum("SIG" + args[0])))
}

// ended CODE wants that exit code of the command that was signalled and waited for.
// For a command that died of a signal, CODE is the signal's description, such as "killed".
func endedCommand(ts *testscript.TestScript, negated bool, args []string) {
	cmd := *ts.Value(signalledKey{}).(**exec.Cmd)
	if negated || len(args) != 1 || cmd == nil || cmd.ProcessState == nil {
		ts.Fatalf("usage: ended CODE, after signal and wait")
	}
	if got := cmd.ProcessState.String(); got != "exit status "+args[0] && got != "signal: "+args[0] {
		ts.Fatalf("it ended with %s, want %s", got, args[0])
	}
}

// [!] json FILE a.0.b REGEXP wants a field to match whole. Strings lose their quotes.
func jsonCommand(ts *testscript.TestScript, negated bool, args []string) {
	if len(args) != 3 {
		ts.Fatalf("usage: json FILE PATH REGEXP")
	}
	value := json.RawMessage(ts.ReadFile(args[0]))
	for key := range strings.SplitSeq(args[1], ".") {
		var object map[string]json.RawMessage
		var list []json.RawMessage
		if i, err := strconv.Atoi(key); err == nil && json.Unmarshal(value, &list) == nil && i < len(list) {
			value = list[i]
		} else if json.Unmarshal(value, &object) == nil && object[key] != nil {
			value = object[key]
		} else {
			ts.Fatalf("no %q in %s", key, value)
		}
	}
	text := string(value)
	if value[0] == '"' {
		ts.Check(json.Unmarshal(value, &text))
	}
	if regexp.MustCompile(`^(?s:`+args[2]+`)$`).MatchString(text) == negated {
		ts.Fatalf("%s is %s; the pattern is %s", args[1], text, args[2])
	}
}

// await FILE waits for a background command to create a file.
func awaitCommand(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) != 1 {
		ts.Fatalf("usage: await FILE")
	}
	if !eventually(func() bool { _, err := os.Lstat(ts.MkAbs(args[0])); return !errors.Is(err, fs.ErrNotExist) }) {
		ts.Fatalf("%s never appeared", args[0])
	}
}

// eventually waits for a condition, long enough for an emulated machine.
func eventually(holds func() bool) bool {
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
