package main

import "github.com/spf13/cobra"

func ciCommand() *cobra.Command { return group("ci", "") }
