package mcp

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

const (
	// maxProcesses is how many background processes can run at once.
	maxProcesses = 64
	// maxWait bounds a call's wait for output, and for a process to take its input.
	maxWait = time.Minute
	// stopGrace is how long a process has to end after SIGTERM.
	stopGrace = 5 * time.Second
	// settling is how long a call goes on waiting once there is output, for the rest of it.
	settling = 200 * time.Millisecond
)

// background holds the session's processes, and how much of their output the agent has had.
type background struct {
	*warm.Processes

	mu sync.Mutex
	// read has the offsets in stdout and stderr, by process id.
	read map[string][2]int64
}

func (s *session) processTools() []tool {
	acts := func() *sdk.ToolAnnotations {
		return &sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(!s.Policy.Network().Empty())}
	}
	return []tool{
		{&sdk.Tool{
			Name: "process_start", Title: "Start a background process", Annotations: acts(),
			Description: "Start a command that goes on after this call, such as a server, a long build or an interpreter, and return its id " +
				"and first output. Give either command or argv.",
		}, "", 2, handled(s, s.startProcess)},
		{&sdk.Tool{
			Name: "process_output", Title: "Read a process's output",
			Description: "Return what a background process has written since the last call, and its exit code once it has ended.",
			Annotations: &sdk.ToolAnnotations{ReadOnlyHint: true, DestructiveHint: new(false), OpenWorldHint: new(false)},
		}, "", 2, handled(s, s.readProcess)},
		{&sdk.Tool{
			Name: "process_input", Title: "Write to a process", Annotations: acts(),
			Description: "Write text to a background process's input, and return its new output. End each line with a newline.",
		}, "", 2, handled(s, s.writeProcess)},
		{&sdk.Tool{
			Name: "process_stop", Title: "Stop a process",
			Description: "End a background process and all that it started, with SIGTERM and after 5 seconds SIGKILL, and return its last output.",
			Annotations: &sdk.ToolAnnotations{DestructiveHint: new(true), IdempotentHint: true, OpenWorldHint: new(false)},
		}, "", 2, handled(s, s.stopProcess)},
		{&sdk.Tool{
			Name: "process_list", Title: "List processes", Annotations: reads(),
			Description: "List the background processes, a line each: id, state and command.",
		}, "", 2, handled(s, s.listProcesses)},
	}
}

type startInput struct {
	Command string   `json:"command,omitempty" jsonschema:"a bash script"`
	Argv    []string `json:"argv,omitempty" jsonschema:"a program and its arguments, passed through no shell"`
	Workdir string   `json:"workdir,omitempty" jsonschema:"the folder to start in"`
	Timeout float64  `json:"timeout,omitempty" jsonschema:"seconds until the process is killed; by default only the policy limits it"`
	Wait    *float64 `json:"wait,omitempty" jsonschema:"the most seconds to wait for output or the end; 1 by default, and 60 at most"`
}

func (s *session) startProcess(ctx context.Context, in startInput) (*sdk.CallToolResult, error) {
	call := warm.Call{Command: in.Command, Argv: in.Argv, Workdir: in.Workdir}
	if in.Timeout != 0 {
		var err error
		if call.Timeout, err = seconds(in.Timeout); err != nil {
			return nil, err
		}
	}
	command, err := s.Prepare(call)
	if err != nil {
		return nil, err
	}
	leave, err := s.queue.Enter(ctx)
	if err != nil {
		return nil, err
	}
	p, err := s.background.Start(ctx, s.Sandbox, command)
	leave()
	if err != nil {
		return nil, err
	}
	result, err := s.news(ctx, p, in.Wait)
	if ctx.Err() != nil {
		s.background.Remove(p) // the agent gets no answer, and so does not know of it
	}
	return result, err
}

type outputInput struct {
	ID       string   `json:"id" jsonschema:"the process's id"`
	Wait     *float64 `json:"wait,omitempty" jsonschema:"the most seconds to wait for output or the end; 1 by default, and 60 at most"`
	UntilEnd bool     `json:"until_end,omitempty" jsonschema:"go on waiting after there is output, until the process ends or the wait is over"`
}

func (s *session) readProcess(ctx context.Context, in outputInput) (*sdk.CallToolResult, error) {
	p, err := s.background.Find(s.Sandbox, in.ID)
	if err != nil {
		return nil, err
	}
	if in.UntilEnd {
		awaitEnd(ctx, p, waitOf(cmp.Or(in.Wait, new(maxWait.Seconds()))))
		in.Wait = new(0.0)
	}
	return s.news(ctx, p, in.Wait)
}

type inputInput struct {
	ID    string   `json:"id" jsonschema:"the process's id"`
	Text  string   `json:"text,omitempty" jsonschema:"what to write"`
	Close bool     `json:"close,omitempty" jsonschema:"end the input after the text"`
	Wait  *float64 `json:"wait,omitempty" jsonschema:"the most seconds to wait for output or the end; 1 by default, and 60 at most"`
}

func (s *session) writeProcess(ctx context.Context, in inputInput) (*sdk.CallToolResult, error) {
	p, err := s.background.Find(s.Sandbox, in.ID)
	if err != nil {
		return nil, err
	}
	writing, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	if in.Text != "" {
		if n, err := p.WriteStdin(writing, []byte(in.Text)); err != nil {
			return nil, fmt.Errorf("the process took %d of %d bytes: %w", n, len(in.Text), err)
		}
	}
	if in.Close {
		if err := p.CloseStdin(writing); err != nil {
			return nil, err
		}
	}
	return s.news(ctx, p, in.Wait)
}

