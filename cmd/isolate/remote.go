package main

import (
	"github.com/spf13/cobra"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

// addRemoteFlag gives run the flags for a server's sandbox. The function that it
// returns runs c there, and returns nil if those flags were not given.
func addRemoteFlag(*cobra.Command) func(c launcher.Command) *report.Report {
	return func(launcher.Command) *report.Report { return nil }
}
