package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// commitAll commits the deletion of every tracked file that the sandbox hides.
const commitAll = "git -c user.name=Test -c user.email=test@example.com commit -qam edit"

// hostShell runs a script outside any sandbox, in the workspace of cmd, and wants it to succeed.
func hostShell(t *testing.T, cmd *exec.Cmd, script string) {
	t.Helper()
	shell := exec.Command("sh", "-ec", script)
	shell.Dir, shell.Env = cmd.Dir, cmd.Env
	if out, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// trackSecret makes the workspace of cmd a repository that tracks prod.yml.
func trackSecret(t *testing.T, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	hostShell(t, cmd, "git init -q; echo made-up >prod.yml; echo one >a.txt; git add .; "+commitAll)
	return cmd
}

// refusedWithoutFUSE reports whether this user lacks FUSE. If so, it checks that direct
// writes under a file rule are refused.
func refusedWithoutFUSE(t *testing.T) bool {
	t.Helper()
	if device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0); err == nil {
		device.Close()
		return false
	}
	hostShell(t, isolate(t), "isolate run --hide prod.yml --writes direct -- true 2>&1 | grep 'writes apply'")
	return true
}

func TestServeKeepsACommitThatDeletesAHiddenFile(t *testing.T) {
	t.Parallel()
	s := serveWith(t, trackSecret(t, isolate(t, "serve", "--hide", "prod.yml")))
	for _, end := range []string{"POST %s/commit", "DELETE %s"} {
		sandbox := s.create("")
		s.do(200, "POST "+sandbox+"/exec", asCommand(commitAll))
		s.do(409, fmt.Sprintf(end, sandbox), "").has("unmerged", "true", "delta", `\w{8,}`, "violations.0.category", "git_hidden")
		hostShell(t, s.cmd, "git cat-file -e HEAD:prod.yml")
	}

	// The control: the same commit is merged by force.
	sandbox := s.create("")
	s.do(200, "POST "+sandbox+"/exec", asCommand(commitAll))
	s.do(200, "POST "+sandbox+"/commit", `{"force": true}`).has("unmerged", "false", "violations.0.category", "git_hidden")
	hostShell(t, s.cmd, `test "$(git ls-tree --name-only HEAD)" = a.txt`)
}

func TestServeFailsACommandThatDeletesAHiddenFileDirectly(t *testing.T) {
	t.Parallel()
	if refusedWithoutFUSE(t) {
		return
	}
	s := serveWith(t, trackSecret(t, isolate(t, "serve", "--hide", "prod.yml", "--writes", "direct")))
	sandbox := s.create("")
	s.do(200, "POST "+sandbox+"/exec", asCommand(commitAll)).has("exit_code", "123", "violations.0.category", "git_hidden")
	s.sh(sandbox, "true").has("violations.0", "")
}

func TestMCPKeepsACommitThatDeletesAHiddenFile(t *testing.T) {
	t.Parallel()
	cmd := trackSecret(t, mcpServer(t, "--hide", "prod.yml"))
	a := connectAgent(t, cmd)
	a.want(false, "run", asCommand(commitAll), "exit code: 0")
	a.Close()
	if code := cmd.ProcessState.ExitCode(); code != 123 {
		t.Errorf("the exit code is %d", code)
	}
	hostShell(t, cmd, "git cat-file -e HEAD:prod.yml; isolate delta commit $(ls ~/.local/state/isolate/deltas) 2>&1 | grep 'deletes prod.yml'")
}

func TestMCPTellsTheAgentOfADirectCommitThatDeletesAHiddenFile(t *testing.T) {
	t.Parallel()
	if refusedWithoutFUSE(t) {
		return
	}
	a := connectAgent(t, trackSecret(t, mcpServer(t, "--hide", "prod.yml", "--writes", "direct")))
	a.want(true, "run", asCommand(commitAll), ".*deletes prod.yml.*exit code: 123")
}
