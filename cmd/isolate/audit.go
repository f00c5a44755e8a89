package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/report"
)

func auditCommand() *cobra.Command {
	return group("audit", "Read and verify the audit log", auditListCommand(), auditVerifyCommand(), auditUsageCommand())
}

// logCommand completes a subcommand that reads the log which the policy names.
// A broken chain gives exit code 1.
func logCommand(cmd *cobra.Command, read func(log audit.Log, out io.Writer, asJSON bool) error) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	flags := addPolicyFlags(cmd, auditFlags)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(*cobra.Command, []string) error {
		p, err := flags.load()
		if err != nil {
			return err
		}
		log, err := audit.Open(p.Audit().Path)
		if err != nil {
			return err
		}
		if p.Audit().Path != "" && absent(log.Path) && absent(log.Path+".head") {
			return fmt.Errorf("there is no audit log at %s", log.Path)
		}
		log.Notify = say
		out := bufio.NewWriter(os.Stdout)
		err = errors.Join(read(log, out, *asJSON), out.Flush())
		if broken := new(audit.ChainError); errors.As(err, &broken) {
			say(broken.Error())
			return exitCode(1)
		}
		return err
	}
	return cmd
}

func absent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, os.ErrNotExist)
}

func addFilterFlags(cmd *cobra.Command) *audit.Filter {
	f := new(audit.Filter)
	cmd.Flags().StringVar(&f.Label, "label", "", "only entries with the label `NAME`")
	cmd.Flags().Func("since", "only entries from `TIME` on: 2026-01-31, 2026-01-31T09:00:00Z, or 90m for that long ago", parseTime(&f.Since))
	cmd.Flags().Func("until", "only entries before `TIME`", parseTime(&f.Until))
	return f
}

func parseTime(to *time.Time) func(string) error {
	return func(text string) error {
		days, inDays := strings.CutSuffix(text, "d")
		if ago, err := time.ParseDuration(days + "h"); inDays && err == nil && ago >= 0 {
			*to = time.Now().Add(-24 * ago)
			return nil
		}
		if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
			*to = time.Now().Add(-ago)
			return nil
		}
		for _, layout := range [...]string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
			if t, err := time.ParseInLocation(layout, text, time.Local); err == nil {
				*to = t
				return nil
			}
		}
		return errors.New("want a date, an RFC 3339 time, or an age such as 90m or 7d")
	}
}

func auditListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "Print entries, oldest first",
		Example: "  isolate audit list --event violation --label nightly --since 7d\n  isolate audit list --json",
	}
	filter := addFilterFlags(cmd)
	cmd.Flags().Func("event", "only the event `NAME`: sandbox_created, command_executed, violation, permission_denied, ssh_signature, request, answer or sandbox_closed", func(name string) (err error) {
		filter.Event, err = audit.ParseEvent(name)
		return err
	})
	return logCommand(cmd, func(log audit.Log, out io.Writer, asJSON bool) error {
		return log.Each(*filter, func(e audit.Entry) error {
			if asJSON {
				return printJSON(out, e)
			}
			_, err := fmt.Fprintln(out, e)
			return err
		})
	})
}

func auditVerifyCommand() *cobra.Command {
	return logCommand(&cobra.Command{
		Use:     "verify",
		Short:   "Check the hash chain; exit 1 and name the entry if it is broken",
		Example: "  isolate audit verify --audit /var/log/ci/audit.jsonl",
	}, func(log audit.Log, out io.Writer, asJSON bool) error {
		summary, err := log.Verify()
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(out, summary)
		}
		_, err = fmt.Fprintf(out, "ok: %d entries, last hash %s\n", summary.Count, summary.Hash)
		return err
	})
}

func auditUsageCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "usage", Short: "Sum up runs by label", Example: "  isolate audit usage --since 2026-01-01"}
	filter := addFilterFlags(cmd)
	return logCommand(cmd, func(log audit.Log, out io.Writer, asJSON bool) error {
		sums, err := log.Usage(*filter)
		if asJSON {
			for _, u := range sums {
				err = errors.Join(err, printJSON(out, u))
			}
			return err
		}
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "LABEL\tSANDBOXES\tCOMMANDS\tFAILED\tDENIED\tVIOLATIONS\tTIME\tCPU\tPEAK MEMORY\tFUEL")
		for _, u := range sums {
			fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%.2fs\t%.2fs\t%.1f MiB\t%d\n", cmp.Or(report.Printable(u.Label), "-"), u.Sandboxes,
				u.Commands, u.Failed, u.Denied, u.Violations, u.DurationMS/1000, u.CPUMS/1000, float64(u.PeakMemoryBytes)/(1<<20), u.FuelConsumed)
		}
		return errors.Join(err, table.Flush())
	})
}
