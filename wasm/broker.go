package wasm

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm/internal/engine"
	"github.com/isolate/isolate/wasm/internal/files"
	"github.com/isolate/isolate/wasm/internal/store"
)

// maxTarget bounds the characters that a guest can put in one violation.
const maxTarget = 1024

// broker serves, on the host, the calls that lead out of the sandbox. It judges
// each by its own copy of the guest's policy.
type broker struct {
	*run
	events    record.Events
	values    *store.Values
	children  []child
	childFuel int64
	hints     fileHints
}

func (b *broker) Call(ctx context.Context, request engine.Request) (reply engine.Reply) {
	var result any
	var err error
	switch params := engine.ParseParams(request.Params); request.Method {
	case "net_fetch":
		result, err = b.fetch(ctx, params)
	case "shell_exec":
		result, err = b.execute(ctx, params)
	case "kv_get":
		result, err = b.getValue(params)
	case "kv_set":
		result, err = true, b.setValue(params)
	case "agent_spawn":
		result, err = b.spawn(params)
	case "agent_send":
		result, err = b.send(ctx, params, request.Fuel, &reply)
	default:
		err = engine.Refusal(fmt.Sprintf("Unknown host method: %.100s", request.Method))
	}
	reply.Body = engine.Encode(request.Method, result, err)
	deadline, limited := ctx.Deadline()
	reply.Late = limited && b.limits.Timeout > 0 && time.Until(deadline) <= 0
	return reply
}

// Denied takes a worker's word only for what was asked, and of what kind.
func (b *broker) Denied(d *files.Denial) {
	if len(d.Request.Value) > maxTarget {
		d = &files.Denial{Request: policy.Capability{Kind: d.Request.Kind, Value: d.Request.Value[:maxTarget+1]}, Reason: d.Reason}
	}
	switch d.Request.Kind {
	case policy.FileRead, policy.FileWrite:
		b.violated(violation(b.fileVerdict(d)))
	case policy.EnvRead:
		b.violated(violation(d.Verdict(b.policy)))
	}
}

// violation returns a verdict in words that stand alone.
func violation(v policy.Verdict) report.Violation {
	violation := v.Violation()
	if len(v.Request.Value) > maxTarget {
		v.Request.Value = fmt.Sprintf("%.*s...", maxTarget, v.Request.Value)
		violation.Target, violation.Hint = v.Request.Value, ""
	}
	violation.Detail = fmt.Sprintf("denied: %s: %.*s", v.Request, maxTarget, v.Rule)
	return violation
}

func (b *broker) violated(violations ...report.Violation) {
	for _, v := range violations {
		b.events.AddViolation(v)
	}
}

func (b *broker) connected(connections ...report.Connection) {
	for _, c := range connections {
		b.events.AddConnection(c)
	}
}

// require returns the first fault in the parameters, or else records a denial.
func (b *broker) require(params *engine.Params, kind policy.Kind, value string) error {
	if params.Err != nil {
		return params.Err
	}
	if v := b.policy.Check(policy.Capability{Kind: kind, Value: value}); !v.Allowed {
		return b.refuse(v)
	}
	return nil
}

func (b *broker) refuse(v policy.Verdict) error {
	b.violated(violation(v))
	return engine.Refuse(v)
}

func (b *broker) openValues(params *engine.Params, kind policy.Kind, key string) (err error) {
	if err = b.require(params, kind, key); err == nil && b.values == nil {
		var values *store.Values
		if values, err = store.OpenValues(b.policy.Label()); err == nil {
			b.values = values
		}
	}
	return err
}

func (b *broker) getValue(params *engine.Params) (json.RawMessage, error) {
	key := params.Name("key")
	if err := b.openValues(params, policy.MemoryRead, key); err != nil {
		return nil, err
	}
	return b.values.Get(key)
}

func (b *broker) setValue(params *engine.Params) error {
	key, value := params.Name("key"), params.Value("value")
	if err := b.openValues(params, policy.MemoryWrite, key); err != nil {
		return err
	}
	if len(value) > engine.MaxMessage {
		return engine.Refusal("Invalid request: it is larger than 1 MiB")
	}
	return b.values.Set(key, value)
}

type execution struct {
	ExitCode int    `json:"exit_code"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
}

func (b *broker) execute(ctx context.Context, params *engine.Params) (*execution, error) {
	program := params.Name("command")
	var args []string
	params.Optional("args", &args)
	if err := b.require(params, policy.ShellExec, program); err != nil {
		return nil, err
	}
	l, err := b.commandLayout()
	if err != nil {
		return nil, err
	}
	p, err := b.policyFor(l)
	if err != nil {
		return nil, err
	}
	// A program's name means what it does to the caller, who granted it.
	env := append([]string{"PATH=" + cmp.Or(os.Getenv("PATH"), scriptPath)}, b.environ()...)
	c := launcher.Command{Args: append([]string{program}, args...), Env: env, Dir: l.start(b.view.Workdir)}
	out, err := launcher.Capture(ctx, p, c, b.forLauncher(l.hidden...)...)
	b.connected(out.Connections...)
	b.rehint(out.Violations)
	for _, v := range out.Violations {
		if out.Status == report.Denied {
			v.Detail = "denied: " + v.Detail
		}
		b.violated(v)
	}
	switch {
	case err != nil:
		return nil, err
	case out.Status == report.Denied && len(out.Violations) > 0:
		return nil, engine.Refuse(policy.Verdict{Request: policy.Capability{Kind: policy.ShellExec, Value: program}, Rule: out.Violations[0].Detail})
	case out.Error != "":
		cause, _, _ := strings.Cut(out.Error, "\n")
		return nil, engine.Refusal("shell_exec failed: " + cause)
	}
	return &execution{out.ExitCode, out.Stdout, out.Stderr}, nil
}
