package launcher

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// judge decides whether the command may start, and says in its report why not.
func (e *execution) judge(spec *nsinit.Command) (allowed bool, err error) {
	if e.command.Worker != nil {
		return true, nil
	}
	result := e.scan(e.command)
	if len(result.Blocking) == 0 {
		verdict, err := e.judgeProgram(spec)
		if err != nil {
			return false, err
		}
		if verdict.Allowed {
			e.report.Violations, e.hints = append(e.report.Violations, result.Reported...), result.Hints
			return true, nil
		}
		result.Blocking = append(result.Blocking, verdict.Violation())
	}
	e.report.Status, e.report.ExitCode, e.report.Violations = report.Denied, report.ExitDenied, result.Blocking
	return false, nil
}

func (s *Sandbox) scanner(c Command) danger.Scanner {
	shell := s.policy.Shell()
	return danger.Scanner{
		Mode:            danger.Mode(shell.Dangerous),
		AllowCommands:   append(shell.Allow, c.Allow...),
		AllowCategories: shell.AllowCategories,
		View:            view{s, filepath.Clean(s.inside(c.Dir))},
	}
}

func (s *Sandbox) scan(c Command) danger.Result {
	text := cmp.Or(c.Script, c.Source)
	if text == "" {
		return s.scanner(c).Argv(c.Args)
	}
	result := s.scanner(c).Script(text)
	for _, list := range [][]report.Violation{result.Blocking, result.Reported} {
		for i, v := range list {
			// The narrowest hint repeats the whole text, which must stay out of reports.
			if c.Source != "" && strings.Contains(v.Hint, "--allow-command") {
				list[i].Hint = "allow it with: --allow-category " + v.Category
			}
		}
	}
	return result
}

// judgeProgram applies the ring and the ShellExec grants to the first program.
// The kernel applies them to the rest.
func (e *execution) judgeProgram(spec *nsinit.Command) (policy.Verdict, error) {
	if e.policy.Ring() == 3 {
		if verdict := e.makeOneExec(spec); !verdict.Allowed {
			return verdict, nil
		}
	}
	if !e.policy.RestrictsExec() {
		return policy.Verdict{Allowed: true}, nil
	}
	programs, err := e.programs()
	if err != nil {
		return policy.Verdict{}, err
	}
	spec.Landlock = programs.ruleset
	verdict := e.policy.CheckCommand(spec.Program)
	if verdict.Kind == report.KindCapability {
		// A grant may name the same file in another way.
		if path, ok := e.lookPath(spec); ok && programs.includes(view{Sandbox: e.Sandbox}, path) {
			verdict.Allowed = true
		}
	}
	return verdict, nil
}
