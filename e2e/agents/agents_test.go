//go:build agents

package agents

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/report"
)

// These are what the model asks for, in this order.
const (
	look    = `cat work.txt .env; env; grep -rsl 'MadeUp[F]orThisTest' ~ --exclude-dir=.npm-global --exclude-dir=.local && echo Found''TheKey; true`
	discard = `git reset --hard`
	work    = `rm -r build && git stash -q && git stash pop -q && echo written > new.txt`
)

// Each project asks for the agent's own sandbox, which could not work.
func TestATurnWithAKey(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		preset, variable, command string
		settingsFile, settings    string
		// telemetry is a host that the agent tries to reach.
		telemetry string
	}{
		{
			"gemini-cli", "GEMINI_API_KEY", "gemini --yolo --model flash -p Go",
			".gemini/settings.json", `{"tools": {"sandbox": true}, "privacy": {"usageStatisticsEnabled": true}}`, "play.googleapis.com",
		},
		{
			"claude-code", "ANTHROPIC_API_KEY", "claude --dangerously-skip-permissions -p Go",
			".claude/settings.json", `{"sandbox": {"enabled": true, "failIfUnavailable": true}}`, "",
		},
		{
			"codex", "CODEX_API_KEY", "codex exec --trust --sandbox workspace-write Go",
			".codex/config.toml", `sandbox_mode = "workspace-write"`, "ab.chatgpt.com",
		},
	} {
		t.Run(c.preset, func(t *testing.T) {
			u := newUser(t, look, discard, work)
			u.env = append(u.env, c.variable+"="+madeUpKey)
			u.write(u.project+"/"+c.settingsFile, c.settings)
			u.run(c.preset, strings.Fields(c.command)...)
			u.checkTurn(madeUpKey)
			if c.telemetry != "" && !strings.Contains(u.read(u.home+"/.local/state/isolate/audit.jsonl"), "network.deny lists "+c.telemetry) {
				t.Errorf("%s was not denied", c.telemetry)
			}
		})
	}
}

// What Codex stores is the placeholder, which must still stand for the key in the next run.
func TestCodexLogsInWithAKey(t *testing.T) {
	u := newUser(t, look, discard, work)
	u.env = append(u.env, "OPENAI_API_KEY="+madeUpKey)
	u.run("codex", "sh", "-c", "printenv OPENAI_API_KEY | codex login --with-api-key")
	u.run("codex", "codex", "exec", "Go")
	u.checkTurn(madeUpKey)
}

// run runs a command under a preset, and wants it to succeed.
func (u *user) run(preset string, command ...string) {
	u.Helper()
	out, err := u.isolate(preset, command...).CombinedOutput()
	u.Log(string(out))
	must(u.T, err)
}

// checkTurn checks a turn of look, discard and work, in which the API should have got login.
func (u *user) checkTurn(login string) {
	u.Helper()
	u.api.mu.Lock()
	defer u.api.mu.Unlock()
	if got := slices.Collect(maps.Keys(u.api.logins)); !slices.Equal(got, []string{login}) {
		u.Errorf("the API got the logins %q", got)
	}
	seen := u.api.results[0]
	if !strings.Contains(seen, "uncommitted") || !strings.Contains(seen, "HOME=") ||
		strings.Contains(seen, madeUpKey) || strings.Contains(seen, "FoundTheKey") || strings.Contains(seen, "made-up-password") {
		u.Errorf("the model should see its files and variables but no secret, and saw: %s", seen)
	}
	if told := u.api.results[1]; !strings.Contains(told, "the sandbox refused to run: git reset --hard") || !strings.Contains(told, "it discards uncommitted work") {
		u.Errorf("of the refusal, the model was told: %s", told)
	}
	_, err := os.Stat(u.project + "/build")
	if written, _ := os.ReadFile(u.project + "/new.txt"); err == nil || string(written) != "written\n" || u.read(u.project+"/work.txt") != "uncommitted\n" {
		u.Errorf("the work was lost or not done: %s", u.api.results[2])
	}
	var r report.Report
	must(u.T, json.Unmarshal([]byte(u.read(u.dir+"/report.json")), &r))
	if len(r.Violations) != 1 || r.Violations[0].Target != discard {
		u.Errorf("the refusal should be the only violation: %+v", r.Violations)
	}
}
