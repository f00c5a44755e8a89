package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// addRemoteFlag gives run the flags for a server's sandbox. The function that it
// returns runs c there, and returns nil if those flags were not given.
func addRemoteFlag(cmd *cobra.Command) func(c launcher.Command) *report.Report {
	var id string
	cmd.Flags().Func("sandbox", "run in the sandbox `ID` of an isolate serve, under its policy", nonEmpty(&id))
	where := addEndpointFlags(cmd, "connect", "with --sandbox: reach the server")
	return func(c launcher.Command) *report.Report {
		if id == "" && *where == (endpointFlags{}) {
			return nil
		}
		r, err := runRemotely(cmd, id, where, c)
		if err != nil {
			r = report.New(id, "", nil) // only the server could mask secrets in the command
			r.Status, r.ExitCode, r.Error = report.Error, report.ExitFailure, err.Error()
		}
		return r
	}
}

func runRemotely(cmd *cobra.Command, id string, where *endpointFlags, c launcher.Command) (*report.Report, error) {
	if id == "" {
		return nil, errors.New("--socket, --connect and --token-file need --sandbox ID")
	}
	at, err := where.endpoint()
	if err != nil {
		return nil, err
	}
	call, err := remoteCall(cmd, c)
	if err != nil {
		return nil, err
	}
	if here, err := unix.Getwd(); err == nil && call.Workdir == "" {
		sandbox, err := at.Describe(context.Background(), id)
		if err != nil {
			return nil, err
		}
		if hostpath.Within(here, sandbox.Root) {
			call.Workdir = here
		}
	}
	// A signal ends this process, and the server then kills the command.
	return at.Run(context.Background(), id, call, remoteInput(), c.Stdout, c.Stderr)
}

// remoteCall refuses the flags that a running sandbox cannot honour.
func remoteCall(cmd *cobra.Command, c launcher.Command) (call warm.Call, err error) {
	var settings []policy.Setting
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		switch flag.Name {
		case "sandbox", "socket", "connect", "token-file", "command", "report":
		case "env", "timeout", "workdir":
			settings = flag.Value.(*keyValue).into.settings
		default:
			err = fmt.Errorf("--%s cannot change a sandbox that is running\n  give it to isolate serve, or in the policy that creates the sandbox", flag.Name)
		}
	})
	if err != nil {
		return call, err
	}
	p, err := policy.Default().With(settings...)
	if err != nil {
		return call, err
	}
	call = warm.Call{Argv: c.Args, Command: c.Script, Workdir: p.Sandbox().Workdir, Timeout: warm.Timeout(p.Limits().Timeout), Env: map[string]string{}}
	texts := slices.Concat(c.Args, []string{c.Script})
	for _, pair := range p.Environ(os.Environ()) {
		name, value, _ := strings.Cut(pair, "=")
		// The sandbox has its own PATH, HOME and the like.
		if p.NamesVariable(name) || !policy.Default().Check(policy.Capability{Kind: policy.EnvRead, Value: name}).Allowed {
			call.Env[name], texts = value, append(texts, pair)
		}
	}
	if slices.ContainsFunc(texts, func(text string) bool { return !utf8.ValidString(text) }) {
		return call, errors.New("an argument or variable is not UTF-8, and so cannot be sent as JSON")
	}
	return call, nil
}

// remoteInput leaves a terminal alone in the background, where reading it would stop
// this process whether or not the command wants input.
func remoteInput() io.Reader {
	if group, err := unix.IoctlGetUint32(0, unix.TIOCGPGRP); err == nil && int(group) != unix.Getpgrp() {
		return strings.NewReader("")
	}
	return os.Stdin
}
