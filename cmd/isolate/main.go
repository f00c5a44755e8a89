// Isolate runs an untrusted command in a sandbox. See `isolate --help`.
package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/isolate/isolate/cmd/isolate/internal/early"
	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

func main() {
	launcher.Init()
	code := execute(os.Args[1:])
	early.Discard()
	os.Exit(code)
}

type subcommand struct {
	name  string
	build func() *cobra.Command
}

// subcommands are built only when named, since a run should not pay for the rest.
var subcommands = []subcommand{
	{"run", runCommand},
	{"approve", approveCommand},
	{"check", checkCommand},
	{"why", whyCommand},
	{"policy", policyCommand},
	{"wasm", wasmCommand},
	{"delta", deltaCommand},
	{"audit", auditCommand},
	{"serve", serveCommand},
	{"process", processCommand},
	{"mcp", mcpCommand},
	{"ci", ciCommand},
	{"image", imageCommand},
	{"gc", gcCommand},
	{"doctor", doctorCommand},
	{"version", versionCommand},
}

// exitCode is the error of a subcommand that has said all there is to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit status ", int(c)) }

// execute returns the exit code. Any error but an [exitCode] is printed and gives 125.
func execute(args []string) int {
	root := rootCommand(args)
	root.SetArgs(args)
	err := refuseJudgeFlags(args)
	if err == nil {
		err = root.Execute()
	}
	var code exitCode
	if err != nil && !errors.As(err, &code) {
		say(message.Of(err))
		return report.ExitFailure
	}
	return int(code)
}

func rootCommand(args []string) *cobra.Command {
	root := &cobra.Command{
		Use:   "isolate",
		Short: "Run untrusted commands in a sandbox",
		Long: `isolate runs a command in a sandbox. The command can write to your project and
use your toolchains. It sees neither the rest of your home folder, your
environment nor the network. Start with: isolate run --help`,
		Example:       "  isolate run -- make test\n  isolate run --timeout 2m --memory 1g -c './configure && make'",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	cobrasHelp := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		printHelp(cmd, func() { cobrasHelp(cmd, args) })
	})
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\n  see: %s --help", err, cmd.CommandPath())
	})
	for _, sub := range subcommands {
		if len(args) > 0 && args[0] == sub.name {
			root.AddCommand(sub.build())
			return root
		}
	}
	root.Version = version()
	for _, sub := range subcommands {
		root.AddCommand(sub.build())
	}
	return root
}

// refuseJudgeFlags answers a script that was written for ioi/isolate.
func refuseJudgeFlags(args []string) error {
	if len(args) == 0 || !strings.HasPrefix(args[0], "-") {
		return nil
	}
	for _, arg := range args {
		if slices.Contains([]string{"--init", "--run", "--cleanup"}, arg) {
			return fmt.Errorf("this is github.com/isolate/isolate, not the contest judge ioi/isolate, and has no %s", arg)
		}
	}
	return nil
}

// group returns a command that only holds others. Unlike cobra's default, it
// fails for an unknown one.
func group(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		return cmd.Help()
	}}
	cmd.AddCommand(children...)
	var examples []string
	for _, child := range children {
		first, _, _ := strings.Cut(child.Example, "\n")
		examples = append(examples, first)
	}
	cmd.Example = strings.Join(examples, "\n")
	return cmd
}
