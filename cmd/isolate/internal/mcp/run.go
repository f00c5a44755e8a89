package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/autorun"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

type runInput struct {
	Command string   `json:"command,omitempty" jsonschema:"a bash script"`
	Argv    []string `json:"argv,omitempty" jsonschema:"a program and its arguments, passed through no shell"`
	Stdin   string   `json:"stdin,omitempty" jsonschema:"the command's input"`
	Workdir string   `json:"workdir,omitempty" jsonschema:"the folder to start in"`
	Timeout float64  `json:"timeout,omitempty" jsonschema:"seconds until the command is killed; 60 by default"`
}

// runOutput is the structured twin of a command's text. Some clients show only this.
type runOutput struct {
	Status    report.Status `json:"status"`
	ExitCode  int           `json:"exit_code"`
	Notes     []string      `json:"notes,omitempty"`
	Stdout    string        `json:"stdout"`
	Stderr    string        `json:"stderr"`
	Truncated bool          `json:"truncated"`
}

func (s *session) run(ctx context.Context, in runInput) (*sdk.CallToolResult, error) {
	timeout, err := seconds(in.Timeout)
	if err != nil {
		return nil, err
	}
	command, err := s.Prepare(warm.Call{Command: in.Command, Argv: in.Argv, Stdin: in.Stdin, Workdir: in.Workdir, Timeout: timeout})
	if err != nil {
		return nil, err
	}
	return s.inTurn(ctx, s.denial, func() (*launcher.Output, error) { return s.Launcher.Capture(ctx, command) })
}

func seconds(given float64) (warm.Timeout, error) {
	if given == 0 {
		return warm.Timeout(warm.DefaultTimeout), nil
	}
	timeout, err := warm.ParseTimeout(strconv.FormatFloat(given, 'f', -1, 64))
	if err != nil {
		return 0, warm.Invalidf("timeout: %v", err)
	}
	return max(timeout, warm.Timeout(time.Millisecond)), nil
}

// inTurn waits for a turn, runs a command and describes how it ended. deny words what the
// command was refused.
func (s *session) inTurn(ctx context.Context, deny func(report.Violation) string, capture func() (*launcher.Output, error)) (*sdk.CallToolResult, error) {
	leave, err := s.queue.Enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	out, err := capture()
	if err != nil {
		return nil, err
	}
	notes, failed, err := s.notesOn(out.Report, deny)
	if denial, ok := errors.AsType[*warm.Denial](err); ok {
		return errorResult(deny(denial.Violation)), nil
	} else if err != nil {
		return nil, err
	}
	result := textResult(strings.Join(notes, "\n"), ending(out.Report), section("stdout", out.Stdout), section("stderr", out.Stderr))
	result.IsError = failed
	result.StructuredContent = runOutput{out.Status, out.ExitCode, notes, out.Stdout, out.Stderr, out.Truncated}
	return result, nil
}

// notesOn returns what the agent should know of a command that has ended, and whether that is
// a tool error. The error is the denial of a command that did not start.
func (s *session) notesOn(r *report.Report, deny func(report.Violation) string) (notes []string, failed bool, err error) {
	// The model chose the paths, and must not learn which of them the host has. The audit log tells the user.
	violations := slices.DeleteFunc(slices.Clone(r.Violations), record.Explained)
	if r.Status == report.Denied && len(violations) > 0 {
		return nil, true, &warm.Denial{Violation: violations[0]}
	}
	// A command that succeeded in spite of a refusal is not an error.
	refusal := slices.IndexFunc(violations, func(v report.Violation) bool { return r.ExitCode != 0 && isRefusal(v) })
	if refusal >= 0 {
		notes = append(notes, deny(violations[refusal]))
	}
	notes = append(notes, warning(violations), r.Error)
	for i, v := range violations {
		if i != refusal && v.Kind != report.KindPromptInjection {
			notes = append(notes, "note: "+report.Printable(v.Detail))
		}
	}
	return slices.DeleteFunc(notes, func(note string) bool { return note == "" }), refusal >= 0 || r.Status != report.Exited, nil
}

func ending(r *report.Report) string {
	text := fmt.Sprint("exit code: ", r.ExitCode)
	if r.Status != report.Exited {
		text += " (" + string(r.Status) + ")"
	}
	return text
}

func isRefusal(v report.Violation) bool {
	switch v.Kind {
	case report.KindResource, report.KindPromptInjection, report.KindConflict:
		return false
	case report.KindProtectedFile:
		return v.Category != autorun.CategorySettings && v.Category != autorun.CategoryProgram
	case report.KindDangerousCommand:
		return strings.HasPrefix(v.Detail, "denied: ") // or it was only seen in a script file
	}
	return true
}

func section(name, text string) string {
	if text == "" {
		return ""
	}
	return name + ":\n" + cmp.Or(strings.TrimSuffix(text, "\n"), text)
}
