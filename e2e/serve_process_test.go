package e2e

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"
	"testing"

	"github.com/creack/pty"
)

// startProcess returns the path of a new process. fields are more of the request's JSON.
func (s *served) startProcess(sandbox, script string, fields ...string) string {
	s.t.Helper()
	return sandbox + "/processes/" + s.do(201, "POST "+sandbox+"/processes", withFields(script, fields...)).get("id")
}

func withFields(script string, fields ...string) string {
	return strings.Join(append([]string{strings.TrimSuffix(asCommand(script), "}")}, fields...), ", ") + "}"
}

// awaitOutput reads a process's stdout from its start until it holds text.
func (s *served) awaitOutput(process, text string) {
	s.t.Helper()
	for all, next := "", "0"; !strings.Contains(all, text); {
		chunk := s.do(200, "GET "+process+"/output?wait=60&offset="+next, "")
		if chunk.get("data") == "" {
			s.t.Fatalf("%q did not come, only %q", text, all)
		}
		all, next = all+chunk.get("data"), chunk.get("next")
	}
}

// awaitEnd returns the report of a process.
func (s *served) awaitEnd(process string) reply {
	s.t.Helper()
	return s.do(200, "GET "+process+"?wait=60", "").has("running", "false").at("report")
}

// openStream starts a streamed command, and returns once the header has come.
func (s *served) openStream(ctx context.Context, sandbox, script string, fields ...string) *http.Response {
	s.t.Helper()
	response, err := s.open(ctx, "POST "+sandbox+"/exec", strings.NewReader(withFields(script, append(fields, `"stream": true`)...)))
	must(s.t, err)
	if response.StatusCode != http.StatusOK {
		s.t.Fatalf("the stream's status is %s", response.Status)
	}
	return response
}

// untilStopped keeps a shell waiting, in steps so that its traps can run.
const untilStopped = "for i in {1..1000}; do sleep 0.1; done"

func TestServeKeepsAProcessForItsClients(t *testing.T) {
	t.Parallel()
	s := serve(t)
	a, other := s.create(""), s.create("")
	p := s.startProcess(a, `printf '>>> '; read -r line; echo "$line $WORD" >&2; cat; exit 3`, `"env": {"WORD": "too"}`)
	s.client.CloseIdleConnections()
	s.awaitOutput(p, ">>> ")
	s.do(200, "GET "+a+"/processes", "").has("processes.0.id", path.Base(p), "processes.0.running", "true", "processes.0.stdout_size", "4", "processes.0.report", "")
	s.do(200, "GET "+other+"/processes", "").has("processes", `\[\]`)
	s.do(404, "GET "+other+"/processes/"+path.Base(p), "")
	s.do(200, "GET "+p+"/output?offset=4&wait=0.01", "").has("data", "", "next", "4", "ended", "false")

	// Text waits for the rest of a character, and base64 does not.
	s.do(200, "POST "+p+"/stdin", "me\n\xc3").has("size", "4")
	s.do(200, "GET "+p+"/output?offset=4&wait=60&encoding=base64", "").has("data", "ww==", "next", "5")
	s.do(200, "GET "+p+"/output?offset=4", "").has("data", "", "next", "4")
	s.do(200, "POST "+p+"/stdin?close=true", "\xa9")
	s.awaitEnd(p).has("status", "exited", "exit_code", "3", "cancelled", "")
	s.do(200, "GET "+p+"/output?offset=1", "").has("data", ">> é", "offset", "1", "next", "6", "ended", "true")
	s.do(200, "GET "+p+"/output?stream=stderr", "").has("data", "me too\n")
	s.do(409, "POST "+p+"/stdin", "late")
	s.do(409, "POST "+p+"/resize", `{"rows": 1}`)
	s.do(200, "GET /api/audit?event_type=command_executed", "").has("entries.0.details.exit_code", "3")

	for _, query := range []string{"offset=7", "offset=-1", "offset=x", "stream=stdin", "wait=-1", "wait=soon", "encoding=hex"} {
		s.do(400, "GET "+p+"/output?"+query, "")
	}
	for _, body := range []string{``, `{"signal": "NONE"}`, `{"signal": "0"}`, `{"signal": "65"}`} {
		s.do(400, "POST "+p+"/signal", body)
	}
	for _, field := range []string{`"rows": 1`, `"pty": true, "rows": 65536`, `"pty": true, "stdin": "x"`, `"stream": true`, `"workdir": "/nowhere"`} {
		s.do(400, "POST "+a+"/processes", withFields("true", field))
	}
	s.do(200, "DELETE "+p, "").has("report.exit_code", "3", "report.cancelled", "")
	s.do(404, "GET "+p, "")
}

