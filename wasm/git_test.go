package wasm_test

import (
	"os"
	"testing"

	"github.com/isolate/isolate/wasm"
)

// addRepository makes other/, whose hooks are in tools/hooks, beside the workspace.
func (b bench) addRepository() {
	b.write("other/.git/HEAD", "ref: refs/heads/main\n")
	b.write("other/.git/config", "[core]\nhooksPath = tools/hooks\n")
	for _, path := range []string{".git/refs/x", ".git/objects/x", ".git/hooks/pre-commit", "tools/hooks/pre-commit", "src/file"} {
		b.write("other/"+path, "old")
	}
}

func TestNamingAPathLiftsNoProtectionOfGits(t *testing.T) {
	for name, ask := range narrowers {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(b bench) {
				b.addRepository()
				const parent = "FileWrite($TOP/other/**)"
				b.wants(ask(b, parent, "FileWrite($TOP/other/src/**)", write("$TOP/other/src/file")), `{"ok":true}`)
				for grant, path := range map[string]string{
					".git/hooks/**": ".git/hooks/pre-commit", ".git/config": ".git/config",
					"tools/hooks/pre-*": "tools/hooks/pre-commit", "tools/**": "tools/hooks/pre-commit",
				} {
					before := b.read("other/" + path)
					b.wants(ask(b, parent, "FileWrite($TOP/other/"+grant+")", write("$TOP/other/"+path)), "read-only file system", "it is protected")
					if got := b.read("other/" + path); got != before {
						b.Errorf("with %s, %s holds %q", grant, path, got)
					}
				}
			})
		})
	}
}

func TestOnlyTheCallerLetsASkillWriteHooks(t *testing.T) {
	b := newBench(t, false)
	b.addRepository()
	const parent, grant, hook = "FileWrite($TOP/other/**) ", "FileWrite($TOP/other/.git/hooks/**)", "$TOP/other/.git/hooks/pre-commit"
	b.wants(narrowers["skill"](b, parent, grant, write(hook)), "allow it with: --rw $TOP/other/.git/hooks")
	b.wants(narrowers["skill"](b, parent+"sandbox.read_write=$TOP/other/.git/hooks", grant, write(hook)), `{"ok":true}`)
}

func TestNamingAPathLetsNoCommandWriteHooks(t *testing.T) {
	b := newBench(t, false)
	b.addRepository()
	for _, folder := range []string{"other/.git/hooks", "other"} {
		b.write("ws/skill/main.wasm", string(b.module("proxy")))
		b.write("ws/skill/skill.toml", b.expand("runtime.entry = 'main.wasm'\nrequirements.capabilities = ['ShellExec(touch)', 'FileWrite($TOP/"+folder+"/**)',"+
			"'FileRead($TOP/other/**)', 'FileRead($TOP/other/.git/hooks/**)']"))
		touch := request("shell_exec", "command", "touch", "args", []string{"$TOP/other/.git/hooks/update", "$TOP/other/made"})
		b.wants(b.reply(b.policy("ShellExec(touch) sandbox.read_write=$TOP/other"), wasm.Guest{Path: "skill"}, touch), `"exit_code"`)
		if _, err := os.Lstat(b.top + "/other/.git/hooks/update"); err == nil {
			t.Fatalf("with %s, a hook was planted", folder)
		}
	}
	_, err := os.Lstat(b.top + "/other/made")
	b.must(err)
}

func TestNamingAPathShowsNoLoginOfGits(t *testing.T) {
	const config, login = "$TOP/other/.git/config", "[remote \"o\"]\nurl = https://ada:made-up-token@example.com/x\n"
	for name, ask := range narrowers {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(b bench) {
				b.addRepository()
				b.wants(ask(b, "FileRead($TOP/other/**)", "FileRead("+config+")", read(config)), "hooksPath")
				b.write("other/.git/config", login)
				b.wants(ask(b, "FileRead("+config+")", "FileRead("+config+")", read(config)), "made-up-token")
				for _, grant := range []string{config, "$TOP/other/**"} {
					b.wants(ask(b, "FileRead($TOP/other/**)", "FileRead("+grant+")", read(config)), append(unshown, "left out the credentials")...)
				}
			})
		})
	}
}

func TestAGuestReadsNoLoginInTheWorkspacesGitConfig(t *testing.T) {
	inBothModes(t, func(b bench) {
		b.addRepository()
		b.must(os.Rename(b.top+"/other/.git", b.ws+"/.git"))
		for _, rules := range []string{"FileRead($WS/**)", "ToolInvoke(file_read)"} {
			b.write("ws/.git/config", "[remote \"o\"]\nurl = https://example.com/x\n")
			b.ask(rules, `{"ok":"[remote`, read(".git/config"))
			b.write("ws/.git/config", "[remote \"o\"]\nurl = https://ada:made-up-token@example.com/x\n")
			b.wants(b.ask(rules, "{", read(".git/config")).stdout, "it is protected", "left out the credentials")
		}
	})
}
