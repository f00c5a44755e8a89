//go:build libseccomp

// Generate compiles an OCI (Docker) seccomp profile for "isolate run --seccomp FILE".
//
//	go run -tags libseccomp ./seccomp/generate -o profile.bpf profile.json
//
// It needs a C compiler, and libseccomp 2.5 or later with its headers.
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/isolate/isolate/seccomp/internal/compile"
	"github.com/isolate/isolate/seccomp/internal/profile"
)

func main() {
	builtin := flag.String("builtin", "", "write isolate's own profiles beneath `DIR`")
	flag.Parse()
	if err := writeBuiltin(*builtin); err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

func writeBuiltin(dir string) error {
	for _, arch := range profile.Arches() {
		if err := os.MkdirAll(filepath.Join(dir, arch.Name), 0o755); err != nil {
			return err
		}
		for _, p := range profile.All() {
			program, err := compile.Builtin(p, arch)
			if err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(dir, arch.Name, p.Name+".bpf"), program, 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}
