package remembered

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/pathrules"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// minSecret is the length from which a secret's value is looked for in a record. A shorter
// one would be found there by chance.
const minSecret = 6

// Remember adds the run's flags to its workspace's record. A preset or a named file takes
// the place of an earlier one. It returns the policy that this run and later ones have, and
// stores nothing unless check accepts that.
func Remember(run Run, check func(*policy.Policy) error) (*policy.Policy, *Record, error) {
	p, r, err := remember(run, check)
	if err != nil {
		return nil, nil, fmt.Errorf("nothing was remembered: %w", err)
	}
	return p, r, nil
}

func remember(run Run, check func(*policy.Policy) error) (*policy.Policy, *Record, error) {
	held, err := lock(run.Warn)
	if err != nil {
		return nil, nil, err
	}
	defer held.Close()
	s, err := list()
	if err != nil {
		return nil, nil, err
	}
	r, err := s.open(run)
	if err != nil {
		return nil, nil, err
	}
	if err := r.add(run); err != nil {
		return nil, nil, err
	}
	// All but the workspace and the default file is in the record now.
	later := run
	later.Flags = slices.DeleteFunc(slices.Clone(run.Flags), func(s policy.Setting) bool { return s.Key != keyRoot })
	later.Preset, later.NamedFile = false, false
	_, _, later.Layers = run.layers()
	p, err := r.apply(later)
	if err != nil {
		return nil, nil, err
	}
	// This run protects the files of --policy, as any run that names them does.
	for _, file := range run.Base.Files() {
		if p, err = p.WithLayers(policy.Layer{File: file}); err != nil {
			return nil, nil, err
		}
	}
	if err := cmp.Or(r.checkTexts(p, run.Caller), r.checkSpelling(p, run.Caller), check(p)); err != nil {
		return nil, nil, err
	}
	return p, r, s.write(r)
}

// open returns the record that the run adds to, which may be a new one.
func (s store) open(run Run) (*Record, error) {
	workspace, err := s.workspaceOf(run)
	if err != nil {
		return nil, err
	}
	return s.openAt(workspace, run.Warn)
}

// openAt returns a workspace's record, or a new one.
func (s store) openAt(workspace string, warn func(string)) (*Record, error) {
	identity, err := identify(workspace)
	if err != nil {
		return nil, err
	}
	if s.nearest(workspace) == workspace {
		r, err := s.read(workspace)
		if err != nil || r.Identity == identity {
			return r, err
		}
		warn(report.Printable(workspace) + " is a new folder, so it keeps nothing of the one before: " + r.commandLine())
	}
	return &Record{Version: version, Workspace: workspace, Identity: identity, Flags: []Flag{}, Paths: map[string]string{}}, nil
}

// workspaceOf returns the workspace that the run names, else the one whose record it would
// use, else the default one.
func (s store) workspaceOf(run Run) (string, error) {
	dir, named, err := run.start()
	if err != nil {
		return "", err
	}
	if around := s.nearest(dir); around != "" && !named {
		return around, nil
	}
	p, err := run.Base.With(run.Flags...)
	if err != nil {
		return "", err
	}
	if !named {
		dir = cmp.Or(site.TopLevel(dir), dir)
	}
	at, err := site.Locate(p, run.Caller)
	if err != nil {
		return "", err
	}
	return dir, checkOneProject(at, dir)
}

// checkOneProject refuses a folder whose policy many projects beneath it would take on.
func checkOneProject(at site.Site, dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if !at.CanBeWorkspace(dir) || hostpath.Within(at.Home, dir) || info.Mode()&fs.ModeSticky != 0 {
		return fmt.Errorf("%s is not one project's folder\n  for all of your runs, write a default policy: isolate policy init ~/.config/isolate/policy.toml", report.Printable(dir))
	}
	return nil
}

