package e2e

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func refusesToServe(t *testing.T, cmd *exec.Cmd, cause string) {
	t.Helper()
	if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 125 || !strings.Contains(string(out), cause) {
		t.Errorf("%v: %v, %q; want %q", cmd.Args[1:], cmd.ProcessState, out, cause)
	}
}

func TestServeGuardsItsSocket(t *testing.T) {
	t.Parallel()
	s := serve(t, "--socket", "s") // in the workspace
	if info, err := os.Stat(s.file("s")); err != nil || info.Mode() != fs.ModeSocket|0o600 {
		t.Fatalf("the socket is %v, %v", info, err)
	}
	list := []string{"curl", "-sS", "--unix-socket", "s", "localhost/api/sandboxes"}
	outside := exec.Command(list[0], list[1:]...)
	outside.Dir, outside.Env = s.cmd.Dir, []string{}
	if out, err := outside.Output(); !strings.Contains(string(out), `"sandboxes"`) {
		t.Fatalf("from outside: %q, %v", out, err)
	}
	s.do(200, "POST "+s.create("")+"/exec", asCommand("rm s; mv s t; "+strings.Join(list, " "))).has("exit_code", "7", "stdout", "")
	// A sandbox that is not the server's sees the socket, and is turned away.
	if out, err := s.isolate(append([]string{"run"}, list...)...).Output(); !strings.Contains(string(out), "user namespace") {
		t.Errorf("from another sandbox: %q, %v", out, err)
	}

	refusesToServe(t, s.isolate("serve", "--socket", "s"), "another server")
	must(t, os.WriteFile(s.file("file"), []byte("mine"), 0o644))
	if refusesToServe(t, s.isolate("serve", "--socket", "file"), "other than a socket"); contentOf(s.file("file")) != "mine" {
		t.Error("the file was replaced")
	}
	s.sh(s.create(""), holdLock+" &")
	awaitEnd := awaitLock(t, s.cmd.Dir)
	must(t, s.cmd.Process.Kill())
	_ = s.cmd.Wait()
	awaitEnd()
	awaitFile(t, s.file("s"))
	serveWith(t, s.isolate("serve", "--socket", "s")).create("")
}

func TestServeOnLoopbackNeedsItsToken(t *testing.T) {
	t.Parallel()
	const token = "made-up-token-0123456789"
	cmd := isolate(t, "serve", "--listen", "127.0.0.1:0", "--token-file", "token", "--env", "*")
	cmd.Env = append(cmd.Env, "ISOLATE_TOKEN="+token, "PASSED=yes")
	must(t, os.WriteFile(cmd.Dir+"/token", []byte(token+"\n"), 0o600))
	s := serveWith(t, cmd)
	for _, wrong := range []string{"", "Bearer", "Bearer " + token[1:], "Bearer " + token + "x", "Basic " + token, token} {
		s.header.Set("Authorization", wrong)
		s.do(401, "POST /api/sandboxes", "")
	}
	s.header.Set("Authorization", "Bearer "+token)
	a := s.create("")
	for name, value := range map[string]string{"Origin": "http://localhost", "Host": "localhost.example.com"} {
		s.header.Set(name, value)
		s.do(403, "GET /api/sandboxes", "")
		s.header.Del(name)
	}
	seen := s.sh(a, "env; cat token /proc/*/environ /proc/*/cmdline; true").body + s.try("GET "+a+"/file?path=token", "").body
	if strings.Contains(seen, token) || !strings.Contains(seen, "PASSED=yes") {
		t.Errorf("the sandbox sees %s", seen)
	}
	address := strings.TrimPrefix(s.where, "http://")
	if out, err := s.isolate("run", "--sandbox", path.Base(a), "--connect", address, "echo", "there").CombinedOutput(); string(out) != "there\n" {
		t.Errorf("run --connect: %q, %v", out, err)
	}

	must(t, s.cmd.Process.Signal(unix.SIGTERM))
	must(t, s.cmd.Wait())
	_, port, _ := strings.Cut(address, ":")
	refusesToServe(t, s.isolate("serve", "--listen", address, "--host-port", port), "would let sandboxes reach")
	refusesToServe(t, s.isolate("serve", "--listen", "0", "--env", "COPY="+token), "environment")
	refusesToServe(t, isolate(t, "serve", "--listen", "0"), "needs a token")
	must(t, os.Chmod(s.file("token"), 0o644))
	refusesToServe(t, s.isolate("serve", "--listen", "0", "--token-file", "token"), "chmod 600")
}

func TestServeDrains(t *testing.T) {
	t.Parallel()
	s := serve(t, "--drain-timeout", "90s")
	replies := make(chan reply)
	a := s.create("")
	go func() {
		replies <- s.try("POST "+a+"/exec", asCommand("touch began; for i in $(seq 1000); do test -e go && break; sleep 0.05; done; echo finished"))
	}()
	go func() { replies <- s.try("POST "+a+"/exec", asCommand(holdLock)) }()
	awaitFile(t, s.file("began"))
	awaitEnd := awaitLock(t, s.cmd.Dir)
	must(t, s.cmd.Process.Signal(unix.SIGTERM))
	if !eventually(func() bool { _, err := os.Lstat(s.where); return err != nil }) {
		t.Fatal("the socket is still there")
	}
	must(t, os.WriteFile(s.file("go"), nil, 0o644))
	(<-replies).has("stdout", "finished\n")
	must(t, s.cmd.Process.Signal(unix.SIGTERM))
	(<-replies).has("error", "the server is stopping")
	must(t, s.cmd.Wait())
	awaitEnd()

	// Stopping closes each sandbox as its policy says.
	s = serve(t, "--writes", "apply")
	s.sh(s.create(""), "echo merged > f")
	must(t, s.cmd.Process.Signal(unix.SIGTERM))
	if must(t, s.cmd.Wait()); contentOf(s.file("f")) != "merged\n" {
		t.Error("the writes were not applied")
	}
}
