package mcp

import (
	"cmp"
	"context"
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
	return s.inTurn(ctx, func() (*launcher.Output, error) { return s.Launcher.Capture(ctx, command) })
}

func seconds(given float64) (warm.Timeout, error) {
	if given == 0 {
		return warm.Timeout(warm.DefaultTimeout), nil
	}
	timeout, err := warm.ParseTimeout(strconv.FormatFloat(given, 'f', -1, 64))
	return max(timeout, warm.Timeout(time.Millisecond)), err
}

// inTurn waits for a turn, runs a command and describes how it ended.
func (s *session) inTurn(ctx context.Context, capture func() (*launcher.Output, error)) (*sdk.CallToolResult, error) {
	leave, err := s.queue.Enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	out, err := capture()
	if err != nil {
		return nil, err
	}
	// The model chose the paths, and must not learn which of them the host has. The audit log tells the user.
	out.Violations = slices.DeleteFunc(out.Violations, record.Explained)
	if out.Status == report.Denied && len(out.Violations) > 0 {
		return nil, &warm.Denial{Violation: out.Violations[0]}
	}
	// A command that succeeded in spite of a refusal is not an error.
	refusal := slices.IndexFunc(out.Violations, func(v report.Violation) bool { return out.ExitCode != 0 && isRefusal(v) })
	var notes []string
	if refusal >= 0 {
		notes = append(notes, s.denial(out.Violations[refusal]))
	}
	notes = append(notes, warning(out.Violations), out.Error)
	for i, v := range out.Violations {
		if i != refusal && v.Kind != report.KindPromptInjection {
			notes = append(notes, "note: "+report.Printable(v.Detail))
		}
	}
	notes = slices.DeleteFunc(notes, func(note string) bool { return note == "" })
	ending := fmt.Sprint("exit code: ", out.ExitCode)
	if out.Status != report.Exited {
		ending += " (" + string(out.Status) + ")"
	}
	result := textResult(strings.Join(notes, "\n"), ending, section("stdout", out.Stdout), section("stderr", out.Stderr))
	result.IsError = refusal >= 0 || out.Status != report.Exited
	result.StructuredContent = runOutput{out.Status, out.ExitCode, notes, out.Stdout, out.Stderr, out.Truncated}
	return result, nil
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
