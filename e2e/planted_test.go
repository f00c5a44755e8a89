package e2e

import "testing"

func TestMCPNamesPlantedSettingsAndCallsThemNoDenial(t *testing.T) {
	t.Parallel()
	a := connectAgent(t, mcpServer(t))
	a.want(false, "run", `{"command": "mkdir -p a/.zed; echo [] > a/.zed/tasks.json; false"}`, `note: \S+/a/.zed/tasks.json was changed`)
	a.want(false, "run", `{"command": "true"}`, "exit code: 0")
}
