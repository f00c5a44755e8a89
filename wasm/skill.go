package wasm

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/document"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/spelling"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

const manifestName = "skill.toml"

// skill is a folder with a skill.toml. Keys that isolate has no use for are ignored.
type skill struct {
	name, entry         string
	capabilities, tools []string
	// limits are the keys of the [wasm] table that it sets.
	limits []policy.Setting

	// manifest and the offset of each capability are for later errors.
	manifest     *manifest
	capabilityAt []int
	folder       string
	// interpreter runs the entry, unless that is a module.
	interpreter string
}

func (r *run) isScript() bool { return r.skill != nil && r.skill.interpreter != "" }

// setsLimit reports whether s, which may be nil, sets a key of the [wasm] table.
func (s *skill) setsLimit(name string) bool {
	return s != nil && slices.ContainsFunc(s.limits, func(limit policy.Setting) bool { return limit.Key == "wasm."+name })
}

func loadSkill(folder string) (module []byte, s *skill, err error) {
	s = new(skill)
	if s.folder, err = filepath.EvalSymlinks(folder); err != nil {
		return nil, nil, err
	}
	path := filepath.Join(folder, manifestName)
	text, err := s.read(manifestName)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil, notFoundError{fmt.Errorf("%s is a folder without a %s", folder, manifestName)}
	} else if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	entryAt, err := s.parse(path, text)
	if err != nil {
		return nil, nil, err
	}
	module, err = s.read(s.entry)
	if errors.Is(err, os.ErrNotExist) {
		err = notFoundError{s.manifest.Errorf(entryAt, "runtime.entry: there is no %q in the skill's folder%s", s.entry, s.nearbyEntry())}
	} else if err != nil {
		err = s.manifest.Errorf(entryAt, "runtime.entry: %w", err)
	}
	return module, s, err
}

// parse reads the text of a skill.toml, and returns the offset of its entry.
func (s *skill) parse(path string, text []byte) (entryAt int, err error) {
	top, err := parseManifest(path, text, "skill", "runtime", "requirements", "wasm")
	if err != nil {
		return 0, err
	}
	s.manifest = top.manifest
	s.name, _ = top.table("skill").text("name")
	s.entry, entryAt = top.table("runtime", "entry").text("entry")
	requirements := top.table("requirements", "capabilities", "tools")
	s.capabilities, s.capabilityAt = requirements.list("capabilities")
	s.tools, _ = requirements.list("tools")
	s.parseLimits(top)
	top.findMisplaced("capabilities", "requirements")
	top.findMisplaced("fuel", "wasm")

	switch extension := filepath.Ext(s.entry); {
	case extension == ".py":
		s.interpreter = "python3"
	case extension == ".js", extension == ".mjs", extension == ".cjs":
		s.interpreter = "node"
	case s.entry == "":
		hint := strings.Join(append([]string{`write it under [runtime], as in entry = "skill.wasm"`}, top.typos...), "\n  ")
		top.failf(entryAt, "runtime.entry is missing\n  %s", hint)
	case extension != ".wasm":
		top.failf(entryAt, "runtime.entry: %q is not a .wasm, .py or .js file", s.entry)
	}
	return entryAt, top.err
}

// parseLimits reads the [wasm] table, whose values are written as in a policy.
func (s *skill) parseLimits(top section) {
	names := []string{"fuel", "timeout", "memory", "stack"}
	table := top.table("wasm", names...)
	for _, name := range names {
		n := table.child(name)
		if n == nil || n.Kind != document.String && !table.has(name, n, document.Number, "a number") {
			continue
		}
		limit := policy.Setting{Key: "wasm." + name, Value: n.Text}
		if _, err := policy.Default().With(limit); err != nil {
			top.failf(n.At, "%w", err)
		}
		s.limits = append(s.limits, limit)
	}
}

// nearbyEntry suggests a file for an entry that is missing.
func (s *skill) nearbyEntry() string {
	files, _ := os.ReadDir(s.folder) // no folder, no suggestion
	var names []string
	for _, file := range files {
		if filepath.Ext(file.Name()) == filepath.Ext(s.entry) && file.Name() != s.entry {
			names = append(names, file.Name())
		}
	}
	if near := spelling.Nearest(s.entry, names); near != "" {
		return fmt.Sprintf(" (did you mean %q?)", near)
	}
	return ""
}

