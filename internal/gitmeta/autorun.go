package gitmeta

import "strings"

// autorunFiles make programs other than git run commands unasked. They are project
// files that commands have good reason to edit, so a change is only pointed out.
var autorunFiles = [...]string{
	".envrc", "mise.toml", ".mise.toml",
	".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook-local.yml",
	".vscode/tasks.json", ".vscode/settings.json", ".vscode/mcp.json", ".devcontainer/devcontainer.json", ".zed/settings.json",
	".mcp.json", ".claude/settings.json", ".claude/settings.local.json", ".codex/config.toml", ".gemini/settings.json",
	".cursor/mcp.json", ".cursor/hooks.json", "opencode.json", ".aider.conf.yml",
}

// autorunDigests visits those that exist in root.
func autorunDigests(root string, visit func(path, digest string)) {
	absent := ""
	for _, name := range autorunFiles {
		if dir, _, nested := strings.Cut(name, "/"); nested && (dir == absent || !exists(root+"/"+dir)) {
			absent = dir
		} else if path := root + "/" + name; exists(path) {
			text, err := readText(path)
			if err != nil {
				text = stampOf(path)
			}
			visit(path, digest(text))
		}
	}
}

func (g *Guard) surveyAutorun(root string) {
	autorunDigests(root, func(path, digest string) { g.set(factAutorun, path, digest) })
}

func (c *check) autorun() {
	autorunDigests(c.root(), func(path, digest string) {
		if digest != c.get(factAutorun, path) {
			c.set(factAutorun, path, digest)
			c.warn(path)
		}
	})
}

func (c *check) warn(path string) {
	c.findings = append(c.findings, Finding{Path: path, Warning: true,
		Detail: path + " was changed, and programs on the host run what it says without asking", Hint: "read it before you go on"})
}
