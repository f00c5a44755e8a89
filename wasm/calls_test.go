package wasm_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/isolate/isolate/wasm"
)

// buildGuest builds a C or Rust file.
func buildGuest(t *testing.T, source string) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), "guest.wasm")
	if out, err := exec.Command("../scripts/build-guest", source, path).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	module, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return module
}

// Each line of a program's .txt is what the program must print. Where plain wazero prints
// something else, that follows after " | wazero: ".
func TestFileCallsBesidePlainWazero(t *testing.T) {
	for _, source := range []string{"calls.c", "library.rs"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			module := buildGuest(t, "testdata/files/"+source)
			text, err := os.ReadFile("testdata/files/" + strings.TrimSuffix(source, filepath.Ext(source)) + ".txt")
			if err != nil {
				t.Fatal(err)
			}
			var ours, theirs []string
			for line := range strings.Lines(string(text)) {
				line, other, differs := strings.Cut(strings.TrimSpace(line), " | wazero: ")
				if ours = append(ours, line); differs {
					step, _, _ := strings.Cut(line, ": ")
					line = step + ": " + other
				}
				theirs = append(theirs, line)
			}
			inBothModes(t, func(b bench) {
				r := b.run(b.Context(), "wasm.fuel=0 wasm.timeout=0 wasm.dirs=$WS/here::. wasm.dirs=$WS/other::/other", wasm.Guest{Module: module, Stdin: b.furnish()})
				b.must(r.err)
				b.compareLines(r.stdout, ours)
			})
			t.Run("plain wazero", func(t *testing.T) {
				b := newBench(t, false)
				b.compareLines(b.runPlain(module), theirs)
			})
		})
	}
}

func TestTheRustExampleListsItsFolder(t *testing.T) {
	t.Parallel()
	b := newBench(t, false)
	b.write("ws/sub/b.txt", "be")
	r := b.run(b.Context(), "wasm.dirs=$WS::.:ro", wasm.Guest{Module: buildGuest(t, "../examples/wasi-rust/sizes.rs")})
	b.must(r.err)
	b.compareLines(r.stdout, []string{"5 ./a.txt", "2 ./sub/b.txt"})
}

// furnish makes the folders that the programs need, and returns their stdin.
func (b bench) furnish() *os.File {
	b.must(os.Mkdir(b.ws+"/here", 0o755))
	b.must(os.Mkdir(b.ws+"/other", 0o755))
	stdin, typing, err := os.Pipe()
	b.must(err)
	b.Cleanup(func() { stdin.Close(); typing.Close() })
	_, err = typing.WriteString("typed")
	b.must(err)
	stdin.Fd() // which makes it block, as a shell's pipe does
	return stdin
}

func (b bench) runPlain(module []byte) string {
	runtime := wazero.NewRuntimeWithConfig(b.Context(), wazero.NewRuntimeConfigInterpreter())
	defer runtime.Close(b.Context())
	wasi_snapshot_preview1.MustInstantiate(b.Context(), runtime)
	var stdout bytes.Buffer
	stdin, folders := b.furnish(), wazero.NewFSConfig().WithDirMount(b.ws+"/here", ".").WithDirMount(b.ws+"/other", "/other")
	config := wazero.NewModuleConfig().WithFSConfig(folders).WithStdin(stdin).WithStdout(&stdout).WithSysWalltime().WithSysNanotime().WithSysNanosleep()
	_, err := runtime.InstantiateWithConfig(b.Context(), module, config)
	b.must(err)
	return stdout.String()
}

func (b bench) compareLines(output string, want []string) {
	b.Helper()
	got := strings.Split(strings.TrimSpace(output), "\n")
	if len(got) != len(want) {
		b.Fatalf("%d lines were printed, not %d:\n%s", len(got), len(want), output)
	}
	for i := range got {
		if got[i] != want[i] {
			b.Errorf("got  %s\nwant %s", got[i], want[i])
		}
	}
}
