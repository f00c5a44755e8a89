package e2e

import (
	"encoding/json"
	"io"
	"net"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"
)

// failsOnceRunning runs cmd with a stdin that fails when the command has said "running".
func failsOnceRunning(t *testing.T, cmd *exec.Cmd) (stdout, stderr string) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	sender, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	must(t, err)
	receiver, err := listener.AcceptTCP()
	must(t, err)
	defer receiver.Close()
	stdin, err := receiver.File()
	must(t, err)
	defer stdin.Close()

	var errors strings.Builder
	cmd.Stdin, cmd.Stderr = stdin, &errors
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = io.ReadFull(output, make([]byte, len("running\n")))
	must(t, err)
	must(t, sender.SetLinger(0)) // closing now resets the connection
	must(t, sender.Close())
	rest, err := io.ReadAll(output)
	must(t, err)
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 125 {
		t.Errorf("%v: %v", cmd.Args, cmd.ProcessState)
	}
	return string(rest), errors.String()
}

func TestAFailingStdinIsNoEndOfInput(t *testing.T) {
	t.Parallel()
	s := serve(t)
	const script = "echo running; cat; echo complete; touch complete"
	sandbox := s.create("")
	for _, cmd := range []*exec.Cmd{
		isolate(t, "run", "-c", script),
		isolate(t, "run", "--socket", s.where, "--sandbox", path.Base(sandbox), "-c", script),
	} {
		if stdout, stderr := failsOnceRunning(t, cmd); stdout != "" || !strings.Contains(stderr, "input was cut short") {
			t.Errorf("%v: got %q and %q", cmd.Args, stdout, stderr)
		}
	}
	s.do(200, "DELETE "+sandbox, "")
	if _, err := os.Stat(s.file("complete")); err == nil {
		t.Error("the server's command saw an end of input")
	}
}

func TestALongScriptRunsOverHTTPAndMCP(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("é", 100_000)
	s := serve(t, "--dangerous", "manual", "--watch-exec")
	sandbox := s.create("")
	s.sh(sandbox, "# "+long+"\necho end").has("stdout", "end\n")
	s.do(403, "POST "+sandbox+"/exec", asCommand("# "+long+"\nrm -rf made-up-folder")).has("category", "filesystem_deletion")

	a := connectAgent(t, mcpServer(t))
	arguments, err := json.Marshal(map[string][]string{"argv": {"node", "-e", "const x = '" + long + "'\nconsole.log(x.length, process.argv.length, typeof require('fs'))"}})
	must(t, err)
	a.want(false, "run", string(arguments), "exit code: 0\nstdout:\n100000 1 object$")
}

func TestServeTakesItsOwnPolicyBack(t *testing.T) {
	t.Parallel()
	s := serve(t, "--root", ".", "--env", "MODE=fast")
	shown := s.do(200, "GET "+s.create(""), "").has("policy.env.set.MODE", "<redacted>")
	var described struct{ Policy json.RawMessage }
	must(t, json.Unmarshal([]byte(shown.body), &described))
	s.sh(s.create(string(described.Policy)), "echo $MODE").has("stdout", "fast\n")
	s.do(400, "POST /api/sandboxes", `{"policy": {"env": {"set": {"OTHER": "<redacted>"}}}}`).has("error", ".*the parent has none.*")
}
