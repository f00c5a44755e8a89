package main

import "github.com/spf13/cobra"

func wasmCommand() *cobra.Command { return group("wasm", "") }
