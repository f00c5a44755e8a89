package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm"
)

func wasmCommand() *cobra.Command {
	return group("wasm", "Run and inspect WebAssembly guests", wasmRunCommand(), wasmInspectCommand())
}

var guestFlags = []keyFlag{
	{"dir", "HOST[::GUEST][:ro]", "wasm.dirs", "grant a folder, and preopen it under the name GUEST (default: HOST as written)"},
	{"fuel", "N", "wasm.fuel", "about one unit an instruction, such as 500M, 1G or 1e9; 0 only counts (default 10M)"},
	{"timeout", "TIME", "wasm.timeout", "wall time, after compiling; 0 for no limit (default 30s)"},
	{"memory", "SIZE", "wasm.memory", "the guest's linear memory (default 64m)"},
	{"stack", "N", "wasm.stack", "how deeply calls may nest (default 1024)"},
	{"module-size", "SIZE", "wasm.module_size", "the size of the module, up to 256m (default 64m)"},
	{"sandbox-timeout", "TIME", "limits.timeout", "wall time of the whole sandbox, with compiling, as some presets limit it"},
	{"sandbox-memory", "SIZE", "limits.memory", "memory of the whole sandbox, with the compiler's, as some presets limit it"},
}

// wasmFlags adds those flags of a native run that mean something for a guest.
func wasmFlags() [][]keyFlag {
	native := slices.DeleteFunc(slices.Concat(runFlags()...), func(f keyFlag) bool {
		return slices.Contains([]string{"timeout", "memory", "kill-after", "device", "home", "no-toolchains", "no-caches", "publish", "host-port", "credential", "ask", "ssh-agent"}, f.name)
	})
	return [][]keyFlag{guestFlags, native}
}

func wasmRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] MODULE [-- ARG...]",
		Short: "Run a WASI command, a function or a skill",
		Long: `Run a WebAssembly module, or a folder with a skill.toml, in a sandbox. The guest
starts with no files, variables or network.

The exit code is the guest's own, or: 124 when fuel or time ran out; 125 when isolate
failed or the policy is bad; 126 when denied, or the module is invalid or does not fit;
127 when not found; 134 for a trap.`,
		Example: `  isolate wasm run --fuel 0 --dir . wc.wasm -- README.md
  isolate wasm run --invoke add math.wasm -- 2 3
  isolate wasm run --grant 'MemoryRead(*)' --input '{"key": "a"}' ./my-skill`,
		DisableFlagsInUseLine: true,
	}
	var invoke, input, reportPath string
	cmd.Flags().Func("invoke", "call the export `FUNC` with the numbers in ARG, and print its results", nonEmpty(&invoke))
	cmd.Flags().Func("input", "give a skill this `JSON`, or stdin for - (default {})", nonEmpty(&input))
	cmd.Flags().Func("report", "write a JSON report to `FILE`", nonEmpty(&reportPath))
	flags := addPolicyFlags(cmd, wasmFlags()...)
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		if len(args) == 0 {
			return errors.New("no module was given\n  try: isolate wasm run module.wasm")
		}
		g := wasm.Guest{Path: args[0], Args: args[1:], Invoke: invoke, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Foreground: true}
		if input == "-" {
			if g.Input, err = io.ReadAll(io.LimitReader(os.Stdin, 1<<20+1)); err != nil {
				return fmt.Errorf("read the input: %w", err)
			}
		} else if input != "" {
			g.Input = json.RawMessage(input)
		}
		return reported(flags, reportPath, func(p *policy.Policy, _ *liveDenials) *report.Report {
			r, _ := wasm.Run(context.Background(), p, g, wasm.WithNotices(say)) // the report holds the error
			return r
		})
	}
	return cmd
}

func wasmInspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "inspect MODULE",
		Short:   "List what a module or a skill imports, exports and requests",
		Example: "  isolate wasm inspect plugin.wasm",
		Args:    cobra.ExactArgs(1),
	}
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		d, err := wasm.Inspect(args[0])
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd.OutOrStdout(), d)
		}
		for _, warning := range d.Warnings {
			say("warning: " + warning)
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		row := func(what, name, note string) {
			if note != "" {
				note = "\t" + report.Printable(note)
			}
			fmt.Fprintf(table, "%s\t%s%s\n", what, report.Printable(name), note)
		}
		if d.Entry != "" {
			row("skill", d.Name, d.Entry)
		}
		for _, e := range d.Imports {
			row("import", e.Module+"."+e.Name, e.Type)
		}
		for _, e := range d.Exports {
			row("export", e.Name, e.Type)
		}
		for _, r := range d.Requests {
			if r.Broad != "" {
				r.Broad = "broad: " + r.Broad
			}
			row("request", r.Capability, r.Broad)
		}
		return table.Flush()
	}
	return cmd
}
