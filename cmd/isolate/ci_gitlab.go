package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/isolate/isolate/cmd/isolate/internal/ci/gitlab"
)

func ciGitLabCommand() *cobra.Command {
	cmd := group("gitlab", "Be GitLab Runner's custom executor",
		gitLabCall("config", "Give a job its folders (config_exec)", 0, func(e *gitlab.Executor, _ []string) error {
			return e.Config(os.Stdout, version())
		}),
		gitLabCall("prepare", "Check that a job can run (prepare_exec)", 0, func(e *gitlab.Executor, _ []string) error {
			return e.Prepare()
		}),
		gitLabCall("run [flags] SCRIPT_FILE STAGE", "Run one stage in a sandbox (run_exec)", 2, func(e *gitlab.Executor, args []string) error {
			return e.Run(args[0], args[1])
		}),
		gitLabCall("cleanup", "Remove a job's home (cleanup_exec)", 0, func(e *gitlab.Executor, _ []string) error {
			return e.Cleanup()
		}))
	cmd.Long = `Run every job of a GitLab Runner in a sandbox, under your policy. A job may narrow
it with the variable ISOLATE_POLICY. Without a preset or a policy file, the preset
is ci. Give all four commands the same flags.`
	return cmd
}

// gitLabCall makes a command that answers every failure with the runner's exit codes.
func gitLabCall(use, short string, count int, call func(*gitlab.Executor, []string) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short}
	e := &gitlab.Executor{Say: say, SayOutcome: sayOutcome}
	cmd.Flags().Func("dir", "keep builds, caches and homes in `DIR` (default ~/.local/state/isolate-gitlab)", nonEmpty(&e.Dir))
	cmd.Flags().StringArrayVar(&e.StageHosts, "stage-host", nil, "let the runner's own stages reach `HOST[:PORT]` besides the GitLab server")
	e.Policy = addPolicyFlags(cmd, runFlags()...).loadForCI
	cmd.Example = fmt.Sprintf(`  %[1]s_exec = "/usr/local/bin/isolate"`+"\n"+
		`  %[1]s_args = ["ci", "gitlab", "%[1]s", "--policy", "/etc/gitlab-runner/isolate.toml"]`, cmd.Name())
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return exitCode(e.Exit(err)) })
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := cobra.ExactArgs(count)(cmd, args)
		if err == nil {
			err = call(e, args)
		}
		return exitCode(e.Exit(err))
	}
	return cmd
}
