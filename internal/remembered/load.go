package remembered

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

const (
	keyRoot = "sandbox.root"
	keySet  = "env.set"
)

// A Run is what one command line asks for.
type Run struct {
	Caller site.Caller
	// Base and Layers are the result of [policy.LoadLayers] for the run's preset and file.
	Base   *policy.Policy
	Layers []policy.Layer
	// Preset is set if --preset gave the first layer. NamedFile is set if --policy gave
	// the others, which are otherwise the default file's.
	Preset, NamedFile bool
	Flags             []policy.Setting
	// Warn is given messages that are safe to print.
	Warn func(string)
}

// Alone returns the run's policy, with nothing remembered.
func (run Run) Alone() (*policy.Policy, error) { return run.withFlags(run.Base) }

func (run Run) withFlags(base *policy.Policy) (*policy.Policy, error) {
	p, warnings, err := site.WithFlags(base, run.Caller, run.Flags)
	for _, warning := range warnings {
		run.Warn(warning)
	}
	return p, err
}

// layers sorts the run's layers by where they came from.
func (run Run) layers() (preset, named, usual []policy.Layer) {
	files := run.Layers
	if run.Preset {
		preset, files = files[:1:1], files[1:]
	}
	if run.NamedFile {
		return preset, files, nil
	}
	return preset, nil, files
}

// start returns the folder from which a record is looked for: the workspace that the run
// names, if it does, and else the current folder.
func (run Run) start() (dir string, named bool, err error) {
	root := run.Base.Sandbox().Root
	for _, flag := range run.Flags {
		if flag.Key == keyRoot {
			p, err := policy.Default().With(flag)
			if err != nil {
				return "", false, err
			}
			root = p.Sandbox().Root
		}
	}
	if !filepath.IsAbs(root) {
		return run.Caller.Dir, false, nil
	}
	r, err := hostpath.Resolve(root)
	return r.Path, true, err
}

// Load returns the run's policy on top of what its workspace remembers, and that record,
// which is nil if there is none. A record that cannot be trusted or applied is an error.
func Load(run Run) (*policy.Policy, *Record, error) {
	r, err := find(run)
	if err != nil {
		return nil, nil, err
	}
	if r == nil {
		p, err := run.Alone()
		return p, nil, err
	}
	if identity, err := identify(r.Workspace); err != nil {
		return nil, nil, err
	} else if identity != r.Identity {
		return nil, nil, fmt.Errorf("%s is a new folder, and a policy is remembered for the one that was there before: %s\n  replace it by giving your flags again, with: isolate run --remember\n%s",
			report.Printable(r.Workspace), r.commandLine(), r.forgetHint())
	}
	p, err := r.apply(run)
	return p, r, err
}

func find(run Run) (*Record, error) {
	s, err := list()
	if err != nil || len(s.names) == 0 {
		return nil, err
	}
	dir, _, err := run.start()
	if workspace := s.nearest(dir); err == nil && workspace != "" {
		return s.read(workspace)
	}
	return nil, err
}

// apply returns the policy of a run: r's preset, its copy or else the default file, and
// its flags; then the run's own preset, file and flags.
func (r *Record) apply(run Run) (*policy.Policy, error) {
	if err := r.checkPaths(); err != nil {
		return nil, err
	}
	preset, named, usual := run.layers()
	if len(r.Policy) > 0 {
		usual = nil
	}
	// A remembered value would otherwise win over a variable that the run passes.
	flags := slices.DeleteFunc(slices.Clone(r.Flags), func(old Flag) bool {
		return slices.ContainsFunc(run.Flags, old.replacedBy)
	})
	p, err := r.policy(run, usual, flags)
	if err != nil {
		return nil, err
	}
	if p, err = p.WithLayers(slices.Concat(preset, named)...); err != nil {
		return nil, err
	}
	return run.withFlags(p)
}

// policy returns what r remembers, rooted so that its rules keep their meaning.
func (r *Record) policy(run Run, usual []policy.Layer, flags []Flag) (*policy.Policy, error) {
	own, err := r.replay(policy.Default(), run.Caller, nil, flags)
	if err != nil {
		return nil, err
	}
	base := policy.Default()
	if pin, err := r.decidesRoot(run, own); err != nil {
		return nil, err
	} else if pin {
		if base, err = base.With(policy.Setting{Key: keyRoot, Value: r.Workspace}); err != nil {
			return nil, err
		}
	}
	return r.replay(base, run.Caller, usual, flags)
}