// add puts the run's preset, file and flags in r.
func (r *Record) add(run Run) error {
	if run.Caller.Dir == "" {
		return site.ErrNoFolder
	}
	// The run's own words are judged first, so that their errors and warnings are as ever.
	if _, err := run.Alone(); err != nil {
		return err
	}
	given := Record{Workspace: r.Workspace}
	preset, named, _ := run.layers()
	for _, layer := range preset {
		given.Preset = layer.Preset
	}
	for _, layer := range named {
		c := Copy{Preset: layer.Preset}
		if c.Preset == "" {
			c = Copy{Name: cmp.Or(layer.File, layer.Name), Folder: cmp.Or(layer.Folder, run.Caller.Dir), Text: layer.Text}
		}
		given.Policy = append(given.Policy, c)
	}
	for _, s := range run.Flags {
		if s.Key == keySet {
			run.Warn("the value of " + report.Printable(variableOf(s.Value)) + " is stored unencrypted\n  pass a secret by its name alone, with: --secret NAME")
		}
		flag := Flag{Name: s.Source, Key: s.Key, Value: s.Value, Folder: run.Caller.Dir}
		r.Flags = append(slices.DeleteFunc(r.Flags, func(old Flag) bool { return old == flag || old.replacedBy(s) }), flag)
		given.Flags = append(given.Flags, flag)
	}
	r.Preset = cmp.Or(given.Preset, r.Preset)
	if run.NamedFile {
		r.Policy = given.Policy
	}
	return r.notePaths(&given, run.Caller)
}

// notePaths records where r's paths lead. Those that were not just given keep their entry.
func (r *Record) notePaths(given *Record, caller site.Caller) error {
	all, err := r.hostPaths(caller)
	if err != nil {
		return err
	}
	fresh, err := given.hostPaths(caller)
	if err != nil {
		return err
	}
	earlier := r.Paths
	r.Paths = map[string]string{}
	for _, path := range all {
		if target, known := earlier[path]; known && !slices.Contains(fresh, path) {
			r.Paths[path] = target
			continue
		}
		now, err := hostpath.Resolve(path)
		if err != nil {
			return err
		}
		r.Paths[path] = now.Path
	}
	return nil
}

// hostPaths returns the host paths that r's policy has isolate open.
func (r *Record) hostPaths(caller site.Caller) ([]string, error) {
	p, err := r.replay(policy.Default(), caller, nil, r.Flags)
	if err != nil {
		return nil, err
	}
	mounts, err := p.Mounts()
	paths := append([]string{p.Sandbox().Root, p.Sandbox().Seccomp, p.Audit().Path}, p.Sandbox().Devices...)
	for _, m := range mounts {
		paths = append(paths, m.Path)
	}
	return slices.DeleteFunc(paths, func(path string) bool { return !filepath.IsAbs(path) }), err
}

// checkTexts refuses what must not be stored, or would not be read back as it is.
func (r *Record) checkTexts(p *policy.Policy, caller site.Caller) error {
	texts := r.texts()
	if slices.ContainsFunc(texts, func(text string) bool { return !utf8.ValidString(text) }) {
		return errors.New("a flag or a path is not UTF-8")
	}
	names := p.Secrets()
	for _, c := range p.Credentials() {
		names = append(names, c.Env)
	}
	for _, name := range names {
		value := caller.Environ.Get(name)
		if len(value) >= minSecret && slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, value) }) {
			return fmt.Errorf("a flag or the policy holds the value of the secret %s, which would be stored with it", name)
		}
	}
	return nil
}

// checkSpelling refuses a rule that names the workspace by a symlink which the caller came
// through. It would match nothing in a run that came another way.
func (r *Record) checkSpelling(p *policy.Policy, caller site.Caller) error {
	for dir := filepath.Clean(caller.TypedDir); filepath.IsAbs(dir) && dir != "/"; dir = filepath.Dir(dir) {
		if dir == r.Workspace || dir == p.Sandbox().Root || !hostpath.SameFile(dir, r.Workspace) {
			continue
		}
		for _, pattern := range patterns(p) {
			if rest, ok := strings.CutPrefix(pattern, pathrules.Quote(dir)); ok && (rest == "" || rest[0] == '/') {
				return fmt.Errorf("the rule %s names the workspace through a symlink\n  write it as: %s", report.Printable(pattern), danger.Quote(cmp.Or(rest, "/**")))
			}
		}
	}
	return nil
}
