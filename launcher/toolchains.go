package launcher

import (
	"strings"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
)

func (s *Sandbox) hostView() hostview.Host {
	return hostview.Host{Environ: s.plan.Caller.Environ, Home: s.plan.Home, Hostile: s.plan.Untrusted(), Visible: s.plan.Visible}
}

func (s *Sandbox) showToolchains() error {
	host := s.hostView()
	if !s.policy.Sandbox().Toolchains {
		s.offerVariable("PATH=" + plan.SystemPath)
		s.addView(host.Secrets())
		return nil
	}
	s.addView(host.Toolchains())

	// As the system's config it is fresh in a kept home too, and leaves
	// `git config --global` to the commands.
	const config, ignore = "/etc/gitconfig", "/etc/gitignore"
	if git := gitmeta.ReadPersonal(s.plan.Root, host.Environ, ignore); git.Config != "" && !s.plan.Visible(config) {
		s.addView(hostview.View{
			Files: []hostview.File{{Path: config, Text: git.Config}, {Path: ignore, Text: host.Read(git.IgnoreFile)}},
			Env:   []string{"GIT_CONFIG_SYSTEM=" + config}, // for a git that was built to look elsewhere
		})
	}
	return nil
}

func (s *Sandbox) addView(v hostview.View) {
	for _, dir := range v.Scratch {
		s.addScratch(dir)
	}
	for _, path := range v.Shown {
		s.plan.Add(nsinit.Mount{Kind: nsinit.Bind, Source: path, Target: path, Optional: true})
	}
	s.plan.AddLinks(v.Links)
	for _, f := range v.Masked {
		// What the user has asked to see stays as it is.
		if granted, _ := s.plan.Granted(s.plan.MountAt(f.Path).Target); !granted {
			s.plan.Add(nsinit.Mount{Kind: nsinit.Mask, Target: f.Path, Source: f.Text, Optional: true})
		}
	}
	for _, f := range v.Files {
		s.plan.Add(nsinit.Mount{Kind: nsinit.File, Target: f.Path, Source: f.Text, Optional: true})
	}
	for _, pair := range v.Env {
		s.offerVariable(pair)
	}
}

// addScratch makes a private folder where nothing else is mounted.
func (s *Sandbox) addScratch(dir string) {
	if s.plan.MountAt(dir).Target != dir {
		s.plan.Add(nsinit.Mount{Kind: nsinit.Scratch, Target: dir, Mode: 0o755, Optional: true})
	}
}

// offerVariable sets a variable that the policy has not set or passed itself.
func (s *Sandbox) offerVariable(pair string) {
	name, value, _ := strings.Cut(pair, "=")
	if !s.policy.NamesVariable(name) && (name == "PATH" || s.plan.Env.Get(name) == "") {
		s.plan.Env.Set(name, value)
	}
}
