//go:build manpages

package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// Only the packaging build has this subcommand, and links its Markdown renderer.
func init() {
	subcommands = append(subcommands, subcommand{"manpages", func() *cobra.Command {
		return &cobra.Command{Use: "manpages DIR", Hidden: true, Args: cobra.ExactArgs(1), RunE: func(_ *cobra.Command, args []string) error {
			root := rootCommand(nil)
			root.DisableAutoGenTag = true
			return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "isolate", Manual: "isolate manual"}, args[0])
		}}
	}})
}