// badCapability places the error of one of the skill's capabilities.
func (s *skill) badCapability(index int, err error) error {
	return s.manifest.Errorf(s.capabilityAt[index], "requirements.capabilities: %w", err)
}

// read reads a file in the skill's folder, which neither ".." nor a symlink leads out of.
func (s *skill) read(name string) ([]byte, error) {
	root, err := os.OpenRoot(s.folder)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	f, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file", name)
	}
	return readModule(f)
}

// requests returns the capabilities that the skill gets: those that it requires, and
// the tools that it names where p has them.
func (s *skill) requests(p *policy.Policy) []string {
	requests := slices.Clone(s.capabilities)
	for _, tool := range s.tools {
		if c := (policy.Capability{Kind: policy.ToolInvoke, Value: tool}); !strings.ContainsAny(tool, `*\`) && p.Check(c).Allowed {
			requests = append(requests, c.String())
		}
	}
	return requests
}

// admitSkill narrows the guest's policy and limits to what the skill requests. If the policy
// does not cover all of that, it returns a [deniedError] that names each such request.
func (r *run) admitSkill() error {
	s := r.skill
	for _, typo := range s.manifest.typos {
		r.notify("warning: " + typo)
	}
	if r.isScript() && s.limits != nil {
		r.notify("warning: the [wasm] table of " + manifestName + " has no effect on a script")
		s.limits = nil
	}
	var violations []report.Violation
	narrowed, err := r.narrow(s.requests(r.policy))
	if err != nil {
		if violations, err = r.uncoveredCapabilities(err); err != nil {
			return err
		}
	}
	violations = append(violations, r.uncoveredLimits()...)
	if violations != nil {
		return deniedError{violations}
	}
	limited, err := r.base.With(s.limits...)
	if err != nil {
		return err
	}
	r.policy, r.limits = narrowed, limited.Wasm()
	r.limits.Timeout = shortest(r.limits.Timeout, r.guest.Timeout)
	return nil
}

// uncoveredCapabilities finds the requests that are to blame for refusal, the error of narrowing
// to all of them. One that is badly written is an error.
func (r *run) uncoveredCapabilities(refusal error) (violations []report.Violation, err error) {
	s := r.skill
	for i, request := range s.capabilities {
		request = anchored(request, r.view.Workdir)
		_, err := r.narrow([]string{request})
		if err != nil && !errors.Is(err, policy.ErrEscalation) {
			return nil, s.badCapability(i, err)
		}
		if err != nil && len(violations) < record.MaxEvents {
			kind, _, _ := strings.Cut(request, "(")
			violations = append(violations, report.Violation{
				Kind: report.KindCapability, Category: kind, Target: request,
				Detail: "the skill requests " + request + ", which the policy does not cover",
				Hint:   "allow it with: --grant " + danger.Quote(request),
			})
		}
	}
	if !errors.Is(refusal, policy.ErrEscalation) {
		return nil, fmt.Errorf("%s: %w", filepath.Join(s.folder, manifestName), refusal)
	}
	if violations == nil {
		violations = []report.Violation{{Kind: report.KindCapability, Target: s.folder, Detail: "what the skill requests is " + refusal.Error()}}
	}
	return violations, nil
}

// uncoveredLimits returns one violation for all of the skill's limits that are above the policy's.
func (r *run) uncoveredLimits() []report.Violation {
	var keys, flags []string
	for _, limit := range r.skill.limits {
		name := strings.TrimPrefix(limit.Key, "wasm.")
		child, _ := json.Marshal(map[string]map[string]string{"wasm": {name: limit.Value}}) // text always encodes
		if _, err := r.base.NarrowJSON(child); err != nil {
			keys, flags = append(keys, limit.Key), append(flags, "--"+name, danger.Quote(limit.Value))
		}
	}
	if keys == nil {
		return nil
	}
	return []report.Violation{{
		Kind: report.KindResource, Category: strings.TrimPrefix(keys[0], "wasm."), Target: r.skill.folder,
		Detail: "the skill requests more than the policy's " + strings.Join(keys, " and "), Hint: raiseWith(flags...),
	}}
}