func TestServeJudgesAProcessAsACall(t *testing.T) {
	t.Parallel()
	s := serve(t)
	a := s.create("")
	s.sh(a, "mkdir build")
	s.do(403, "POST "+a+"/processes", asCommand("rm -rf build")).has("error", "Dangerous command blocked", "report.status", "denied")
	s.do(403, "POST "+a+"/processes", withFields("true", `"env": {"BASH_ENV": "x"}`))
	s.do(200, "GET "+a+"/processes", "").has("processes", `\[\]`)
	s.sh(a, "test -d build")
	s.do(200, "POST /api/shell/allowlist", asCommand("rm -rf build"))
	s.awaitEnd(s.startProcess(a, "rm -rf build")).has("exit_code", "0")
	s.sh(a, "test ! -d build")
	s.awaitEnd(s.startProcess(s.create(`{"limits": {"timeout": "10ms"}}`), "sleep 100", `"timeout": 100`)).has("status", "timeout")
}

func TestServeNamesWhatARunningProcessPlantedWhenItsSandboxCloses(t *testing.T) {
	t.Parallel()
	s := serve(t)
	a := s.create("")
	s.awaitOutput(s.startProcess(a, "git init -q sub && git -C sub config core.fsmonitor ./made-up && echo planted; sleep 100"), "planted")
	s.do(200, "DELETE "+a, "").has("violations.0.target", ".*sub/.git.*")
}

func TestServeKeepsTheEndOfLongOutputWithoutSecrets(t *testing.T) {
	t.Parallel()
	cmd := isolate(t, "serve", "--secret", "KEY")
	cmd.Env = append(cmd.Env, "KEY=made-up-secret-value")
	s := serveWith(t, cmd)
	p := s.startProcess(s.create(""), `yes "$KEY" | head -n 200000`)
	s.awaitEnd(p).has("exit_code", "0")
	whole, kept := strings.Repeat("<redacted>\n", 200000), ""
	chunk := s.do(200, "GET "+p+"/output?encoding=base64", "").has("offset", strconv.Itoa(len(whole)-1<<20))
	for {
		data, err := base64.StdEncoding.DecodeString(chunk.get("data"))
		must(t, err)
		if kept += string(data); chunk.get("ended") == "true" {
			break
		}
		chunk = s.do(200, "GET "+p+"/output?encoding=base64&offset="+chunk.get("next"), "")
	}
	if kept != whole[len(whole)-1<<20:] {
		t.Errorf("%d bytes are kept, starting with %.100q", len(kept), kept)
	}
}

func TestServeGivesAProcessATerminal(t *testing.T) {
	t.Parallel()
	s := serve(t)
	a := s.create("")
	p := s.startProcess(a, `trap 'stty size' WINCH; trap 'exit 7' USR1; stty size >&2; `+untilStopped, `"pty": true, "rows": 10, "columns": 20`)
	s.awaitOutput(p, "10 20\r\n")
	s.do(200, "POST "+p+"/resize", `{"rows": 30, "columns": 40}`).has("pty", "true")
	s.awaitOutput(p, "30 40\r\n")
	s.do(200, "POST "+p+"/signal", `{"signal": "USR1"}`)
	s.awaitEnd(p).has("exit_code", "7")
	s.do(200, "POST "+a+"/exec", withFields("stty size", `"pty": true`)).has("stdout", "24 80\r\n")
}

