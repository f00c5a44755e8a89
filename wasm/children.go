package wasm

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/isolate/isolate/internal/capture"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm/internal/engine"
	"github.com/isolate/isolate/wasm/internal/files"
	"github.com/isolate/isolate/wasm/internal/meter"
)

const (
	maxChildren    = 16
	maxGenerations = 4
	maxChildName   = 64
	maxChildLog    = 64 << 10
)

// child is a spawned guest. It runs anew, in a sandbox of its own, for each message.
type child struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	path   string
	module []byte
	policy *policy.Policy
}

func (b *broker) spawn(params *engine.Params) (*child, error) {
	text := params.Text("manifest")
	if err := b.require(params, policy.AgentSpawn, ""); err != nil {
		return nil, err
	}
	top, err := parseManifest("manifest", []byte(text))
	if err != nil {
		return nil, err
	}
	name, _ := top.text("name")
	module, _ := top.text("module")
	capabilities, _ := top.list("capabilities")
	switch {
	case top.err != nil:
		return nil, top.err
	case name == "" || module == "":
		return nil, errors.New("the manifest needs a name and a module")
	case len(name) > maxChildName || name != report.Printable(name):
		return nil, fmt.Errorf("a name is at most %d printable bytes", maxChildName)
	case b.find(name) != nil:
		return nil, fmt.Errorf("there is a child named %q already", name)
	case len(b.children) == maxChildren:
		return nil, fmt.Errorf("a guest can have %d children", maxChildren)
	case b.generation == maxGenerations:
		return nil, fmt.Errorf("guests can be nested %d deep", maxGenerations)
	}
	c := child{ID: strings.ToLower(rand.Text()), Name: name}
	if c.policy, err = b.narrow(capabilities); errors.Is(err, policy.ErrEscalation) {
		return nil, b.refuse(policy.Verdict{Kind: report.KindCapability, Request: policy.Capability{Kind: policy.AgentSpawn}, Rule: "the child's capabilities are " + err.Error()})
	} else if err != nil {
		return nil, err
	}
	if c.path, c.module, err = b.readChild(strings.TrimPrefix(module, "wasm:")); err != nil {
		return nil, err
	}
	if tooLarge := b.oversized(c.module); tooLarge != nil {
		tooLarge.violation.Target = c.path
		b.violated(tooLarge.violation)
		return nil, fmt.Errorf("%s: %w", module, tooLarge)
	}
	if _, err := meter.Parse(c.module); err != nil {
		return nil, fmt.Errorf("%s: %w", module, err)
	}
	b.children = append(b.children, c)
	return &c, nil
}

// readChild reads a module that lies beside the parent's, in the workspace, or
// within the parent's grants. A relative path is tried in that order.
func (b *broker) readChild(name string) (path string, module []byte, err error) {
	guard, err := files.NewGuard(b.policy, b.bareView())
	if err == nil {
		guard, err = guard.Widened(policy.FileRead, b.folder, b.view.Root)
	}
	if err != nil {
		return "", nil, err
	}
	if b.folder != "" && !filepath.IsAbs(name) {
		path = b.folder + "/" + name
		if module, err = guard.ReadFile(path, meter.MaxSize); err == nil {
			return path, module, nil
		}
	}
	module, err = guard.ReadFile(name, meter.MaxSize)
	if denial := (*files.Denial)(nil); errors.As(err, &denial) {
		b.Denied(denial)
		return "", nil, engine.RefuseDenial(denial, b.policy)
	} else if err != nil {
		return "", nil, fmt.Errorf("%s: %w", name, err)
	}
	return guard.Absolute(name), module, nil
}

func (b *broker) find(target string) *child {
	if i := slices.IndexFunc(b.children, func(c child) bool { return c.ID == target || c.Name == target }); i >= 0 {
		return &b.children[i]
	}
	return nil
}

func (b *broker) send(ctx context.Context, params *engine.Params, fuel int64, reply *engine.Reply) (json.RawMessage, error) {
	target, message := params.Name("target"), params.Value("message")
	c := b.find(target)
	if c != nil {
		target = c.Name // an id cannot be granted ahead of time
	}
	if err := b.require(params, policy.AgentMessage, target); err != nil {
		return nil, err
	} else if c == nil {
		return nil, fmt.Errorf("there is no child %.100q", target)
	}
	// The ABI's messages are strings, so that is how a skill sends an object.
	var text string
	if json.Unmarshal(message, &text) == nil && strings.HasPrefix(text, "{") && json.Valid([]byte(text)) {
		message = json.RawMessage(text)
	}

	answer, log := capture.NewBuffer(2*engine.MaxMessage), capture.NewBuffer(maxChildLog)
	r := *b.run
	r.guest = Guest{Path: c.path, Module: c.module, Input: message, Stdout: answer, Stderr: log}
	r.policy, r.folder, r.skill, r.generation = c.policy, filepath.Dir(c.path), nil, b.generation+1
	if b.limits.Fuel > 0 {
		r.limits.Fuel = max(1, min(fuel, b.limits.Fuel-b.childFuel))
	}
	if deadline, ok := ctx.Deadline(); ok {
		r.limits.Timeout = max(1, time.Until(deadline))
	}
	rep, err := r.start(ctx)
	if rep.FuelConsumed != nil {
		reply.Fuel = int64(min(*rep.FuelConsumed, 1<<56))
	}
	b.childFuel, reply.Log = b.childFuel+reply.Fuel, log.String()
	b.connected(rep.Connections...)
	if errors.Is(err, ErrFuelExhausted) || errors.Is(err, ErrTimeout) {
		reply.Fuel++ // the parent ends too, and reports it
		rep.Violations = slices.DeleteFunc(rep.Violations, func(v report.Violation) bool { return v.Category == "fuel" || v.Category == "timeout" })
	}
	b.violated(rep.Violations...)
	if err == nil && (rep.ExitCode != 0 || !json.Valid([]byte(answer.String()))) {
		err = fmt.Errorf("the child ended with status %s and exit code %d", rep.Status, rep.ExitCode)
	}
	return json.RawMessage(answer.String()), err
}
