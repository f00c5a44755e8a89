package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// release is set by the linker in packages. Other builds know their module's version.
var release string

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  isolate version",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "isolate", version())
			return err
		},
	}
}

func version() string {
	module := release
	if info, ok := debug.ReadBuildInfo(); ok && module == "" {
		module = info.Main.Version
	}
	return fmt.Sprintf("%s %s linux/%s", module, runtime.Version(), runtime.GOARCH)
}
