package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/isolate/isolate/cmd/isolate/internal/mcp"
	"github.com/isolate/isolate/report"
)

func mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp [flags]",
		Short: "Serve one sandbox to an agent, as MCP tools on stdio",
		Long: `Serve one warm sandbox as Model Context Protocol tools, on stdin and stdout:
run, read_file, write_file, edit_file, list_dir, run_code, and the process_ tools
for commands in the background.

The agent cannot change the policy that these flags give. ToolInvoke grants and
the ring decide which tools are offered.`,
		Example: `  isolate mcp --root ~/src/app --preset everyday
  isolate mcp --grant 'ToolInvoke(read_file)' --grant 'ToolInvoke(list_dir)'`,
		Args:                  cobra.NoArgs,
		DisableFlagsInUseLine: true,
	}
	flags := addPolicyFlags(cmd, runFlags()...)
	cmd.RunE = func(*cobra.Command, []string) error {
		p, err := flags.load()
		if err != nil {
			return err
		}
		stopping, _ := stopSignals()
		release, _, _ := strings.Cut(version(), " ")
		summary, err := mcp.Serve(stopping, p, release, say)
		sayOutcome(&report.Report{Violations: summary.Violations})
		if err == nil && summary.Unmerged {
			return exitCode(report.ExitUnmerged)
		}
		return err
	}
	return cmd
}
