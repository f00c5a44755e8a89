package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() { scriptCommands["guest"] = guestCommand }

// guest SOURCE FILE puts a module in FILE. SOURCE is a path in the repository: a .wasm
// to copy, or a Go package or a C file to build.
func guestCommand(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) != 2 {
		ts.Fatalf("usage: guest SOURCE FILE")
	}
	source, file := filepath.Join("..", args[0]), ts.MkAbs(args[1])
	ts.Check(os.MkdirAll(filepath.Dir(file), 0o755))
	if strings.HasSuffix(source, ".wasm") {
		ts.Check(copyProgram(source, file))
		return
	}
	if strings.HasSuffix(source, ".c") {
		if out, err := exec.Command("../scripts/build-guest", source, file).CombinedOutput(); err != nil {
			ts.Fatalf("build-guest: %v\n%s", err, out)
		}
		return
	}
	build := exec.Command("go", "build", "-o", file)
	if manifest, err := os.ReadFile(source + "/skill.toml"); err == nil {
		build.Args = append(build.Args, "-buildmode=c-shared")
		ts.Check(os.WriteFile(filepath.Dir(file)+"/skill.toml", manifest, 0o644))
	}
	build.Dir, build.Env = source, append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm", "GOFLAGS=-buildvcs=false", "GOPROXY=off")
	if out, err := build.CombinedOutput(); err != nil {
		ts.Fatalf("go build: %v\n%s", err, out)
	}
}
