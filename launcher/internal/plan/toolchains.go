package plan

import (
	"strings"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/nsinit"
)

// HostView returns the host as a source of toolchains and caches for this sandbox.
func (l *Plan) HostView() hostview.Host {
	return hostview.Host{Environ: l.Caller.Environ, Home: l.Home, Hostile: l.Untrusted(), Visible: l.Visible}
}

// AddToolchains shows the user's toolchains, with copies of their harmless settings.
func (l *Plan) AddToolchains() {
	host := l.HostView()
	switch wanted := l.Policy.Sandbox().Toolchains; {
	case l.System != nil && !wanted:
		return
	case l.System != nil: // it has its own, but git still needs the user's name
	case !wanted:
		l.offerVariable("PATH=" + SystemPath)
		l.addView(host.Secrets())
		return
	default:
		l.addView(host.Toolchains())
	}

	if git := l.gitSettings(); !l.Visible(gitConfig) {
		for name, text := range git.Included {
			l.Add(nsinit.Mount{Kind: nsinit.File, Target: "/etc/" + name, Source: text, Optional: true})
		}
		l.addView(hostview.View{
			Files: []hostview.File{{Path: gitConfig, Text: git.Config}, {Path: GitIgnore, Text: host.Read(git.IgnoreFile)}},
			Env:   []string{"GIT_CONFIG_SYSTEM=" + gitConfig}, // for a git that was built to look elsewhere
		})
	}
}

// The user's git settings are shown as the system's. There they are fresh in a kept home too,
// and leave `git config --global` to the commands.
const gitConfig = "/etc/gitconfig"

// GitIgnore is the copy of the user's ignore rules, which that config names.
const GitIgnore = "/etc/gitignore"

// AddGitConfig adds text to the system's git config inside.
func (l *Plan) AddGitConfig(text string) {
	m := nsinit.Mount{Kind: nsinit.File, Target: gitConfig, Source: text}
	if earlier := l.MountAt(gitConfig); earlier.Kind == nsinit.File {
		m.Source = earlier.Source + "\n" + text
	} else if l.Visible(gitConfig) {
		m.Kind, m.Optional, m.Source = nsinit.Mask, true, l.HostView().Read(gitConfig)+"\n"+text
	}
	l.Add(m)
	l.offerVariable("GIT_CONFIG_SYSTEM=" + gitConfig)
}

func (l *Plan) gitSettings() gitmeta.Personal {
	return gitmeta.ReadPersonal(l.Root, l.Caller.Environ, GitIgnore, l.Visible)
}

// SkippedCommitSteps returns what the user's git config asks of a commit, and git inside leaves
// out without a word.
func (l *Plan) SkippedCommitSteps() gitmeta.CommitSteps {
	steps := l.gitSettings().OnCommit
	if l.MountAt(gitConfig).Kind == nsinit.File {
		steps.Filters = nil
		if l.Visible(steps.Hooks) {
			steps.Hooks = ""
		}
	}
	return steps
}

func (l *Plan) addView(v hostview.View) {
	for _, dir := range v.Scratch {
		l.addToolScratch(dir)
	}
	for _, path := range v.Shown {
		l.Add(nsinit.Mount{Kind: nsinit.Bind, Source: path, Target: path, Optional: true})
	}
	l.AddLinks(v.Links)
	for _, f := range v.Masked {
		// What the user has asked to see stays as it is.
		if granted, _ := l.Granted(l.MountAt(f.Path).Target); !granted {
			l.Add(nsinit.Mount{Kind: nsinit.Mask, Target: f.Path, Source: f.Text, Optional: true})
		}
	}
	for _, f := range v.Files {
		l.Add(nsinit.Mount{Kind: nsinit.File, Target: f.Path, Source: f.Text, Optional: true})
	}
	for _, pair := range v.Env {
		l.offerVariable(pair)
	}
}

// addToolScratch makes a private folder where nothing else is mounted.
func (l *Plan) addToolScratch(dir string) {
	if l.MountAt(dir).Target != dir {
		l.Add(nsinit.Mount{Kind: nsinit.Scratch, Target: dir, Mode: 0o755, Optional: true})
	}
}

// offerVariable sets a variable that the policy has not set or passed itself.
func (l *Plan) offerVariable(pair string) {
	name, value, _ := strings.Cut(pair, "=")
	if !l.Policy.NamesVariable(name) && (name == "PATH" || l.Env.Get(name) == "") {
		l.Env.Set(name, value)
	}
}
