package wasm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

const (
	manifestName = "skill.toml"
	scriptPath   = "/usr/bin:/bin"
	scriptTime   = 60 * time.Second
)

// skill is a folder with a skill.toml. Keys that isolate has no use for are ignored.
type skill struct {
	Skill        struct{ Name string }
	Runtime      struct{ Entry string }
	Requirements struct{ Capabilities, Tools []string }

	folder string
	// interpreter runs the entry, unless that is a module.
	interpreter string
}

func loadSkill(folder string) (module []byte, s *skill, err error) {
	s = new(skill)
	if s.folder, err = filepath.EvalSymlinks(folder); err != nil {
		return nil, nil, err
	}
	manifest := filepath.Join(folder, manifestName)
	text, err := s.read(manifestName)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil, notFoundError{fmt.Errorf("%s is a folder without a %s", folder, manifestName)}
	} else if err == nil {
		err = decodeManifest(text, s)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", manifest, err)
	}
	switch entry := s.Runtime.Entry; filepath.Ext(entry) {
	case ".wasm":
	case ".py":
		s.interpreter = "python3"
	case ".js", ".mjs", ".cjs":
		s.interpreter = "node"
	default:
		return nil, nil, fmt.Errorf("%s: [runtime] entry is %q, and must be a .wasm, .py or .js file", manifest, entry)
	}
	if module, err = s.read(s.Runtime.Entry); err != nil {
		err = fmt.Errorf("%s: [runtime] entry: %w", manifest, err)
		if errors.Is(err, os.ErrNotExist) {
			err = notFoundError{err}
		}
	}
	return module, s, err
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
	requests := slices.Clone(s.Requirements.Capabilities)
	for _, tool := range s.Requirements.Tools {
		if c := (policy.Capability{Kind: policy.ToolInvoke, Value: tool}); !strings.ContainsAny(tool, `*\`) && p.Check(c).Allowed {
			requests = append(requests, c.String())
		}
	}
	return requests
}

// refusedSkill names each request that the policy does not cover.
func (r *run) refusedSkill(err error) error {
	s := r.skill
	if !errors.Is(err, policy.ErrEscalation) {
		return fmt.Errorf("%s: %w", filepath.Join(s.folder, manifestName), err)
	}
	var violations []report.Violation
	for _, request := range s.Requirements.Capabilities {
		request = anchored(request, r.view.Workdir)
		if _, err := r.narrow([]string{request}); err != nil && len(violations) < record.MaxEvents {
			kind, _, _ := strings.Cut(request, "(")
			violations = append(violations, report.Violation{
				Kind: report.KindCapability, Category: kind, Target: request,
				Detail: "the skill requests " + request + ", which the policy does not cover",
				Hint:   "allow it with: --grant " + danger.Quote(request),
			})
		}
	}
	if violations == nil {
		violations = []report.Violation{{Kind: report.KindCapability, Target: s.folder, Detail: "what the skill requests is " + err.Error()}}
	}
	return deniedError{violations}
}

// runScript runs a skill that is not a module as a native command. It can read its
// folder, and has what it requests.
func (r *run) runScript(ctx context.Context) (*report.Report, error) {
	g, s := r.guest, r.skill
	if g.Invoke != "" || len(g.Args) > 0 {
		return r.notStarted(fmt.Errorf("%s takes an input, and neither arguments nor a function to invoke", s.Runtime.Entry))
	}
	l, err := r.commandLayout(s.folder)
	if err != nil {
		return r.notStarted(err)
	}
	l.grants = append(l.grants, policy.Capability{Kind: policy.ShellExec, Value: s.interpreter})
	p, err := r.policyFor(l)
	timeout, own := scriptTime, r.base.Wasm()
	if own.TimeoutGiven {
		timeout = own.Timeout
	}
	if limit := r.base.Limits().Memory; err == nil && own.MemoryGiven && (limit == 0 || own.Memory < limit) {
		p, err = p.With(policy.Setting{Key: "limits.memory", Value: strconv.FormatInt(own.Memory, 10)})
	}
	if err != nil {
		return r.notStarted(err)
	}
	input := "{}"
	if g.Input != nil {
		input = string(g.Input)
	}
	return launcher.Run(ctx, p, launcher.Command{
		Args: []string{s.interpreter, filepath.Join(s.folder, s.Runtime.Entry)}, Dir: s.folder, Env: append(r.environ(), "PATH="+scriptPath),
		Stdin: strings.NewReader(input), Stdout: g.Stdout, Stderr: g.Stderr,
		Timeout: shortest(timeout, g.Timeout), Foreground: g.Foreground, Screen: g.Screen,
	}, r.forLauncher(l.hidden...)...)
}
