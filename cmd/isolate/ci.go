package main

import (
	"github.com/spf13/cobra"

	"github.com/isolate/isolate/cmd/isolate/internal/ci/github"
	"github.com/isolate/isolate/policy"
)

func ciCommand() *cobra.Command {
	return group("ci", "Sandbox the steps and jobs of a CI runner", ciStepCommand(), ciGitLabCommand())
}

func ciStepCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "step [flags] SCRIPT_FILE",
		Short: "Run one step of GitHub Actions in a sandbox",
		Long: `Run a step's script under bash -eo pipefail in a new sandbox. Use it as the
step's shell. Without a preset or a policy file, the preset is ci.

$HOME and $RUNNER_TEMP last for the job. What the step writes to $GITHUB_ENV and
$GITHUB_PATH reaches unsandboxed steps only if --env names the variable.`,
		Example: "  shell: isolate ci step {0}\n  shell: isolate ci step --timeout 10m --secret API_TOKEN --allow-host api.example.com {0}",
		Args:    cobra.ExactArgs(1),
	}
	var reportPath string
	cmd.Flags().Func("report", "write a JSON report to `FILE`", nonEmpty(&reportPath))
	flags := addPolicyFlags(cmd, runFlags()...)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		p, err := flags.loadForCI()
		if err != nil {
			return err
		}
		code, err := github.Step(p, args[0], reportPath)
		if err != nil {
			return err
		}
		return exitCode(code)
	}
	return cmd
}

// loadForCI is load, with the ci preset where nothing else is named. A job's checkout
// is no one's lasting workspace, so nothing remembered counts.
func (f *policyFlags) loadForCI() (*policy.Policy, error) {
	f.skipRemembered = true
	if f.preset == "" && f.fileName() == "" {
		f.preset = "ci"
	}
	return f.load()
}
