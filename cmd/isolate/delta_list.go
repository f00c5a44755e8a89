package main

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/report"
)

// deltaRow is a line of `delta list`.
type deltaRow struct {
	ID      string    `json:"id"`
	Started time.Time `json:"started"`
	// State is running, kept, conflict, refused, interrupted or error.
	State   string `json:"state"`
	Changes int    `json:"changes"`
	Root    string `json:"root"`
	Label   string `json:"label"`
	Error   string `json:"error,omitempty"`
}

func deltaListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the deltas, oldest first", Example: "  isolate delta list --json", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		rows, err := deltaRows()
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(cmd.OutOrStdout(), rows)
		case len(rows) == 0:
			return nil
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "ID\tSTARTED\tSTATE\tCHANGES\tWORKSPACE\tLABEL")
		for _, r := range rows {
			if r.Error != "" {
				say(report.Printable(r.Error))
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%s\n", report.Printable(r.ID), r.Started.Local().Format(time.DateTime),
				r.State, r.Changes, report.Printable(r.Root), report.Printable(r.Label))
		}
		return table.Flush()
	}
	return cmd
}

func deltaRows() ([]deltaRow, error) {
	store, err := delta.UserStore()
	if err != nil {
		return nil, err
	}
	ids, err := store.IDs()
	rows := []deltaRow{}
	for _, id := range ids {
		d, err := store.Open(id)
		if errors.Is(err, fs.ErrNotExist) || d.Disposable {
			continue
		}
		row := deltaRow{ID: id, Started: d.Started, Root: d.Root(), Label: d.Label}
		if err == nil {
			row.State, row.Changes, err = deltaState(d)
		}
		if err != nil {
			row.State, row.Error = "error", err.Error()
		}
		rows = append(rows, row)
	}
	slices.SortStableFunc(rows, func(a, b deltaRow) int { return a.Started.Compare(b.Started) })
	return rows, err
}

func deltaState(d *delta.Delta) (state string, count int, err error) {
	changes, err := d.Changes()
	switch {
	case d.InUse():
		state, err = "running", nil // its files may change under the comparison
	case slices.ContainsFunc(changes, func(c delta.Change) bool { return c.Conflict != "" }):
		state = "conflict"
	case len(changes) > 0 && !slices.ContainsFunc(changes, func(c delta.Change) bool { return c.Refusal == "" }):
		state = "refused"
	case d.Interrupted():
		state = "interrupted"
	default:
		state = "kept"
	}
	return state, len(changes), err
}
