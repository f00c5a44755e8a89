package main

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

func whyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why [flags] read|write|connect|exec|env TARGET",
		Short: "Say whether a run with these flags may do something, and by which rule",
		Long: `Say whether a run with these flags may do something, and by which rule.
The exit code is 0 if it is allowed and 1 if it is denied.`,
		Example:   "  isolate why read ~/.ssh/id_ed25519\n  isolate why --policy ci.toml connect example.com:443",
		ValidArgs: []string{"read", "write", "connect", "exec", "env"},
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 || args[1] == "" {
				return errors.New("want an action and a target\n  for example: isolate why read FILE")
			}
			return nil
		},
	}
	asJSON := cmd.Flags().Bool("json", false, "print the verdict as JSON")
	flags := addPolicyFlags(cmd, runFlags()...)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := flags.load()
		if err != nil {
			return err
		}
		for _, notice := range p.Notices() {
			say(notice)
		}
		action := strings.ToLower(args[0])
		v, err := judge(cmd, p, action, args[1])
		if err != nil {
			return err
		}
		if err = printVerdict(cmd, action, v, *asJSON); err == nil && !v.Allowed {
			if p.Sandbox().Ask && action != "env" && action != "exec" {
				say("under --ask, a run would wait for an answer, unless this is something that no answer can allow")
			}
			return exitCode(1)
		}
		return err
	}
	return cmd
}

func judge(cmd *cobra.Command, p *policy.Policy, action, target string) (policy.Verdict, error) {
	switch action {
	case "read":
		return judgePath(cmd.Context(), p, policy.FileRead, target)
	case "write":
		return judgePath(cmd.Context(), p, policy.FileWrite, target)
	case "connect":
		return judgeConnect(p, target)
	case "exec":
		return judgeProgram(p, target)
	case "env":
		name, _, _ := strings.Cut(target, "=")
		v := p.Check(policy.Capability{Kind: policy.EnvRead, Value: name})
		if preview, err := launcher.NewPreview(p); !v.Allowed && err == nil && preview.Sets(name) {
			v = policy.Verdict{Allowed: true, Request: v.Request, Rule: "toolchains need it, and it holds no credentials"}
		}
		return v, nil
	}
	return policy.Verdict{}, fmt.Errorf("unknown action %q: choose from %s", action, strings.Join(cmd.ValidArgs, ", "))
}

// judgeProgram accepts a grant for any of the names that the program goes by.
func judgeProgram(p *policy.Policy, program string) (policy.Verdict, error) {
	path, err := exec.LookPath(program)
	if err != nil && strings.ContainsAny(program, " \t\n") {
		return policy.Verdict{}, fmt.Errorf("%q is not a program: give its name alone", program)
	}
	v := p.CheckCommand(program)
	// With no arguments to go by, only what every mode refuses can be known.
	if always := (danger.Scanner{Mode: danger.Off}).Argv([]string{program}).Blocking; len(always) > 0 {
		return policy.Verdict{Request: v.Request, Rule: always[0].Detail}, nil
	}
	if err != nil || v.Allowed || v.Kind != report.KindCapability {
		return v, nil //nolint:nilerr // a program that is not installed is judged by its name
	}
	path, _ = filepath.Abs(path) // a name that cannot be found matches no grant
	resolved, _ := filepath.EvalSymlinks(path)
	names := []string{path, resolved}
	if onPath, _ := exec.LookPath(filepath.Base(path)); onPath == path {
		names = append(names, filepath.Base(path))
	}
	for _, name := range names {
		if other := p.CheckCommand(name); name != "" && other.Allowed {
			return other, nil
		}
	}
	return v, nil
}

func printVerdict(cmd *cobra.Command, action string, v policy.Verdict, asJSON bool) error {
	if asJSON {
		return printJSON(cmd.OutOrStdout(), struct {
			Allowed bool   `json:"allowed"`
			Action  string `json:"action"`
			Target  string `json:"target"`
			Rule    string `json:"rule"`
			Flag    string `json:"flag"`
		}{v.Allowed, action, v.Request.Value, v.Rule, v.Flag})
	}
	word := "denied"
	if v.Allowed {
		word = "allowed"
	}
	text := report.Printable(fmt.Sprintf("%s: %s %s: %s", word, action, v.Request.Value, v.Rule))
	if hint := v.Violation().Hint; hint != "" {
		text += "\n  " + report.Printable(hint)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), text)
	return err
}
