package main

import (
	"github.com/spf13/cobra"

	"github.com/isolate/isolate/cmd/isolate/internal/doctor"
)

func doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Try each feature on this host, and say how to mend what fails",
		Long: `doctor starts real sandboxes and tries each limit in them. It exits with 0 if a
run with the default policy works, even if a limit is unavailable, and else with 1.`,
		Example: "  isolate doctor\n  isolate doctor --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			result := doctor.Examine(cmd.Context())
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), result)
			} else {
				err = result.Print(cmd.OutOrStdout())
			}
			if err == nil && !result.OK {
				return exitCode(1)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}