type stopInput struct {
	ID string `json:"id" jsonschema:"the process's id"`
}

func (s *session) stopProcess(ctx context.Context, in stopInput) (*sdk.CallToolResult, error) {
	p, err := s.background.Find(s.Sandbox, in.ID)
	if err != nil {
		return nil, err
	}
	p.Cancel(stopGrace)
	awaitEnd(ctx, p, maxWait)
	return s.news(ctx, p, new(0.0))
}

func (s *session) listProcesses(context.Context, struct{}) (*sdk.CallToolResult, error) {
	const shownOfACommand = 200
	var lines []string
	for _, p := range s.background.List(s.Sandbox) {
		info, state := p.Info(), "running"
		if !info.Running {
			state = ending(info.Report)
		}
		lines = append(lines, fmt.Sprintf("%s\t%s\t%.*s", p.ID, state, shownOfACommand, report.Printable(danger.ShellText(info.Command))))
	}
	return textResult(cmp.Or(strings.Join(lines, "\n"), "[there are no background processes]")), nil
}

func waitOf(seconds *float64) time.Duration {
	if seconds == nil {
		return time.Second
	}
	return time.Duration(min(max(*seconds, 0), maxWait.Seconds()) * float64(time.Second))
}

func awaitEnd(ctx context.Context, p *warm.Process, limit time.Duration) {
	select {
	case <-p.Done():
	case <-ctx.Done():
	case <-time.After(limit):
	}
}

// processOutput is the structured twin of a process's text.
type processOutput struct {
	ID      string `json:"id"`
	Running bool   `json:"running"`
	// The next two are left out while it runs.
	Status   report.Status `json:"status,omitempty"`
	ExitCode *int          `json:"exit_code,omitempty"`
	Notes    []string      `json:"notes,omitempty"`
	Stdout   string        `json:"stdout"`
	Stderr   string        `json:"stderr"`
}

// news waits for output that the agent has not had, or for the process's end, and returns both.
func (s *session) news(ctx context.Context, p *warm.Process, wait *float64) (*sdk.CallToolResult, error) {
	s.background.awaitOutput(ctx, p, waitOf(wait))
	if err := ctx.Err(); err != nil {
		return nil, err // the output stays for a call that is answered
	}
	info := p.Info() // before the output, which is then complete if it has ended
	out, state, failed := processOutput{ID: p.ID, Running: info.Running}, "running", false
	if r := info.Report; r != nil {
		var err error
		if out.Notes, failed, err = s.notesOn(r, s.denial); err != nil {
			return nil, err
		}
		out.Status, out.ExitCode, state = r.Status, &r.ExitCode, ending(r)
		failed = failed && !r.Cancelled
	}
	texts, err := s.background.take(s.Sandbox, p)
	if err != nil {
		return nil, err
	}
	out.Stdout, out.Stderr = texts[0], texts[1]
	if flagged := warning(s.Flag("process "+p.ID, out.Stdout+"\n"+out.Stderr)); flagged != "" && !slices.Contains(out.Notes, flagged) {
		out.Notes = append(out.Notes, flagged)
	}
	result := textResult(strings.Join(out.Notes, "\n"), "process "+p.ID+": "+state, section("stdout", out.Stdout), section("stderr", out.Stderr))
	result.IsError, result.StructuredContent = failed, out
	return result, nil
}

func logsOf(p *warm.Process) [2]*launcher.OutputLog {
	return [2]*launcher.OutputLog{p.Stdout(), p.Stderr()}
}

// awaitOutput returns soon after either stream has something new, or the process has ended.
func (b *background) awaitOutput(ctx context.Context, p *warm.Process, limit time.Duration) {
	b.mu.Lock()
	offsets := b.read[p.ID]
	b.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	arrived := make(chan struct{}, len(offsets))
	for i, log := range logsOf(p) {
		go func() {
			_, _, _ = log.Read(ctx, nil, offsets[i]) // whatever ends this ends the wait
			arrived <- struct{}{}
		}()
	}
	<-arrived
	awaitEnd(ctx, p, settling)
}

// take returns the text of stdout and stderr that the agent has not had. Of a stream with more
// than the policy's limits.capture, that is the head and the tail.
func (b *background) take(s *warm.Sandbox, p *warm.Process) (texts [2]string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, cancel := context.WithCancel(context.Background())
	cancel() // so that no read waits
	offsets := b.read[p.ID]
	for i, log := range logsOf(p) {
		chunk, err := warm.ReadText(now, log, offsets[i], max(int(log.Size()-offsets[i]), utf8.UTFMax))
		if err != nil {
			return texts, err
		}
		texts[i] = shortened(chunk.Data, s.Policy.Limits().Capture)
		if lost := chunk.Offset - offsets[i]; lost > 0 {
			texts[i] = fmt.Sprintf("[%d earlier bytes are no longer kept]\n%s", lost, texts[i])
		}
		offsets[i] = chunk.Next
	}
	// The table forgets old processes, and their offsets go with them.
	known := map[string][2]int64{}
	for _, other := range b.List(s) {
		known[other.ID] = b.read[other.ID]
	}
	b.read = known
	b.read[p.ID] = offsets
	return texts, nil
}
