package mcp

import (
	"fmt"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

type tool struct {
	*sdk.Tool
	// alias is the name that skills' ToolInvoke grants have for the same thing.
	alias string
	// lastRing is the least trusted ring that is offered it.
	lastRing int
	add      func(*sdk.Server, *sdk.Tool) error
}

// reads returns the hints of a tool that only looks.
func reads() *sdk.ToolAnnotations {
	return &sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, DestructiveHint: new(false), OpenWorldHint: new(false)}
}

func (s *session) tools() []tool {
	run := &sdk.Tool{
		Name: "run", Title: "Run a command",
		Description: "Run a command in the sandbox, and return its exit code and output. Give either command or argv. " +
			"Files and background processes last between calls. Long output is cut in the middle.",
		Annotations: &sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(!s.Policy.Network().Empty())},
	}
	if s.Policy.Ring() == 3 {
		run.Description = "Run one program that only reads, such as grep or ls, and return its exit code and output. " +
			"Give argv: there is no shell, and the program can start no other."
		run.Annotations = reads()
	}
	return append([]tool{
		{run, "shell_exec", 3, handled(s, s.run)},
		{&sdk.Tool{
			Name: "read_file", Title: "Read a file", Annotations: reads(),
			Description: "Read a text file in the sandbox, or a range of its lines. A long file is cut, with the line to go on from.",
		}, "file_read", 3, handled(s, s.readFile)},
		{&sdk.Tool{
			Name: "write_file", Title: "Write a file",
			Description: "Create a file in the sandbox, with any missing folders, or replace its whole content.",
			Annotations: &sdk.ToolAnnotations{DestructiveHint: new(true), IdempotentHint: true, OpenWorldHint: new(false)},
		}, "file_write", 2, handled(s, s.writeFile)},
		{&sdk.Tool{
			Name: "edit_file", Title: "Edit a file",
			Description: "Replace an exact piece of a text file in the sandbox, and leave the rest as it is.",
			Annotations: &sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)},
		}, "", 2, handled(s, s.editFile)},
		{&sdk.Tool{
			Name: "list_dir", Title: "List a folder", Annotations: reads(),
			Description: "List a folder in the sandbox, a name a line. A folder ends in /, a symlink in @, and a file has its size.",
		}, "file_list", 3, handled(s, s.listDir)},
		{&sdk.Tool{
			Name: "run_code", Title: "Run code apart",
			Description: "Run Python, Node or shell source in a new, empty sandbox with no workspace and no network, " +
				"and return its exit code and output. Nothing that it writes is kept.",
			// It leaves nothing behind, but a client should not take running code for reading.
			Annotations: &sdk.ToolAnnotations{DestructiveHint: new(false), IdempotentHint: true, OpenWorldHint: new(false)},
		}, "", 2, handled(s, s.runCode)},
	}, s.processTools()...)
}

// verdict says whether the tool is offered. As with programs, any may be used until
// the policy names one.
func (t tool) verdict(p *policy.Policy) policy.Verdict {
	request := policy.Capability{Kind: policy.ToolInvoke, Value: t.Name}
	if p.Ring() > t.lastRing {
		return policy.Verdict{Request: request, Kind: report.KindRing, Rule: fmt.Sprintf("ring %d may only read and list", p.Ring()), Flag: "--trust 0.6"}
	}
	if !p.RestrictsTools() || t.alias != "" && p.Check(policy.Capability{Kind: policy.ToolInvoke, Value: t.alias}).Allowed {
		return policy.Verdict{Allowed: true, Request: request}
	}
	return p.Check(request)
}
