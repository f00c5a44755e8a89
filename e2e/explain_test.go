package e2e

import (
	"os"
	"strings"
	"testing"
)

func TestTheFirstFailureOnATerminalMentionsExplain(t *testing.T) {
	term := newTerminal(t)
	for _, c := range []struct {
		line     string
		mentions bool
	}{
		{"isolate run -- true", false},
		{"isolate run -- false 2>&1 | cat", false},
		{"isolate run -- false", true},
		{"isolate run -- false", false},
		{"mkdir other && cd other && isolate run -- false", true},
	} {
		if out := term.say(c.line+"; echo end$((1+1))\n", `end2\s+host> `); strings.Contains(out, "--explain") != c.mentions {
			t.Errorf("%s gave %q", c.line, out)
		}
	}
}

func TestOnlyTheServersOwnPolicyExplains(t *testing.T) {
	t.Parallel()
	outside := t.TempDir() + "/file"
	must(t, os.WriteFile(outside, nil, 0o644))
	serve(t).do(403, "POST /api/sandboxes", `{"policy": {"sandbox": {"explain": true}}}`)

	s := serve(t, "--explain")
	sandbox := s.create("")
	for range 2 {
		s.sh(sandbox, "! cat "+outside).has("violations.0.target", outside, "violations.0.hint", "allow it with: --ro "+outside)
		s.sh(sandbox, "true").has("violations", `\[\]`)
	}
	s.sh(s.create(`{"sandbox": {"explain": false}}`), "! cat "+outside).has("violations", `\[\]`)
}

func TestMCPKeepsExplanationsFromTheModel(t *testing.T) {
	t.Parallel()
	cmd := mcpServer(t, "--explain")
	outside := t.TempDir() + "/file"
	must(t, os.WriteFile(outside, nil, 0o644))
	a := connectAgent(t, cmd)
	a.want(false, "run", `{"command": "cat `+outside+` 2>/dev/null"}`, `exit code: 1\s*$`)
	list := isolate(t, "audit", "list", "--event", "permission_denied")
	list.Env = cmd.Env
	if out, err := list.Output(); !strings.Contains(string(out), outside) {
		t.Errorf("the log has %q, and gave %v", out, err)
	}
}
