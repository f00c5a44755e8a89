package launcher

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/launcher/internal/program"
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
		v := verdict.Violation()
		v.Detail = "execute " + v.Target + ": " + v.Detail
		result.Blocking = append(result.Blocking, v)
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

func (s *Sandbox) scan(c Command) (result danger.Result) {
	text := cmp.Or(c.Script, c.Source)
	if text == "" {
		result = s.scanner(c).Argv(c.Args)
	} else {
		result = s.scanner(c).Script(text)
	}
	s.secrets.withhold(append([]string{text}, c.Args...), result.Blocking, result.Reported)
	if c.Source != "" {
		for _, list := range [][]report.Violation{result.Blocking, result.Reported} {
			for i, v := range list {
				list[i].Hint = categoryHint(v)
			}
		}
	}
	return result
}

// categoryHint returns v's hint, unless that repeats the command's text.
func categoryHint(v report.Violation) string {
	if strings.Contains(v.Hint, "--allow-command") {
		return "allow it with: --allow-category " + v.Category
	}
	return v.Hint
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
	// A script needs its interpreter too.
	v, next := view{Sandbox: e.Sandbox}, *spec
	for range maxIndirections {
		verdict := e.policy.CheckCommand(next.Program)
		path, found := e.lookPath(&next)
		// A grant may name the same file in another way.
		if !verdict.Allowed && (verdict.Kind != report.KindCapability || !found || !programs.includes(v, path)) {
			return verdict, nil
		}
		header := v.header(path)
		if header.Format != program.Script {
			break
		}
		if header.Env != "" && !programs.includes(v, header.Env) {
			return e.policy.CheckCommand(header.Env), nil
		}
		next.Program = header.Interpreter[0]
	}
	return policy.Verdict{Allowed: true}, nil
}
