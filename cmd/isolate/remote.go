package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/cmd/isolate/internal/server"
	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// remoteFlags are the flags of run for a server's sandbox.
type remoteFlags struct {
	sandbox     string
	where       *endpointFlags
	detach, tty bool
	grace       time.Duration
}

// addRemoteFlag gives run the flags for a server's sandbox. The function that it
// returns runs c there, and returns nil if those flags were not given.
func addRemoteFlag(cmd *cobra.Command) func(c launcher.Command) *report.Report {
	var f remoteFlags
	cmd.Flags().Func("sandbox", "run in the sandbox `ID` of an isolate serve, under its policy", nonEmpty(&f.sandbox))
	f.where = addEndpointFlags(cmd, "connect", "with --sandbox: reach the server")
	cmd.Flags().BoolVar(&f.detach, "detach", false, "with --sandbox: leave the command running, and print its id for isolate process")
	cmd.Flags().BoolVar(&f.tty, "tty", false, "with --sandbox: give the command a terminal (default: if stdin, stdout and stderr are one, unless --detach)")
	cmd.Flags().Func("grace", "with --sandbox: if isolate is ended, send the command SIGTERM and kill it only after `TIME`", timeFlag(&f.grace))
	return func(c launcher.Command) *report.Report {
		if !slices.ContainsFunc([]string{"sandbox", "socket", "connect", "token-file", "detach", "tty", "grace"}, cmd.Flags().Changed) {
			return nil
		}
		r, err := f.run(cmd, c)
		if err != nil {
			r = report.New(f.sandbox, "", nil) // only the server could mask secrets in the command
			r.Status, r.ExitCode, r.Error = report.Error, report.ExitFailure, err.Error()
		}
		return r
	}
}

func (f remoteFlags) run(cmd *cobra.Command, c launcher.Command) (*report.Report, error) {
	switch given := cmd.Flags().Changed; {
	case f.sandbox == "" && (given("detach") || given("tty") || given("grace")):
		return nil, errors.New("--detach, --tty and --grace need --sandbox ID")
	case f.sandbox == "":
		return nil, errors.New("--socket, --connect and --token-file need --sandbox ID")
	case f.detach && (given("report") || given("grace")):
		return nil, errors.New("--detach cannot go with --report or --grace\n  see: isolate process list --json, and isolate process cancel --grace")
	case !given("tty"):
		f.tty = !f.detach && isTerminal(0) && isTerminal(1) && isTerminal(2) && !inBackground()
	}
	at, err := f.where.endpoint()
	if err != nil {
		return nil, err
	}
	call, err := remoteCall(cmd, c)
	if err != nil {
		return nil, err
	}
	if here, err := unix.Getwd(); err == nil && call.Workdir == "" {
		sandbox, err := at.Describe(context.Background(), f.sandbox)
		if err != nil {
			return nil, err
		}
		if hostpath.Within(here, sandbox.Root) {
			call.Workdir = here
		}
	}
	request := server.ProcessRequest{Call: call, Pty: f.tty}
	if f.tty {
		request.Window = ownWindow()
		if term := os.Getenv("TERM"); term != "" && call.Env["TERM"] == "" {
			call.Env["TERM"] = term
		}
	}
	if f.detach {
		return startDetached(at, f.sandbox, request, c.Stdout)
	}
	// A signal ends this process, and the server then cancels the command.
	streamed := server.StreamedCall{ProcessRequest: request, Grace: warm.Timeout(f.grace), Stdin: remoteInput(), Stdout: c.Stdout, Stderr: c.Stderr}
	restore := func() {}
	if f.tty {
		streamed.Started = func(p server.RemoteProcess) { restore = lendTerminal(p) }
	}
	defer func() { restore() }()
	return at.Run(context.Background(), f.sandbox, streamed)
}

// startDetached prints the id of the new process. The report is that of a denial, or else
// only says that the start went well.
func startDetached(at server.Endpoint, sandbox string, request server.ProcessRequest, out io.Writer) (*report.Report, error) {
	info, err := at.Start(context.Background(), sandbox, request)
	if err != nil || info.ID == "" {
		return info.Report, err
	}
	started := report.New(sandbox, "", info.Command)
	started.Status = report.Exited
	_, err = fmt.Fprintln(out, report.Printable(info.ID))
	return started, err
}

// remoteCall refuses the flags that a running sandbox cannot honour.
func remoteCall(cmd *cobra.Command, c launcher.Command) (call warm.Call, err error) {
	var settings []policy.Setting
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		switch flag.Name {
		case "sandbox", "socket", "connect", "token-file", "command", "report", "detach", "tty", "grace":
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
	if inBackground() {
		return strings.NewReader("")
	}
	return os.Stdin
}
