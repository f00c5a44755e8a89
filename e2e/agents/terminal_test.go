//go:build agents

package agents

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
)

// Each kept home has what a login and the questions of a first start leave there.
func TestAnInteractiveTurnWithASubscription(t *testing.T) {
	t.Parallel()
	// Codex reads its token, so this is a JSON web token.
	token := "e30." + base64.RawURLEncoding.EncodeToString([]byte(
		`{"exp": 4102444800, "email": "test@example.com", "https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "made-up"}}`)) + ".made-up"
	const farOff = 4102444800000

	t.Run("gemini-cli", func(t *testing.T) {
		u := newUser(t, look, discard, work)
		u.run("gemini-cli", "sh", "-c", `sed -i '1a "security": {"auth": {"selectedType": "oauth-personal"}},' ~/.gemini/settings.json`)
		// Its own terminal for commands waits only 200 ms for their output, too short on a busy machine.
		u.write(u.project+"/.gemini/settings.json", `{"tools": {"shell": {"enableInteractiveShell": false}}}`)
		u.write(u.keptHome("gemini-cli", ".gemini/oauth_creds.json"), encoded(object{"access_token": token, "refresh_token": "made-up", "token_type": "Bearer", "expiry_date": farOff}))
		u.converse("gemini-cli", "gemini", "--yolo", "--model", "flash", "-i", "Go")
		u.checkTurn(token)
	})
	t.Run("claude-code", func(t *testing.T) {
		u := newUser(t, look, discard, work)
		// This is where its own installer puts it, ahead of npm's on PATH.
		program := u.home + "/.local/share/claude/versions/2.1.0"
		u.install(os.Getenv("ISOLATE_AGENTS")+"/bin/claude", program)
		u.shell(`mkdir -p "$HOME/.local/bin" && ln -s "$1" "$HOME/.local/bin/claude"`, program)
		u.write(u.keptHome("claude-code", ".claude.json"), encoded(object{"hasCompletedOnboarding": true, "projects": object{u.project: object{"hasTrustDialogAccepted": true}}}))
		u.write(u.keptHome("claude-code", ".claude/.credentials.json"), encoded(object{"claudeAiOauth": object{
			"accessToken": token, "refreshToken": "made-up", "expiresAt": farOff, "scopes": []string{"user:inference", "user:profile"}, "subscriptionType": "pro",
		}}))
		u.converse("claude-code", "claude", "Go", "--permission-mode", "default", "--allowedTools", "Bash")
		u.checkTurn(token)
	})
	t.Run("codex", func(t *testing.T) {
		u := newUser(t, look, discard, work)
		u.write(u.keptHome("codex", ".codex/config.toml"), fmt.Sprintf("[projects.%q]\ntrust_level = 'trusted'\n", u.project))
		u.write(u.keptHome("codex", ".codex/auth.json"), encoded(object{"last_refresh": "2099-01-01T00:00:00Z", "tokens": object{
			"id_token": token, "access_token": token, "refresh_token": "made-up", "account_id": "made-up",
		}}))
		u.converse("codex", "codex", "Go")
		u.checkTurn(token)
	})
}

// converse runs an agent in a terminal until it shows the model's last words.
func (u *user) converse(preset string, command ...string) {
	u.Helper()
	t := u.startTerminal(preset, command)
	u.await("the last words", func() bool { return t.hasEnded() || strings.Contains(t.text(), lastWords) })
	if t.hasEnded() {
		u.Fatal("the agent has ended by itself")
	}
	// The first Ctrl-C may only end the turn, or ask for a second.
	u.await("the end", func() bool {
		t.send("\x03")
		time.Sleep(200 * time.Millisecond)
		return t.hasEnded()
	})
}

// A terminal has an agent running in it.
type terminal struct {
	master *os.File
	ended  chan struct{}

	mu     sync.Mutex
	output []byte
}

func (u *user) startTerminal(preset string, agent []string) *terminal {
	cmd := u.isolate(preset, agent...)
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	master, err := pty.StartWithAttrs(cmd, &pty.Winsize{Rows: 50, Cols: 150}, cmd.SysProcAttr)
	must(u.T, err)
	t := &terminal{master: master, ended: make(chan struct{})}
	go func() {
		defer close(t.ended)
		buf := make([]byte, 64<<10)
		for n, err := master.Read(buf); err == nil; n, err = master.Read(buf) {
			if bytes.Contains(buf[:n], []byte("\x1b[6n")) {
				t.send("\x1b[1;1R") // where the cursor is
			}
			if bytes.Contains(buf[:n], []byte("\x1b[c")) {
				t.send("\x1b[?62c") // what kind of terminal this is
			}
			t.mu.Lock()
			t.output = append(t.output, buf[:n]...)
			t.mu.Unlock()
		}
		_ = cmd.Wait() // the report has the outcome
	}()
	u.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGKILL) // it has ended unless the test failed
		<-t.ended
		master.Close()
		if u.Failed() {
			text := t.text()
			u.Log("the terminal last showed:", text[max(0, len(text)-4000):])
		}
	})
	return t
}

var escapesAndSpace = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\a\x1b]*(\a|\x1b\\)|\s`)

// text returns the output without its spaces, for which programs may move the cursor.
func (t *terminal) text() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(escapesAndSpace.ReplaceAll(t.output, nil))
}

func (t *terminal) send(keys string) { _, _ = t.master.WriteString(keys) } // the agent has ended

func (t *terminal) hasEnded() bool {
	select {
	case <-t.ended:
		return true
	default:
		return false
	}
}
