package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/isolate/isolate/internal/remembered"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

func policyCommand() *cobra.Command {
	return group("policy", "Write, show and check policy files", policyInitCommand(), policyShowCommand(), policyCheckCommand(), policySuggestCommand(), policyForgetCommand())
}

const policyTemplate = `# A policy for isolate. Use it with: isolate run --policy FILE -- COMMAND
# "isolate policy show" lists every key. Paths are relative to this file.
version = 1
%s

[sandbox]
# read_only = ["~/datasets"]
# read_write = ["../output"]

[env]
# pass = ["CI", "MYAPP_*"]
# set = { MODE = "test" }

[limits]
# timeout = "10m"
# memory = "2GiB"
# cpus = 2
`

func policyInitCommand() *cobra.Command {
	var preset string
	cmd := &cobra.Command{
		Use:     "init [FILE]",
		Short:   "Print a policy to start from, or write it to a new FILE",
		Example: "  isolate policy init --preset everyday ~/.config/isolate/policy.toml",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			extends := `# extends = "everyday"`
			if preset != "" {
				if _, err := policy.Preset(preset); err != nil {
					return err
				}
				extends = fmt.Sprintf("extends = %q", strings.TrimSpace(preset))
			}
			text := fmt.Sprintf(policyTemplate, extends)
			if len(args) == 0 || args[0] == "-" {
				_, err := fmt.Fprint(cmd.OutOrStdout(), text)
				return err
			}
			return createPolicyFile(args[0], text)
		},
	}
	cmd.Flags().Func("preset", "extend the built-in policy `NAME`: "+strings.Join(policy.Presets(), ", "), nonEmpty(&preset))
	return cmd
}

func createPolicyFile(name, text string) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	// O_EXCL also refuses a symlink that an earlier run left under this name.
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists, and was left as it is", name)
	} else if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	if err = errors.Join(err, f.Close()); err != nil {
		// Half a policy would load, and allow more than the whole.
		return errors.Join(err, os.Remove(name))
	}
	return nil
}

func policyShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show [flags] [FILE]",
		Short:   "Print the policy that a run with these flags would have",
		Example: "  isolate policy show --preset agent-safe --timeout 5m",
		Args:    cobra.MaximumNArgs(1),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON, with the values of env.set redacted")
	flags := addPolicyFlags(cmd, runFlags()...)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 {
			if flags.file != "" || args[0] == "" {
				return errors.New("name one policy, as FILE or with --policy")
			}
			flags.file = args[0]
		}
		p, err := flags.load()
		if err != nil {
			return err
		}
		for _, notice := range p.Notices() {
			say(notice)
		}
		if flags.record != nil && *asJSON {
			say(flags.record.Summary())
		} else if flags.record != nil {
			fmt.Fprintln(cmd.OutOrStdout(), "# "+strings.ReplaceAll(flags.record.Summary(), "\n", "\n# "))
		}
		if err := sayRegistries(p); err != nil {
			return err
		}
		marshal := p.MarshalTOML
		if *asJSON {
			marshal = p.MarshalJSON
		}
		text, err := marshal()
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.TrimSuffix(string(text), "\n"))
		}
		return err
	}
	return cmd
}

func policyForgetCommand() *cobra.Command {
	var root string
	cmd := &cobra.Command{
		Use:     "forget [--root DIR]",
		Short:   "Drop the policy that run --remember stored for this workspace",
		Example: "  isolate policy forget",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := filepath.Abs(root)
			if err != nil {
				return err
			}
			workspace, err := remembered.Forget(dir)
			if err != nil {
				return err
			}
			text := "forgot the policy remembered for " + workspace
			if workspace == "" {
				text = "nothing is remembered for " + dir
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), report.Printable(text))
			return err
		},
	}
	cmd.Flags().Func("root", "forget for the workspace at `DIR`, which may be gone (default: the one around this folder)", nonEmpty(&root))
	return cmd
}

func policyCheckCommand() *cobra.Command {
	var parent string
	cmd := &cobra.Command{
		Use:     "check FILE [--parent FILE]",
		Short:   "Check a policy file, and warn of what is broad or has no effect",
		Example: "  isolate policy check job.toml --parent fleet.toml",
		Long: `Check a policy file, and warn of what is broad or has no effect. The exit code is
0 for a valid policy, with or without warnings, and 125 otherwise.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			load, verdict := policy.Load, "valid"
			if parent != "" {
				ceiling, err := policy.Load(parent)
				if err != nil {
					return err
				}
				load, verdict = ceiling.NarrowFile, "valid, and a subset of "+parent
			}
			warnings, err := checkPolicy(load, args[0])
			if errors.Is(err, policy.ErrEscalation) {
				return fmt.Errorf("%s: %w", args[0], err)
			} else if err != nil {
				return err
			}
			for _, warning := range warnings {
				say("warning: " + warning)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), report.Printable(args[0]+": "+verdict))
			return err
		},
	}
	cmd.Flags().Func("parent", "read the policy as a child of the one in `FILE`, which it may only narrow", nonEmpty(&parent))
	return cmd
}

func checkPolicy(load func(string) (*policy.Policy, error), file string) (warnings []string, err error) {
	p, err := load(file)
	if err != nil {
		return nil, err
	}
	at, err := site.Inspect(p, "")
	if err != nil {
		return nil, err
	}
	p = at.Policy
	warnings = p.Warnings()
	mounts, _ := p.Mounts() // the warnings have named what cannot be mounted
	for _, m := range mounts {
		if _, err := os.Stat(m.Path); errors.Is(err, fs.ErrNotExist) {
			warnings = append(warnings, report.Printable(m.Path)+" does not exist, so a native run cannot mount it")
		}
	}
	if at.Root == "" && (len(p.Rules()) > 0 || p.MasksAsRules() != nil) {
		warnings = append(warnings, "the file rules and masks have no effect: they apply to the workspace, and a run here has none")
	}
	return append(warnings, at.RuleWarnings(true)...), nil
}
