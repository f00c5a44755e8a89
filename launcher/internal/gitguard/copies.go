package gitguard

import (
	"path/filepath"
	"slices"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/gitguard/private"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/policy"
)

// copyable lists what commands could write but for git's protections, and get a copy of.
type copyable struct {
	configs, hooks []string
	// mayWrite says what the file rules allow.
	mayWrite func(path string) bool
}

// findCopyable must come before the protections are added to l. heldBack is the result of
// shareGitFolder.
func findCopyable(l *plan.Plan, survey *gitmeta.Guard, heldBack string, level func(string) policy.Level) copyable {
	c := copyable{mayWrite: func(path string) bool { return level(path) == policy.LevelWrite }}
	wanted := func(path string) bool {
		r, err := hostpath.Resolve(path)
		return err == nil && r.Missing == "" && r.Path == path && c.mayWrite(path) &&
			(l.Writable(path) && survey.Covers(path) || heldBack != "" && hostpath.Within(path, heldBack))
	}
	for _, file := range survey.ConfigFiles() {
		if !gitmeta.IsRepositoryConfig(file) || !wanted(file) || !c.mayWrite(filepath.Dir(file)) || survey.Covers(filepath.Dir(file)) {
			continue
		}
		c.configs = append(c.configs, file)
		if hooks := filepath.Dir(file) + "/hooks"; filepath.Base(file) == "config" && wanted(hooks) {
			c.hooks = append(c.hooks, hooks)
		}
	}
	// Other folders of hooks are tracked, and an edit to them must fail rather than be lost.
	// Husky writes its own subfolder at each install.
	for _, path := range survey.Protected {
		if filepath.Base(path) != ".husky" || slices.Contains(c.hooks, path) || slices.Contains(c.hooks, path+"/_") {
			continue
		}
		if wanted(path + "/_") {
			c.hooks = append(c.hooks, path+"/_")
		} else if wanted(path) {
			c.hooks = append(c.hooks, path)
		}
	}
	slices.Sort(c.configs)
	return c
}

// ForgoCopies makes [Guard.AddCopies] add none, so the configs and hooks stay read-only.
func (g *Guard) ForgoCopies() {
	if g != nil {
		g.copyable.configs, g.copyable.hooks = nil, nil
	}
}

// AddCopies gives commands their own copies of the configs and hooks that are read-only. It
// must follow the file rules, which go on protecting the host's files beneath the copies.
func (g *Guard) AddCopies(l *plan.Plan) {
	if g == nil {
		return
	}
	g.copies = private.New(g.recorder.Notify)
	for _, file := range g.copyable.configs {
		mask := ""
		if i := slices.IndexFunc(g.survey.Redacted, func(r gitmeta.Redacted) bool { return r.Path == file }); i >= 0 {
			mask = g.survey.Redacted[i].Text
		}
		hidden, _ := hiddenWorktrees(l, file)
		g.copies.AddConfig(l, file, mask, len(hidden) > 0)
	}
	for _, dir := range g.copyable.hooks {
		g.copies.AddHooks(l, dir, g.copyable.mayWrite)
	}
}

// Attach connects the guard to the sandbox's copies. It must follow the back end's Setup.
func (g *Guard) Attach(b backend.Backend) {
	if g != nil {
		g.backend = b
		g.copies.Attach(b)
	}
}

// CommandEnded must follow each command that was started. With carry, the harmless settings
// reach the host now, and not only at [Guard.Settle].
func (g *Guard) CommandEnded(carry bool) {
	if g == nil {
		return
	}
	g.copies.AwaitOpen()
	if carry {
		g.copies.Carry(false)
	}
}

// Settle carries the harmless settings to the host and names what else commands changed in
// their copies, once the sandbox has ended. mode is what became of the workspace's writes.
func (g *Guard) Settle(mode policy.WriteMode) {
	if g == nil || g.copies == nil {
		return
	}
	if mode != policy.WritesDiscard {
		g.copies.Carry(mode == policy.WritesKeep)
		g.copies.NameHooks()
	}
	g.copies.Close()
	if g.gitMayHaveDied.Load() && mode != policy.WritesKeep && mode != policy.WritesDiscard {
		for _, file := range g.copyable.configs {
			clearGCLock(filepath.Dir(file))
		}
	}
}
