package e2e

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/isolate/isolate/internal/localsocket"
)

// servePrivately starts a private server, and returns the pipe that keeps it alive.
func servePrivately(t *testing.T, cmd *exec.Cmd, policy string) (*served, io.Closer) {
	t.Helper()
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { stdin.Close(); _ = cmd.Wait() })
	_, err = io.WriteString(stdin, policy+"\n")
	must(t, err)
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	s := &served{t: t, cmd: cmd, where: strings.TrimSpace(line), header: http.Header{}}
	s.client.Transport = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return localsocket.Dial(ctx, s.where)
	}}
	response, err := s.open(t.Context(), "GET /api/openapi.json", nil)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	s.spec = reply{t: t, body: strings.ReplaceAll(string(text), "#/components/schemas/", "#/$defs/")}
	return s, stdin
}

func TestPrivateServerEndsWithItsStdin(t *testing.T) {
	t.Parallel()
	for name, home := range map[string]string{"in the state folder": t.TempDir(), "without a home": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd, temporary := isolate(t, "serve", "--private", "--drain-timeout", "1h"), t.TempDir()
			cmd.Env = append(cmd.Env, "HOME="+home, "TMPDIR="+temporary, "ISOLATE_TOKEN=the-token-of-another-server")
			s, stdin := servePrivately(t, cmd, `{"env": {"pass": ["ISOLATE_*"], "set": {"GREETING": "hello"}}}`)
			if home != "" && !strings.HasPrefix(s.where, home) {
				t.Errorf("the socket is %s", s.where)
			}
			sandbox := s.create("")
			s.sh(sandbox, "echo $GREETING$ISOLATE_TOKEN").has("stdout", "hello\n")
			answered := make(chan reply)
			go func() { answered <- s.try("POST "+sandbox+"/exec", asCommand(holdLock)) }()
			awaitEnd := awaitLock(t, cmd.Dir)

			must(t, stdin.Close())
			(<-answered).has("error", "the server is stopping")
			must(t, cmd.Wait())
			awaitEnd()
			if left, _ := os.ReadDir(temporary); len(left) > 0 || exists(s.where) {
				t.Errorf("the socket or its folder is still there: %v", left)
			}
		})
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestPrivateServerRemovesOnlyAbandonedSockets(t *testing.T) {
	t.Parallel()
	killed, _ := servePrivately(t, isolate(t, "serve", "--private"), "")
	living, _ := servePrivately(t, killed.isolate("serve", "--private"), "")
	must(t, killed.cmd.Process.Kill())
	_ = killed.cmd.Wait()
	for _, socket := range []string{killed.where, living.where} {
		must(t, os.Chtimes(socket, time.Time{}, time.Now().Add(-time.Hour)))
	}
	servePrivately(t, killed.isolate("serve", "--private"), "")
	if exists(killed.where) || !exists(living.where) {
		left, _ := os.ReadDir(filepath.Dir(living.where))
		t.Errorf("%s was killed, and these are left: %v", killed.where, left)
	}
}

func TestPrivateServerPutsFlagsOverItsPolicy(t *testing.T) {
	t.Parallel()
	s, _ := servePrivately(t, isolate(t, "serve", "--private", "--label", "flag"), `{"extends": "read-only", "label": "stdin"}`)
	s.do(200, "GET "+s.create(""), "").has("label", "flag", "policy.files.0.permission", "read")
}

func TestPrivateServerRefusesBadInput(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ stdin, flag, cause string }{
		{"", "--label=x", "reads a line"},
		{`{"limits": {"timeout": 5}}`, "--label=x", "reads a line"},
		{`{"limits": {"memroy": 1}}` + "\n", "--label=x", `policy:1:13: unknown key "limits.memroy"`},
		{"{}\n", "--policy=/dev/null", "not both"},
		{"\n", "--socket=s", "a socket of its own"},
	} {
		cmd := isolate(t, "serve", "--private", c.flag)
		cmd.Stdin = strings.NewReader(c.stdin)
		refusesToServe(t, cmd, c.cause)
	}
}

func TestPrivateServerKeepsWhatTheWorkspaceRemembers(t *testing.T) {
	t.Parallel()
	remember := isolate(t, "run", "--remember", "--env", "OLD=remembered", "--", "true")
	must(t, remember.Run())
	cmd := isolate(t, "serve", "--private")
	cmd.Dir, cmd.Env = remember.Dir, remember.Env
	s, _ := servePrivately(t, cmd, `{"env": {"set": {"NEW": "given"}}}`)
	s.sh(s.create(""), "echo $OLD $NEW").has("stdout", "remembered given\n")
}
