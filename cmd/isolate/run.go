package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] [--] COMMAND [ARG...]",
		Short: "Run a command in a sandbox",
		Long: `Run a command in a new sandbox. Its arguments pass through no shell.

The exit code is the command's own, or: 123 when its writes were not all merged,
or git took a hidden file for deleted;
124 when time, CPU time or output ran out; 125 when isolate failed or the policy
is bad; 126 when denied or not executable; 127 when not found; 128+N after signal
N, and so 137 when out of memory.`,
		Example: `  isolate run -- make test
  isolate run --ro ~/datasets --env 'CI_*' -- python3 train.py
  isolate run --timeout 2m --memory 1g --report out.json -c './configure && make'`,
		DisableFlagsInUseLine: true,
	}
	var script, reportPath string
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().StringVarP(&script, "command", "c", "", "run `SCRIPT` with bash, or sh where there is no bash")
	cmd.Flags().Func("report", "write a JSON report to `FILE`", nonEmpty(&reportPath))
	flags := addPolicyFlags(cmd, runFlags()...)
	flags.addRememberFlag(cmd)
	runRemotely := addRemoteFlag(cmd)
	onDelta := addDeltaFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch given := cmd.Flags().Changed("command"); {
		case given && len(args) > 0:
			return errors.New("give either -c SCRIPT or a command, not both\n  flags go before the command, and the script in quotes")
		case !given && len(args) == 0:
			return errors.New("no command was given\n  try: isolate run -- make test")
		case given && script == "":
			script = ":"
		}
		c := launcher.Command{Args: args, Script: script, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Foreground: true, HandOver: true}
		files, notices := namedFiles(args, script)
		for _, notice := range notices {
			say(notice)
		}
		if len(files) > 0 && cmd.Flags().Changed("sandbox") {
			return errors.New("a descriptor cannot be passed to a running sandbox\n  give it as stdin, or put its content in a file in the workspace")
		}
		c.ExtraFiles = files
		flags.skipFile = cmd.Flags().Changed("sandbox")
		options, err := onDelta()
		if err != nil {
			return err
		}
		mention := func() {}
		defer func() { mention() }()
		return reported(flags, reportPath, func(p *policy.Policy, denials *liveDenials) *report.Report {
			if r := runRemotely(c); r != nil {
				return r
			}
			r, _ := launcher.Run(context.Background(), p, c, append(options, launcher.WithNotices(sayDuringRun), launcher.WithDenials(denials.tell))...) // the report holds the error
			mention = func() { mentionExplain(p, r) }
			return r
		})
	}
	return cmd
}

// reported loads the policy and calls run. It then tells the user the outcome,
// writes the report if there is a path for it, and returns the exit code.
func reported(flags *policyFlags, path string, run func(*policy.Policy, *liveDenials) *report.Report) error {
	p, policyErr := flags.load()
	if policyErr == nil && p.Sandbox().Backend == policy.BackendDefault {
		// A person is there to read the notice of a fall-back, unlike with the other front ends.
		p, policyErr = p.With(policy.Setting{Key: "sandbox.backend", Value: string(policy.BackendAuto)})
	}
	if policyErr != nil {
		p = nil
	}
	var file *launcher.ReportFile
	if path != "" {
		var err error
		if file, err = launcher.CreateReport(p, path); err != nil {
			return errors.Join(policyErr, err)
		}
	}
	var r *report.Report
	var denials liveDenials
	if policyErr != nil {
		r = report.New("", "", nil) // without a policy, secrets in the command cannot be masked
		record.Fail(r, policyErr)
	} else {
		r = run(p, &denials)
	}
	// The report comes first, since a closed stderr would end this process.
	var err error
	if file != nil {
		err = file.Write(r)
	}
	sayOutcomeExcept(r, denials.finish())
	if r.Status == report.Error && policyErr == nil && flags.record != nil && !flags.remember {
		say(flags.record.Summary()) // the cause may be a flag that was not typed this time
	}
	if err != nil {
		return err
	}
	if r.Status == report.Signaled && *r.Signal == int(unix.SIGINT) {
		dieOfInterrupt()
	}
	return exitCode(r.ExitCode)
}

// dieOfInterrupt ends this process with SIGINT if it is a shell's foreground job.
// A shell takes exit code 130 to mean that Ctrl-C was handled, and goes on with
// its loop or script.
func dieOfInterrupt() {
	session, _ := unix.Getsid(0)
	for fd := range 3 {
		if group, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP); err == nil && int(group) == unix.Getpgrp() && session != os.Getpid() {
			signal.Reset(unix.SIGINT)
			if unix.Kill(os.Getpid(), unix.SIGINT) == nil && !signal.Ignored(unix.SIGINT) {
				time.Sleep(time.Second) // the signal may go to another thread
			}
			return
		}
	}
}
