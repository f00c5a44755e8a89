package main

import "github.com/spf13/cobra"

func deltaCommand() *cobra.Command { return group("delta", "") }
