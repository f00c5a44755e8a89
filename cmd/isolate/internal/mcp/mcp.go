// Package mcp is `isolate mcp`: one warm sandbox as Model Context Protocol tools.
// The client is an agent, and no tool changes the policy.
package mcp

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

// session is one client's sandbox.
type session struct {
	*warm.Sandbox
	queue      warm.Queue
	background background
	// stopping ends every call.
	stopping context.Context
	// notify tells the operator.
	notify func(string)
	// writing keeps one edit from undoing another that runs beside it.
	writing sync.Mutex
}

// Serve serves on stdin and stdout until the client closes stdin or ctx ends. It then
// closes the sandbox, and returns what that found.
func Serve(ctx context.Context, p *policy.Policy, version string, notify func(string)) (launcher.Summary, error) {
	sandbox, err := warm.Start(ctx, p, nil, notify)
	if err != nil {
		return launcher.Summary{}, err
	}
	s := &session{Sandbox: sandbox, queue: warm.NewQueue(warm.DefaultRunning, warm.DefaultWaiting), stopping: ctx, notify: notify}
	s.background.Processes = warm.NewProcesses(maxProcesses)
	server := sdk.NewServer(&sdk.Implementation{Name: "isolate", Version: version}, &sdk.ServerOptions{
		Instructions: s.instructions(),
		// The list of tools never changes, and nothing is logged to the client.
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	server.AddReceivingMiddleware(markCancelled, s.refuseWithheld)
	for _, t := range s.tools() {
		if t.verdict(s.Policy).Allowed {
			if err := t.add(server, t.Tool); err != nil {
				return launcher.Summary{}, errors.Join(err, sandbox.Launcher.Close())
			}
		}
	}
	if len(s.offered()) == 0 {
		notify("the policy offers no tool\n  grant one with: --grant 'ToolInvoke(run)'")
	}
	toClient := &answers{to: os.Stdout}
	fromClient := &incoming{from: bufio.NewReader(os.Stdin), answers: toClient, limit: maxMessage}
	// The SDK's own limit is left for a message that spans lines, and ends the session.
	err = server.Run(ctx, &sdk.IOTransport{Reader: fromClient, Writer: toClient, MaxLineLength: 2 * maxMessage})
	if ctx.Err() != nil {
		err = nil
	}
	err = errors.Join(err, sandbox.Launcher.Close())
	return sandbox.Launcher.Summary(), err
}

func (s *session) instructions() string {
	lines := []string{
		"These tools work in a sandbox. Files and background processes last between calls; variables and the current folder do not.",
		"Relative paths start at " + s.Launcher.Workdir() + ".",
		s.reach(),
		s.hosts(),
		"A result that starts with " + deniedMark + " was refused by the policy, which only the user can change. Do not try to get round it.",
	}
	return strings.Join(lines, "\n")
}

// reach says which files the agent can use.
func (s *session) reach() string {
	root := cmp.Or(s.Launcher.Root(), s.Launcher.Workdir())
	switch {
	case s.Policy.Ring() == 3:
		return fmt.Sprintf("You may read and list files in %s, and change none.", root)
	case len(s.Policy.Rules()) > 0:
		return fmt.Sprintf("You may use %s, and those files in %s that the policy's file rules leave open.", s.Launcher.TempDir(), root)
	}
	return fmt.Sprintf("You may read and write files in %s and in %s.", root, s.Launcher.TempDir())
}

func (s *session) hosts() string {
	network := s.Policy.Network()
	hosts := network.Hosts()
	if network.Registries() {
		hosts = append(hosts, "the package registries that the installed tools are set to")
	}
	if len(hosts) > 0 {
		return "You may connect only to: " + s.Mask(strings.Join(hosts, ", ")) + "."
	}
	return "There is no network: work with what is installed."
}

func (s *session) offered() (names []string) {
	for _, t := range s.tools() {
		if t.verdict(s.Policy).Allowed {
			names = append(names, t.Name)
		}
	}
	return names
}

// refuseWithheld answers a call to a tool that exists and is not offered with a denial,
// where the SDK would say that there is no such tool.
func (s *session) refuseWithheld(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		call, ok := request.(*sdk.CallToolRequest)
		if !ok || call.Params == nil {
			return next(ctx, method, request)
		}
		tools := s.tools()
		if i := slices.IndexFunc(tools, func(t tool) bool { return t.Name == call.Params.Name }); i >= 0 {
			if v := tools[i].verdict(s.Policy); !v.Allowed {
				violation := v.Violation()
				violation.Category, violation.Target = string(policy.ToolInvoke), call.Params.Name
				violation.Detail = "use the tool " + call.Params.Name + ": " + v.Rule
				return s.failure(s.Deny(violation)), nil
			}
		}
		return next(ctx, method, request)
	}
}

// handled adapts a tool's handler to the SDK, which checks arguments against a schema
// that is derived from In.
func handled[In any](s *session, handle func(context.Context, In) (*sdk.CallToolResult, error)) func(*sdk.Server, *sdk.Tool) error {
	return func(server *sdk.Server, t *sdk.Tool) error {
		// By default a list has two types, null and array, which not every model's API takes.
		schema, err := jsonschema.For[In](&jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
			reflect.TypeFor[[]string](): {Type: "array", Items: &jsonschema.Schema{Type: "string"}},
		}})
		if err != nil {
			return err
		}
		t.InputSchema = schema
		sdk.AddTool(server, t, func(ctx context.Context, call *sdk.CallToolRequest, in In) (*sdk.CallToolResult, any, error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(s.stopping, cancel)()
			defer reportProgress(ctx, call)()
			result, err := handle(ctx, in)
			if err != nil {
				result = s.failure(err)
			}
			return result, nil, nil
		})
		return nil
	}
}
