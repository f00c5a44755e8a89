package main

import "github.com/spf13/cobra"

func gcCommand() *cobra.Command { return group("gc", "") }
