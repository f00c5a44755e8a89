// Package policy says what a sandbox may do. It reads policies from presets,
// TOML files and flags, narrows them for children, and judges requests.
//
// It enforces nothing: the launcher turns a [Policy] into kernel state, and
// embedders ask [Policy.Check] about what they do themselves.
package policy

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Policy is an immutable set of rules, safe for use by many goroutines.
// Start from [Default], [Load], [Parse] or [Preset].
type Policy struct {
	label   string
	trust   float64
	grants  []Capability
	sandbox Sandbox
	mounts  struct{ readOnly, readWrite []string }
	env     environment
	limits  Limits
	shell   Shell
	audit   Audit
	rules   []FileRule
	masks   []FileRule // of the level none
	network networkTable
	wasm    Wasm

	wasmDirs    []WasmDir
	configFiles []ConfigFile // sorted by path, once it is validated

	guest    bool
	folder   string   // see RelativeTo
	aliases  []string // other names of the workspace
	sources  []string // the files that were read
	expanded []string // the variables that were read
	notes    []string
	narrowed *narrowing
	// spared are the project's own files in the workspace sparedIn.
	spared   []string
	sparedIn string
	masked   *maskedIn         // nil until the workspace has been searched
	compiled func() *FileRules // nil without rules
}

// Default returns the policy of a run with no file and no flags.
func Default() *Policy {
	return &Policy{
		trust:   0.7,
		sandbox: Sandbox{Toolchains: true, Caches: true, Seccomp: "default"},
		limits:  Limits{KillAfter: 2 * time.Second, Capture: 50_000},
		shell:   Shell{Dangerous: DangerManual},
		wasm:    Wasm{Fuel: 10_000_000, Stack: 1024, Timeout: 30 * time.Second, Memory: 64 << 20, ModuleSize: 64 << 20},
	}
}

// Setting is one value for one key, as a flag gives it.
type Setting struct {
	// Key is a dotted policy key, such as "limits.memory", or [KeyHide].
	Key string
	// Value is one value, or one item of a list. The tables env.set,
	// limits.rlimits and network.resolve take NAME=VALUE, and files takes
	// LEVEL:GLOB.
	Value string
	// Source names the setting in errors, such as "--memory".
	Source string
}

// KeyHide is the key of a [Setting] that hides a glob at priority 1000.
const KeyHide = "hide"

// With returns p with the settings applied in order: lists add up and single
// values replace. Relative paths are relative to the current folder. Settings
// may widen p, so give untrusted ones to [Policy.Narrow] instead.
func (p *Policy) With(settings ...Setting) (*Policy, error) {
	q := *p
	for _, s := range settings {
		k := findKey(s.Key)
		if k == nil {
			return nil, prefixed(s.Source, unknownKey(s.Key))
		}
		if s.Source == "" {
			s.Source = s.Key
		}
		if err := k.apply(&q, s.Value, origin{folder: p.folder}); err != nil {
			return nil, prefixed(s.Source, err)
		}
	}
	if q.sandbox.Root != p.sandbox.Root {
		q.aliases = nil
	}
	if err := q.validate(); err != nil {
		return nil, err
	}
	return &q, nil
}

func prefixed(where string, err error) error {
	if where == "" || err == nil {
		return err
	}
	return fmt.Errorf("%s: %w", where, err)
}

// validate finishes a policy whose keys have changed, and finds what is wrong
// only in a combination of them.
func (p *Policy) validate() error {
	if p.sparedIn != p.sandbox.Root {
		p.forgetSpared()
	}
	p.resetCompiled()
	errs := []error{p.recheckInWorkspace()}
	for _, k := range keys() {
		if k.validate != nil {
			errs = append(errs, k.validate(p))
		}
	}
	return errors.Join(errs...)
}

func (p *Policy) resetCompiled() {
	p.compiled = nil
	if len(p.rules) > 0 {
		p.compiled = sync.OnceValue(p.compileRules)
	}
}

// Files returns every policy file that was read, absolute and as named, so
// that a launcher can keep the command from changing them.
func (p *Policy) Files() []string { return slices.Clone(p.sources) }

// Label returns the name of the run in reports and the audit log.
func (p *Policy) Label() string { return p.label }

// Ring returns 1 for a trust of 0.80 and up, 2 for 0.60 and up, and else 3.
func (p *Policy) Ring() int {
	switch {
	case p.trust >= 0.8:
		return 1
	case p.trust >= 0.6:
		return 2
	}
	return 3
}

// Guest returns p as it applies to a WASM guest, which starts with nothing:
// no workspace, no safe list of variables and no right to run programs.
func (p *Policy) Guest() *Policy {
	q := *p
	q.guest = true
	return &q
}
