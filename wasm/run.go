package wasm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm/internal/engine"
	"github.com/isolate/isolate/wasm/internal/files"
	"github.com/isolate/isolate/wasm/internal/meter"
)

// run is one guest on its way.
type run struct {
	options
	guest Guest
	// base is the caller's policy, and policy the guest's own. Both are rooted.
	base, policy *policy.Policy
	limits       policy.Wasm
	view         files.View
	// folder holds the module, if that came from a file.
	folder string
	// skill is set for a folder with a skill.toml.
	skill *skill
	// generation counts the guests above this one.
	generation int
}

func (r *run) prepare() error {
	if err := r.locate(); err != nil {
		return err
	}
	g := &r.guest
	switch {
	case g.Path == "" && g.Module == nil:
		return errors.New("no module was given")
	case g.Invoke != "" && g.Input != nil:
		return errors.New("a guest has either a function to invoke or an input, not both")
	case len(g.Input) > engine.MaxMessage:
		return errors.New("the input is too large: the limit is 1 MiB")
	case g.Timeout < 0:
		return fmt.Errorf("the timeout %v is negative", g.Timeout)
	case strings.ContainsRune(g.Path+strings.Join(g.Args, ""), 0):
		return errors.New("an argument holds a NUL character")
	case g.Input != nil:
		if err := json.Unmarshal(g.Input, new(json.RawMessage)); err != nil {
			return fmt.Errorf("the input is not JSON: %w", err)
		}
	}
	r.limits = r.base.Wasm()
	r.limits.Timeout = shortest(r.limits.Timeout, g.Timeout)
	if g.Module == nil {
		if err := r.loadPath(); err != nil {
			return err
		}
	}
	r.warnOfExcess()
	r.warnOfGitGaps()
	if tooLarge := r.oversized(g.Module); tooLarge != nil && !r.isScript() {
		return tooLarge
	}
	return nil
}

// loadPath reads the module or the skill that the guest's path names.
func (r *run) loadPath() (err error) {
	g := &r.guest
	path := g.Path
	if !filepath.IsAbs(path) {
		path = r.dir + "/" + path
	}
	if g.Module, r.skill, err = load(path); err != nil {
		return err
	}
	if r.skill == nil {
		r.folder, err = filepath.EvalSymlinks(filepath.Dir(path))
		return err
	}
	r.folder = r.skill.folder
	return r.admitSkill()
}

// shortest takes zero for no limit.
func shortest(a, b time.Duration) time.Duration {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// locate finds the workspace as a native run would, and roots both policies there.
func (r *run) locate() error {
	others := files.Bases(r.base)
	// Only a guest's policy counts wasm.dirs among its grants.
	at, err := site.Here(r.base.Guest(), r.dir)
	if err != nil {
		return err
	}
	if at.Caller.Dir == "" {
		return site.ErrNoFolder
	}
	if _, err := os.Lstat(at.Root); at.Root != "" && err != nil {
		return fmt.Errorf("sandbox root: %s: %w", report.Printable(at.Root), errors.Unwrap(err))
	}
	if _, known := at.Policy.Spared(); !known {
		at.Policy = at.Policy.Sparing(nil) // so the guest's sandboxes do not repeat the warnings
	}
	r.dir, r.base, r.policy = at.Caller.Dir, at.Policy, at.Policy.Guest()
	for _, warning := range at.RuleWarnings(false) {
		r.notify(warning)
	}
	if slices.ContainsFunc(r.base.Credentials(), func(c policy.Credential) bool { return !c.Optional }) {
		r.notify("a WASM guest gets no credential, and its fetches from a credential's hosts are refused")
	}
	if at.Policy.Sandbox().Ask {
		r.notify("sandbox.ask has no effect on a WASM guest, which is denied without a question")
	}
	spared, _ := at.Policy.Spared()
	r.view = files.View{Root: at.Root, RootAliases: at.Policy.RootAliases(), Spared: spared, Workdir: r.dir, Bare: r.inProcess}
	r.view.NoteCallersGrants(r.base, at.Untrusted()...)
	for _, mask := range at.Masks {
		r.view.Masked = append(r.view.Masked, mask.Path)
	}
	if workdir := r.base.Sandbox().Workdir; workdir != "" {
		r.view.Workdir = workdir
	} else if at.Root != "" && !hostpath.Within(r.dir, at.Root) {
		r.view.Workdir = at.Root
	}
	if err := r.findPreopens(others); err != nil {
		return err
	}
	// The guest may have no sandbox, or one without the workspace, to refuse such a rule.
	return workspace.CheckReach(r.base, func(path string) bool {
		return r.policy.Check(policy.Capability{Kind: policy.FileRead, Value: path}).Allowed
	})
}

// notFoundError is a module that is not there.
type notFoundError struct{ error }

// load reads a module, or a skill with its module if it has one.
func load(path string) (module []byte, s *skill, err error) {
	f, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil, notFoundError{err}
	} else if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return loadSkill(path)
	}
	module, err = readModule(f)
	return module, nil, err
}

// readModule reads one byte more than a module may have, so that the meter refuses it.
func readModule(f *os.File) ([]byte, error) {
	var module bytes.Buffer
	if info, err := f.Stat(); err == nil {
		module.Grow(int(min(info.Size(), meter.MaxSize)) + 2*bytes.MinRead)
	}
	_, err := module.ReadFrom(io.LimitReader(f, meter.MaxSize+1))
	return module.Bytes(), err
}

func (r *run) start(ctx context.Context) (*report.Report, error) {
	switch {
	case r.isScript():
		return r.runScript(ctx)
	case r.inProcess:
		return r.runHere(ctx)
	}
	return r.runInWorker(ctx)
}

// command names the run in its report.
func (r *run) command() []string {
	command := []string{cmp.Or(r.guest.Path, "module.wasm")}
	if r.guest.Invoke != "" {
		command = append(command, "--invoke", r.guest.Invoke)
	}
	return append(command, r.guest.Args...)
}

func (r *run) job() engine.Job {
	job := engine.Job{Invoke: r.guest.Invoke, Input: r.guest.Input, Limits: r.limits, View: r.view}
	if r.skill != nil && job.Invoke == "" && job.Input == nil && r.exportsExecute() {
		job.Input = []byte("{}")
	}
	job.Args = append(job.Args, []byte(filepath.Base(r.command()[0])))
	for _, arg := range r.guest.Args {
		job.Args = append(job.Args, []byte(arg))
	}
	for _, variable := range r.environ() {
		job.Env = append(job.Env, []byte(variable))
	}
	return job
}

func (r *run) exportsExecute() bool {
	module, err := meter.Parse(r.guest.Module)
	return err == nil && module.Export("execute") != ""
}

// environ returns the guest's variables.
func (r *run) environ() []string { return r.policy.Environ(os.Environ()) }