func TestServeCancelsWithGrace(t *testing.T) {
	t.Parallel()
	s := serve(t)
	a := s.create("")
	script := func(name string) string {
		return fmt.Sprintf(`trap 'echo cleaning; sleep 0.1; echo still; touch %[1]s.clean; exit 9' TERM; touch %[1]s.ready; %s`, name, untilStopped)
	}
	p := s.startProcess(a, script("graceful"))
	awaitFile(t, s.file("graceful.ready"))
	s.do(200, "POST "+p+"/cancel", `{"grace": "10m"}`)
	s.awaitEnd(p).has("cancelled", "true", "status", "exited", "exit_code", "9")
	s.do(200, "GET /api/audit?event_type=command_executed", "").has("entries.0.details.cancelled", "true")

	p = s.startProcess(a, script("deleted"))
	awaitFile(t, s.file("deleted.ready"))
	s.do(200, "DELETE "+p, "").has("report.cancelled", "true", "report.exit_code", "137")

	// A client that leaves cancels its call, whose trap can still write output.
	for name, stream := range map[string]bool{"captured": false, "streamed": true} {
		ctx, leave := context.WithCancel(t.Context())
		go s.open(ctx, "POST "+a+"/exec", strings.NewReader(withFields(script(name), fmt.Sprint(`"grace": 600, "stream": `, stream)))) //nolint:errcheck // it is cancelled
		awaitFile(t, s.file(name+".ready"))
		leave()
		awaitFile(t, s.file(name+".clean"))
	}

	// One that stays gets the report.
	response := s.openStream(t.Context(), a, script("told"))
	defer response.Body.Close()
	awaitFile(t, s.file("told.ready"))
	s.do(200, "POST "+response.Header.Get("Location")+"/cancel", `{"grace": 600}`)
	var last reply
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		last = reply{t: t, body: lines.Text()}
	}
	last.has("report.cancelled", "true", "report.exit_code", "9")
}

func TestServeEndsLeftoversWithTheirProcessButNotWithAStream(t *testing.T) {
	t.Parallel()
	s := serve(t)
	a := s.create("")
	stream := s.openStream(t.Context(), a, "sleep 600 & echo $! > streamed")
	_, err := io.Copy(io.Discard, stream.Body)
	must(t, errors.Join(err, stream.Body.Close()))
	for _, request := range []string{"DELETE %s", "POST %s/cancel"} {
		p := s.startProcess(a, "sleep 600 & echo $! > left")
		s.awaitEnd(p).has("exit_code", "0")
		s.sh(a, "kill -0 $(cat left)")
		s.do(200, fmt.Sprintf(request, p), "").has("report.exit_code", "0")
		s.sh(a, "while kill -0 $(cat left); do sleep 0.01; done")
	}
	s.sh(a, "kill -0 $(cat streamed)")
}

func TestServeLimitsIdleProcessesApartFromCalls(t *testing.T) {
	t.Parallel()
	s := serve(t, "--max-running", "1", "--max-processes", "3", "--queue-timeout", "10ms")
	a, b := s.create(""), s.create("")
	for range 2 {
		defer s.openStream(t.Context(), a, "sleep 100").Body.Close()
	}
	p := s.startProcess(a, holdLock)
	awaitKilled := awaitLock(t, s.cmd.Dir)
	s.sh(b, "true")
	s.do(429, "POST "+b+"/processes", asCommand("true")).has("error", ".*--max-processes")
	s.do(200, "DELETE "+a, "")
	awaitKilled()
	s.do(404, "GET "+p, "")
	s.awaitEnd(s.startProcess(b, "true"))

	// A call does take the turn, and the next one waits only so long.
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	go s.open(ctx, "POST "+b+"/exec", strings.NewReader(withFields(holdLock, `"timeout": 100`))) //nolint:errcheck // it is cancelled
	awaitLock(t, s.cmd.Dir)
	s.do(429, "POST "+b+"/exec", asCommand("true")).has("error", "no turn came within 10ms.*")
}

