//go:build libseccomp

// Generate compiles an OCI (Docker) seccomp profile for "isolate run --seccomp FILE".
//
//	go run -tags libseccomp ./seccomp/generate -o profile.bpf profile.json
//
// It needs a C compiler, and libseccomp 2.5 or later with its headers.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/isolate/isolate/seccomp/internal/bpffile"
	"github.com/isolate/isolate/seccomp/internal/compile"
	"github.com/isolate/isolate/seccomp/internal/oci"
	"github.com/isolate/isolate/seccomp/internal/profile"
)

func main() {
	if err := run(os.Args[1:], os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

func run(args []string, stderr io.Writer) error {
	flags := flag.NewFlagSet("generate", flag.ExitOnError)
	output := flags.String("o", "", "write the compiled profile to `FILE`")
	arch := flags.String("arch", runtime.GOARCH, "compile for `ARCH`, amd64 or arm64")
	builtin := flags.String("builtin", "", "instead, write isolate's own profiles beneath `DIR`")
	if err := flags.Parse(args); err != nil {
		return err
	}
	switch {
	case *builtin != "" && *output == "" && flags.NArg() == 0:
		return writeBuiltin(*builtin)
	case *builtin == "" && *output != "" && flags.NArg() == 1:
		return writeCustom(flags.Arg(0), *output, *arch, stderr)
	}
	return errors.New("usage: generate [-arch ARCH] -o PROFILE.bpf PROFILE.json")
}

func writeCustom(input, output, archName string, stderr io.Writer) error {
	arch, err := profile.FindArch(archName)
	if err != nil {
		return err
	}
	file, err := os.ReadFile(input)
	if err != nil {
		return err
	}
	if sameFile(input, output) {
		return fmt.Errorf("-o %s would overwrite the profile itself", output)
	}
	p, warnings, err := oci.Read(file, arch)
	if err != nil {
		return fmt.Errorf("%s: %w", input, err)
	}
	for _, warning := range warnings {
		fmt.Fprintf(stderr, "generate: warning: %s: %s\n", input, warning)
	}
	program, err := compile.Profile(p, arch)
	if err != nil {
		return fmt.Errorf("%s: %w", input, err)
	}
	return os.WriteFile(output, bpffile.Encode(program, arch.Name), 0o644)
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func writeBuiltin(dir string) error {
	for _, arch := range profile.Arches() {
		if err := os.MkdirAll(filepath.Join(dir, arch.Name), 0o755); err != nil {
			return err
		}
		for _, p := range profile.All() {
			program, err := compile.Profile(p, arch)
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
