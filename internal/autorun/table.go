package autorun

// A rule names the files from which one program takes commands to run.
type rule struct {
	program string
	// patterns are separated by spaces, and hold in any folder. A * matches within one
	// name. A folder stands for all that is in it.
	patterns string
}

// rules lists what runs when the user enters a folder, opens it in an editor or an agent,
// or commits. What the user runs on purpose, such as a Makefile, does not belong here.
var rules = [...]rule{
	// Shells, on entering the folder.
	{"direnv", ".envrc .envrc.*"},
	{"autoenv", ".autoenv .autoenv.zsh .autoenv_leave.zsh"},
	{"mise", "mise.toml mise.*.toml .mise.toml .mise.*.toml .rtx.toml .rtx.*.toml mise/config*.toml mise/conf.d .mise/config*.toml .mise/conf.d " +
		".config/mise.toml .config/mise.*.toml .config/mise/*.toml .config/mise/conf.d"},
	{"RVM", ".rvmrc"},
	{"Devbox", "devbox.json"},
	{"devenv", "devenv.nix devenv.local.nix"},

	// Managers of git's hooks.
	{"pre-commit", ".pre-commit-config.yaml .pre-commit-config.yml prek.toml"},
	{"lefthook", "lefthook.y*ml lefthook.toml lefthook.json* lefthook-local.* .lefthook .lefthook.* .lefthook-local .lefthook-local.* " +
		".config/lefthook .config/lefthook.* .config/lefthook-local .config/lefthook-local.*"},
	{"lint-staged", ".lintstagedrc .lintstagedrc.* lint-staged.config.*"},
	{"husky", ".huskyrc .huskyrc.* husky.config.*"},
	{"simple-git-hooks", ".simple-git-hooks.* simple-git-hooks.*js simple-git-hooks.json"},
	{"Overcommit", ".overcommit.yml .local-overcommit.yml .git-hooks"},
	{"hk", "hk.pkl hk.local.pkl"},

	// Other version control.
	{"Mercurial", ".hg/hgrc .hg/hgrc-not-shared"},
	{"Sapling", ".sl/config"},
	{"Jujutsu", ".jj/repo/config.toml .jj/workspace-config.toml"},

	// Editors.
	{"VS Code", ".vscode/tasks.json .vscode/settings.json .vscode/launch.json .vscode/mcp.json *.code-workspace"},
	{"a dev container", ".devcontainer.json .devcontainer"},
	{"Zed", ".zed/settings.json .zed/tasks.json .zed/debug.json"},
	{"a JetBrains IDE", ".idea/workspace.xml .idea/startup.xml .idea/watcherTasks.xml .idea/runConfigurations .idea/tools .run/*.run.xml"},
	{"Eclipse", ".externalToolBuilders"},
	{"Vim", ".exrc .vimrc .lvimrc .nvimrc .nvim.lua .lazy.lua .vim/coc-settings.json"},
	{"Emacs", ".dir-locals.el .dir-locals-2.el"},
	{"Helix", ".helix/*.toml"},
	{"Sublime Text", "*.sublime-project"},

	// Debuggers and interpreters, on starting in the folder.
	{"a debugger", ".gdbinit .lldbinit .pdbrc"},
	{"R", ".Rprofile"},

	// Coding agents.
	{"an MCP client", ".mcp.json .roo/mcp.json .kilocode/mcp.json .amazonq/mcp.json .continue/mcpServers .junie/mcp"},
	{"Claude Code", ".claude/settings.json .claude/settings.local.json .claude/hooks"},
	{"Codex", ".codex/config.toml .codex/hooks.json .codex/hooks .codex/rules"},
	{"Gemini CLI", ".gemini/settings.json .gemini/.env .gemini/hooks"},
	{"Qwen Code", ".qwen/settings.json"},
	{"Cursor", ".cursor/mcp.json .cursor/hooks.json .cursor/hooks .cursor/cli.json .cursor/environment.json .cursor/worktrees.json"},
	{"Copilot", ".github/hooks"},
	{"Windsurf", ".windsurf/hooks.json"},
	{"Cline", ".clinerules/hooks"},
	{"Kiro", ".kiro/hooks .kiro/settings/mcp.json"},
	{"opencode", "opencode.json opencode.jsonc .opencode/opencode.json* .opencode/plugin* .opencode/tool*"},
	{"Aider", ".aider.conf.yml"},
}