func TestProcessesFromTheCommandLine(t *testing.T) {
	t.Parallel()
	s := serve(t)
	sandbox := s.create("")
	// want runs isolate with the sandbox named after the subcommand.
	want := func(code int, stdin, subcommand string, args ...string) string {
		t.Helper()
		cmd := s.isolate(append(append(strings.Fields(subcommand), "--sandbox", path.Base(sandbox)), args...)...)
		cmd.Stdin = strings.NewReader(stdin)
		out, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != code {
			t.Fatalf("%s %q exits with %d, not %d:\n%s", subcommand, args, cmd.ProcessState.ExitCode(), code, out)
		}
		return string(out)
	}
	says := func(out, text string) {
		t.Helper()
		if !strings.Contains(out, text) {
			t.Errorf("%q is not in %q", text, out)
		}
	}
	p := strings.TrimSpace(want(0, "", "run", "--detach", "-c", "echo up; tr a-z A-Z; echo bye >&2; exit 4"))
	says(want(0, "", "process list"), "running")

	// A client that is killed leaves it running, and the next sees all its output.
	first := s.isolate("process", "attach", "--sandbox", path.Base(sandbox), p)
	out := started(t, first)
	must(t, first.Process.Kill())
	_, _ = io.Copy(io.Discard, out)
	_ = first.Wait()
	again := want(4, "word\n", "process attach", "--close-stdin", p)
	for _, text := range []string{"up\n", "WORD\n", "bye\n"} {
		says(again, text)
	}
	if out := want(4, "", "process attach", "--new", p) + want(4, "", "process wait", p); out != "" {
		t.Errorf("after its end, --new and wait print %q", out)
	}
	says(want(0, "", "process list"), "exited 4")

	p = strings.TrimSpace(want(0, "", "run", "--detach", "sleep", "100"))
	want(0, "", "process signal", p, "hup")
	want(129, "", "process wait", p)
	p = strings.TrimSpace(want(0, "", "run", "--detach", "sleep", "100"))
	want(0, "", "process cancel", "--grace", "10m", p)
	says(want(0, "", "process list"), "cancelled 143")
	says(want(0, "abc", "run", "--tty", "-c", "test -t 1 && wc -c"), "3\r\n")
	says(want(126, "", "run", "--detach", "-c", "rm -rf build"), "denied")
	says(want(125, "", "process wait", "nothing"), `there is no process "nothing"`)
	says(want(125, "", "process wait", ""), `"" is not the id of a process`)
}

func TestTerminalInAServersSandbox(t *testing.T) {
	term := newTerminal(t)
	s := serve(t)
	named := fmt.Sprintf(" --socket %s --sandbox %s ", s.where, path.Base(s.create("")))
	term.say("before=$(stty -g)\n", "host> ")
	term.say("isolate run"+named+"--env 'PS1=\\h> ' -- bash --norc\n", "isolate> ")
	term.say("sh -c 'echo up$((1+1)); exec sleep 60'\r", "up2")
	term.say("\x03", "isolate> ")
	term.say(`bash -c 'trap "stty size; exit" WINCH; stty size; `+untilStopped+"'\r", "30 100")
	must(t, pty.Setsize(term.master, &pty.Winsize{Rows: 40, Cols: 120}))
	term.expect("40 120(?s:.*)isolate> ")
	term.say("exit 5\r", "host> ")
	term.say("echo code=$?; [ $before = $(stty -g) ] && echo mode=$((1+1))\n", `code=5\s+mode=2(?s:.*)host> `)

	// A detached one is left with Ctrl-], and found again as it was.
	term.say("p=$(isolate run"+named+"--detach --tty --env 'PS1=\\h> ' -- bash --norc)\n", "host> ")
	term.say("isolate process attach"+named+"$p\n", "isolate> ")
	term.say("kept=$((6*7)); echo set$((1+1))\r", "set2(?s:.*)isolate> ")
	term.say("\x1d", "detached(?s:.*)host> ")
	term.say("isolate process attach"+named+"$p\n", "set2(?s:.*)isolate> ")
	term.say("exit $kept\r", "host> ")
	term.say("echo code=$?; [ $before = $(stty -g) ] && echo mode=$((1+1))\n", `code=42\s+mode=2`)
}

// A process's cgroup is not read while it is idle, so the limits must hold without that.
func TestServeLimitsAProcessThatWasIdle(t *testing.T) {
	t.Parallel()
	s := serve(t)
	if !hasCgroup() {
		s.do(422, "POST /api/sandboxes", `{"policy": {"limits": {"memory": "64m"}}}`).has("error", ".*cgroup.*")
		return
	}
	// The first process outlives its child, and would then wait for ever.
	for limit, c := range map[string]struct{ work, status string }{
		`"memory": "64m"`:  {"head -c 200M /dev/zero | tail", "oom"},
		`"cpu_time": "2s"`: {"timeout 100 sha256sum /dev/zero", "cpu_limit"},
	} {
		p := s.startProcess(s.create(`{"limits": {`+limit+`}}`), "sleep 0.2; echo idle; read -r; "+c.work+"; read -r")
		s.awaitOutput(p, "idle")
		s.do(200, "GET "+p, "").has("running", "true")
		s.do(200, "POST "+p+"/stdin", "\n")
		s.awaitEnd(p).has("status", c.status)
	}
}
