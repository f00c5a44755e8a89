package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/isolate/isolate/cmd/isolate/internal/server"
	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/report"
)

func processCommand() *cobra.Command {
	return group("process", "Manage the processes in a server's sandbox",
		processListCommand(), processAttachCommand(), processWaitCommand(), processSignalCommand(), processCancelCommand())
}

// inRemoteSandbox gives cmd the flags that name a server's sandbox, and has it call run with that.
func inRemoteSandbox(cmd *cobra.Command, run func(at server.Endpoint, sandbox string, args []string) error) *cobra.Command {
	var sandbox string
	cmd.Flags().Func("sandbox", "the `ID` of a sandbox of isolate serve", nonEmpty(&sandbox))
	where := addEndpointFlags(cmd, "connect", "reach the server")
	cmd.DisableFlagsInUseLine = true
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if sandbox == "" {
			return errors.New("no sandbox was named\n  give it with: --sandbox ID")
		}
		if len(args) > 0 && strings.Trim(args[0], ".") == "" { // a URL's path cannot carry it
			return fmt.Errorf("%q is not the id of a process\n  see: isolate process list", args[0])
		}
		at, err := where.endpoint()
		if err != nil {
			return err
		}
		return run(at, sandbox, args)
	}
	return cmd
}

func processListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list --sandbox ID [--json]",
		Short:   "List the processes that run or have lately ended",
		Example: "  isolate process list --sandbox 4f1c09a2b7d3e865",
		Args:    cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON, with the reports")
	return inRemoteSandbox(cmd, func(at server.Endpoint, sandbox string, _ []string) error {
		processes, err := at.Processes(context.Background(), sandbox)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), map[string][]warm.ProcessInfo{"processes": processes})
		}
		return printProcesses(cmd.OutOrStdout(), processes)
	})
}

func printProcesses(out io.Writer, processes []warm.ProcessInfo) error {
	if len(processes) == 0 {
		say("the sandbox has no process that was started with --detach or through the API")
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, p := range processes {
		state := "running"
		if r := p.Report; r != nil && r.Cancelled {
			state = fmt.Sprint("cancelled ", r.ExitCode)
		} else if r != nil {
			state = fmt.Sprint(r.Status, " ", r.ExitCode)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.200s\n", report.Printable(p.ID), p.Started.Local().Format(time.DateTime), report.Printable(state), report.Printable(danger.ShellText(p.Command)))
	}
	return table.Flush()
}

func processWaitCommand() *cobra.Command {
	return inRemoteSandbox(&cobra.Command{
		Use:     "wait --sandbox ID PROCESS",
		Short:   "Wait for a process to end, and exit with its code",
		Example: "  isolate process wait --sandbox 4f1c09a2b7d3e865 9b20c4e1d7aa",
		Args:    cobra.ExactArgs(1),
	}, func(at server.Endpoint, sandbox string, args []string) error {
		return exitAs(at.Process(sandbox, args[0]))
	})
}

// exitAs waits for a process, tells its outcome and returns its exit code.
func exitAs(p server.RemoteProcess) error {
	r, err := p.Wait(context.Background())
	if err != nil {
		return err
	}
	sayOutcome(r)
	return exitCode(r.ExitCode)
}

func processSignalCommand() *cobra.Command {
	return inRemoteSandbox(&cobra.Command{
		Use:     "signal --sandbox ID PROCESS SIGNAL",
		Short:   "Send a signal to a process's group",
		Example: "  isolate process signal --sandbox 4f1c09a2b7d3e865 9b20c4e1d7aa HUP",
		Args:    cobra.ExactArgs(2),
	}, func(at server.Endpoint, sandbox string, args []string) error {
		return at.Process(sandbox, args[0]).Signal(context.Background(), args[1])
	})
}

func processCancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cancel --sandbox ID [--grace TIME] PROCESS",
		Short:   "End a process and all that it started, and wait for that",
		Example: "  isolate process cancel --sandbox 4f1c09a2b7d3e865 --grace 30s 9b20c4e1d7aa",
		Args:    cobra.ExactArgs(1),
	}
	var grace time.Duration
	cmd.Flags().Func("grace", "send SIGTERM, and kill what is left after `TIME` (default: the policy's limits.kill_after)", timeFlag(&grace))
	return inRemoteSandbox(cmd, func(at server.Endpoint, sandbox string, args []string) error {
		var given *warm.Timeout
		if cmd.Flags().Changed("grace") {
			given = new(warm.Timeout(grace))
		}
		p := at.Process(sandbox, args[0])
		if err := p.Cancel(context.Background(), given); err != nil {
			return err
		}
		if _, err := p.Wait(context.Background()); !server.IsNotFound(err) { // a streamed command is forgotten as it ends
			return err
		}
		return nil
	})
}