// decidesRoot reports whether r's workspace is the run's, which may name another.
// Within it, only a repository is a workspace of its own, and only if own has no rules
// for files: a command may have made that .git, to shift them.
func (r *Record) decidesRoot(run Run, own *policy.Policy) (bool, error) {
	dir, named, err := run.start()
	if err != nil {
		return false, err
	}
	hasRules := len(patterns(own)) > 0
	if named {
		if hasRules && dir != r.Workspace {
			return false, fmt.Errorf("the file rules remembered for %s would miss in %s, a workspace within it\n  use the outer one with: --root %s\n  or give the inner one a policy of its own with: --remember",
				report.Printable(r.Workspace), report.Printable(dir), danger.Quote(r.Workspace))
		}
		return dir == r.Workspace, nil
	}
	inner := site.TopLevel(dir)
	if inner == r.Workspace || !hostpath.Within(inner, r.Workspace) {
		return true, nil
	}
	if hasRules {
		run.Warn(fmt.Sprintf("the workspace is %s, whose file rules are remembered, and not the repository %s within it\n  give that a policy of its own with: --root %s --remember",
			report.Printable(r.Workspace), report.Printable(inner), danger.Quote(inner)))
	}
	return hasRules, nil
}

// patterns returns those of p that start at the workspace.
func patterns(p *policy.Policy) (all []string) {
	for _, rule := range p.Rules() {
		all = append(all, rule.Pattern)
	}
	if masks := p.MasksAsRules(); masks != nil {
		all = append(all, patterns(masks)...)
	}
	return all
}

// replay applies r's preset and copy, the layers usual, and flags, each as in the folder
// where it was typed.
func (r *Record) replay(p *policy.Policy, caller site.Caller, usual []policy.Layer, flags []Flag) (*policy.Policy, error) {
	var layers []policy.Layer
	if r.Preset != "" {
		layers = append(layers, policy.Layer{Preset: r.Preset})
	}
	for _, c := range r.Policy {
		layers = append(layers, policy.Layer{Preset: c.Preset, Name: "the copy of " + c.Name, Folder: c.Folder, Text: c.Text})
	}
	p, err := p.WithLayers(append(layers, usual...)...)
	for err == nil && len(flags) > 0 {
		var settings []policy.Setting
		caller.Dir, caller.TypedDir = flags[0].Folder, flags[0].Folder
		for ; len(flags) > 0 && flags[0].Folder == caller.Dir; flags = flags[1:] {
			settings = append(settings, flags[0].setting())
		}
		p, _, err = site.WithFlags(p.RelativeTo(caller.Dir), caller, settings) // the warnings were given when the flags were typed
	}
	if err != nil {
		return nil, fmt.Errorf("the policy remembered for %s: %w\n%s", report.Printable(r.Workspace), err, r.forgetHint())
	}
	return p.RelativeTo(""), nil
}

func (f Flag) setting() policy.Setting {
	return policy.Setting{Key: f.Key, Value: f.Value, Source: report.Printable(f.Name)}
}

// replacedBy reports whether s sets or passes the variable that f sets.
func (f Flag) replacedBy(s policy.Setting) bool {
	return f.Key == keySet && strings.HasPrefix(s.Key, "env.") && variableOf(s.Value) == variableOf(f.Value)
}

func variableOf(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	return strings.TrimSpace(name)
}

// checkPaths refuses a path that leads elsewhere than when it was given. A symlink in the
// workspace may lead to any other place in it, so a grant could be turned on git's hooks.
func (r *Record) checkPaths() error {
	for _, path := range slices.Sorted(maps.Keys(r.Paths)) {
		now, err := hostpath.Resolve(path)
		if err != nil {
			return fmt.Errorf("a path remembered for %s: %w\n%s", report.Printable(r.Workspace), err, r.forgetHint())
		}
		if now.Path != r.Paths[path] {
			return fmt.Errorf("%s now leads to %s, and led to %s when it was remembered\n  if you changed that yourself, give its flag again with: --remember\n%s",
				report.Printable(path), report.Printable(now.Path), report.Printable(r.Paths[path]), r.forgetHint())
		}
	}
	return nil
}
