// Package judge decides which programs may run in a sandbox: by the danger scanner, the
// ring and the ShellExec grants. It judges a command before it starts, and where the
// policy asks, each execve after that.
package judge

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/isolate/isolate/internal/capture"
	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/launcher/internal/asking"
	"github.com/isolate/isolate/launcher/internal/program"
	"github.com/isolate/isolate/launcher/internal/view"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// A Judge judges the commands of one sandbox. It may be used by many goroutines.
type Judge struct {
	view     view.View
	policy   *policy.Policy
	recorder *record.Recorder
	// programs is worked out at the first command that needs it.
	programs func() (*programs, error)
	ruleset  *os.File // that of programs, for Close
	// gates are the goroutines that judge execve calls.
	gates sync.WaitGroup
	// commands is nil unless what the scanner blocks can be asked for.
	commands *asking.Commands
}

// New returns the judge of the sandbox that v shows.
func New(v view.View, recorder *record.Recorder) *Judge {
	j := &Judge{view: v, policy: v.Plan.Policy, recorder: recorder}
	j.programs = sync.OnceValues(j.findPrograms)
	return j
}

// Close must come after the sandbox has ended.
func (j *Judge) Close() {
	j.gates.Wait()
	j.ruleset.Close()
}

// Command is what the scanner reads of a launcher.Command.
type Command struct {
	Args           []string
	Script, Source string
	Dir            string
	Allow          []string
}

// Admit judges a command that is about to start. It may rewrite spec so that the kernel
// holds the command's descendants to the same grants.
func (j *Judge) Admit(c Command, spec *nsinit.Command) (danger.Result, error) {
	result := j.Scan(c)
	if len(result.Blocking) > 0 {
		return result, nil
	}
	result.Hints = append(result.Hints, j.identityHints(c, spec)...)
	verdict, err := j.judgeProgram(spec)
	if err != nil {
		return result, err
	}
	if !verdict.Allowed {
		v := verdict.Violation()
		v.Detail = "execute " + v.Target + ": " + v.Detail
		result.Blocking = append(result.Blocking, v)
	} else if notice := j.view.OtherProgram(spec, c.Script); notice != "" {
		j.recorder.Notify(notice)
	}
	return result, nil
}

// Scan runs the danger scanner on c.
func (j *Judge) Scan(c Command) danger.Result {
	text := cmp.Or(c.Script, c.Source)
	scanner := j.scanner(c, append([]string{text}, c.Args...))
	scanner.HintCategory = c.Source != "" // a CI script is too long to paste
	if text == "" {
		return scanner.Argv(c.Args)
	}
	return scanner.Script(text)
}

// scanner returns the scanner for words that are or come from c.
func (j *Judge) scanner(c Command, words []string) danger.Scanner {
	shell, v := j.policy.Shell(), j.view
	v.Dir = filepath.Clean(v.Plan.Inside(c.Dir))
	scanner := danger.Scanner{Mode: danger.Mode(shell.Dangerous), AllowCommands: slices.Concat(shell.Allow, c.Allow, j.commands.Allowed()), AllowCategories: shell.AllowCategories, View: v}
	// The kernel knows better than the scanner which paths a command misses.
	scanner.AnyPath = j.policy.Sandbox().Explain || j.policy.Sandbox().Ask
	if scanner.Mode == danger.Smart {
		scanner.AllowCategories = slices.Concat(scanner.AllowCategories, allowedForRoot(v.Plan))
	}
	// The scanner splits, unquotes and cuts, which no mask can follow.
	if text := strings.Join(words, " "); j.recorder.Secrets.Mask(text) != text {
		scanner.Redacted = capture.Redacted
	}
	return scanner
}

// judgeProgram applies the ring and the ShellExec grants to the first program.
// The kernel applies them to the rest.
func (j *Judge) judgeProgram(spec *nsinit.Command) (policy.Verdict, error) {
	if j.policy.Ring() == 3 {
		if verdict := j.makeOneExec(spec); !verdict.Allowed {
			return verdict, nil
		}
	}
	if !j.policy.RestrictsExec() {
		return policy.Verdict{Allowed: true}, nil
	}
	programs, err := j.programs()
	if err != nil {
		return policy.Verdict{}, err
	}
	spec.Landlock = programs.ruleset
	// A script needs its interpreter too.
	v, next := j.view, *spec
	for range maxIndirections {
		verdict := j.policy.CheckCommand(next.Program)
		path, found := v.LookPath(&next)
		// A grant may name the same file in another way.
		if !verdict.Allowed && (verdict.Kind != report.KindCapability || !found || !programs.includes(v, path)) {
			return verdict, nil
		}
		header := v.Header(path)
		if header.Format != program.Script {
			break
		}
		if header.Env != "" && !programs.includes(v, header.Env) {
			return j.policy.CheckCommand(header.Env), nil
		}
		next.Program = header.Interpreter[0]
	}
	return policy.Verdict{Allowed: true}, nil
}
