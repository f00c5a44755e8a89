package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/image"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

type codeInput struct {
	Language string  `json:"language" jsonschema:"python, node or shell"`
	Code     string  `json:"code" jsonschema:"the source to run"`
	Stdin    string  `json:"stdin,omitempty" jsonschema:"the program's input"`
	Timeout  float64 `json:"timeout,omitempty" jsonschema:"seconds until it is killed; 60 by default and at most"`
	Image    string  `json:"image,omitempty" jsonschema:"an OCI image to run in, if the operator allows some"`
}

func (s *session) runCode(ctx context.Context, in codeInput) (*sdk.CallToolResult, error) {
	timeout, err := seconds(in.Timeout)
	if err != nil {
		return nil, err
	}
	if in.Code == "" {
		return nil, warm.Invalid(`"code" is empty`)
	}
	call := warm.Call{Stdin: in.Stdin, Timeout: timeout}
	switch strings.ToLower(in.Language) {
	case "python", "python3":
		call.Argv = []string{"python3", "-c", in.Code}
	case "node", "javascript", "js":
		if strings.HasPrefix(in.Code, "-") {
			in.Code = " " + in.Code // or node takes it for an option
		}
		call.Argv = []string{"node", "-e", in.Code}
	case "shell", "bash", "sh":
		call.Command = in.Code
	default:
		return nil, warm.Invalidf("the language %.40q is not python, node or shell", in.Language)
	}
	command, err := call.Launchable()
	if err != nil {
		return nil, err
	}
	p, err := strictWithin(s.Policy)
	if err != nil {
		return nil, err
	}
	if in.Image != "" {
		if p, err = inImage(p, in.Image); err != nil {
			return nil, err
		}
	}
	return s.inTurn(ctx, s.denialApart, func() (*launcher.Output, error) {
		out, err := launcher.Capture(ctx, p, command)
		if err != nil && ctx.Err() == nil && !errors.As(err, new(*image.Error)) {
			return nil, s.unavailable(err)
		}
		return out, err
	})
}

// denialApart is [session.denial] for run_code. No flag opens a path or a host to that tool, so
// it names none.
func (s *session) denialApart(v report.Violation) string {
	if !slices.Contains([]report.Kind{report.KindPath, report.KindNetwork, report.KindSSRF}, v.Kind) {
		return s.denial(v)
	}
	instead := "Put what the code needs in its source or its stdin"
	if slices.Contains(s.offered(), "run") {
		instead += ", or use the run tool"
	}
	return refused(v) + instead + ". run_code has no workspace and no network."
}

// inImage returns p in an image that it allows.
func inImage(p *policy.Policy, reference string) (*policy.Policy, error) {
	if !p.AllowsImage(reference) {
		return nil, warm.Invalidf("the image %.200q is not allowed; those that match %q are\n  the user can add it with: --allow-image", reference, p.Sandbox().Images)
	}
	document, err := json.Marshal(map[string]any{"sandbox": map[string]string{"image": reference, "rootfs": ""}})
	if err != nil {
		return nil, err
	}
	return p.NarrowJSON(document)
}

// unavailable tells the agent and the operator what each can do about a failure of the
// host's, which is mostly that it has no cgroup for the limits.
func (s *session) unavailable(cause error) error {
	instead := "Tell the user that you cannot run code."
	if slices.Contains(s.offered(), "run") {
		instead = "Use the run tool. What it does to files is kept."
	}
	remedy := fmt.Sprintf("%v\n  or withdraw run_code, by naming each other tool with: --grant 'ToolInvoke(NAME)'", cause)
	s.notify("run_code: " + remedy)
	return fmt.Errorf("run_code failed because of this host, not the code: it needs a sandbox of its own, with limits from a cgroup.\n"+
		"Instead: %s\nFor the user: %s", instead, remedy)
}

// strictWithin returns what both the strict preset and the parent allow. It is made as
// a child of the parent, so that a mistake here fails instead of widening anything.
func strictWithin(parent *policy.Policy) (*policy.Policy, error) {
	strict, err := policy.Preset("strict")
	if err != nil {
		return nil, err
	}
	// Dropping the parent's own PATH or LANG would pass the host's.
	set := map[string]string{}
	for _, pair := range parent.Environ(nil) {
		if name, value, _ := strings.Cut(pair, "="); strict.Check(policy.Capability{Kind: policy.EnvRead, Value: name}).Allowed {
			set[name] = value
		}
	}
	grants := []string{}
	for _, program := range programs(parent) {
		grants = append(grants, policy.Capability{Kind: policy.ShellExec, Value: program}.String())
	}
	ours, theirs, none := strict.Limits(), parent.Limits(), []string{}
	type table = map[string]any // a policy document
	sandbox := table{
		"root": policy.RootNone, "home": "", "writes": policy.WritesDiscard, "toolchains": false, "caches": false,
		"read_only": none, "read_write": none, "devices": none, "workdir": "/tmp", "config_files": table{}, "ask": false,
	}
	if slices.Contains([]string{"debug", "nested"}, parent.Sandbox().Seccomp) {
		sandbox["seccomp"] = "default"
	}
	document, err := json.Marshal(table{
		"capabilities": grants,
		"sandbox":      sandbox,
		"env":          table{"pass": none, "secrets": none, "set": set},
		"network": table{
			"allow": none, "credentials": none, "http": none, "registries": false, "ssh_agent": false,
			"publish": none, "host_ports": none, "allow_private": false, "resolve": table{},
		},
		"limits": table{
			"memory": strconv.FormatInt(tighter(ours.Memory, theirs.Memory), 10), "cpus": tighter(ours.CPUs, theirs.CPUs),
			"pids": tighter(ours.Pids, theirs.Pids), "timeout": tighter(ours.Timeout, theirs.Timeout).String(),
		},
	})
	if err != nil {
		return nil, err
	}
	return parent.NarrowJSON(document)
}

// tighter returns the lower limit, where the parent's may be 0 for none.
func tighter[T ~int64 | ~float64](strict, parent T) T {
	if parent == 0 {
		return strict
	}
	return min(strict, parent)
}
