package e2e

import "testing"

func TestMCPNamesPlantedSettingsAndCallsThemNoDenial(t *testing.T) {
	t.Parallel()
	a := connectAgent(t, mcpServer(t))
	a.want(false, "run", `{"command": "mkdir -p a/.zed; echo [] > a/.zed/tasks.json; false"}`, `note: \S+/a/.zed/tasks.json was changed`)
	a.want(false, "run", `{"command": "true"}`, "exit code: 0")
}

func TestServeNamesPlantedSettingsWhenTheyReachTheHost(t *testing.T) {
	t.Parallel()
	direct := serve(t)
	sandbox := direct.create("")
	direct.sh(sandbox, "mkdir a; echo true > a/.envrc").has("violations.0.category", "autorun", "violations.0.target", ".*/a/.envrc")
	direct.sh(sandbox, "echo true > a/other").has("violations.0", "")
	direct.do(200, "PUT "+sandbox+"/file?path=.mcp.json", "{}")
	direct.do(200, "DELETE "+sandbox, "").has("violations.0.target", ".*/.mcp.json", "violations.1", "")
	direct.do(200, "GET /api/audit?event_type=violation", "").has("entries.0", ".*autorun.*envrc.*", "entries.1", ".*autorun.*mcp.json.*")

	deferred := serve(t, "--writes", "apply")
	merged, dropped := deferred.create(""), deferred.create("")
	deferred.sh(merged, "echo true > .envrc")
	deferred.sh(dropped, "echo {} > .mcp.json")
	deferred.do(200, "POST "+dropped+"/discard", "").has("violations.0", "")
	deferred.do(200, "POST "+merged+"/commit", "").has("violations.0.category", "autorun", "violations.1", "")
}
