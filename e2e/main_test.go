// Package e2e tests the built binary on the real kernel.
//
// ISOLATE_BIN names a binary to test in the place of a fresh build. Root is taken
// to have a cgroup and any other user not to, unless ISOLATE_TEST_CGROUP is 1 or 0.
// On a host without namespaces, ISOLATE_TEST_BACKEND=landlock leaves out the scripts that
// need them.
package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/isolate/isolate/e2e/internal/probe"
)

// bin comes first on PATH. It holds isolate, the probe, bare.toml and profile.bpf,
// a compiled OCI profile that allows every call but mkdir.
var bin string

// barePolicy is for tests of containment. It shows the probe, and has the scanner
// off so that only the kernel can be what stops a command.
const barePolicy = `
[sandbox]
read_only = ["probe"]

[shell]
dangerous_commands = "off"
`

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "probe" {
		os.Exit(probe.Main(os.Args[1:]))
	}
	// Under nohup or in the background, every command would inherit these as ignored.
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	code := 1
	if err := install(); err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = m.Run()
	}
	os.RemoveAll(bin)
	os.Exit(code)
}

func install() (err error) {
	if bin, err = os.MkdirTemp("", "isolate-e2e-"); err != nil {
		return err
	}
	if built := os.Getenv("ISOLATE_BIN"); built != "" {
		err = copyProgram(built, bin+"/isolate")
	} else if out, buildErr := exec.Command("go", "build", "-o", bin, "../cmd/isolate").CombinedOutput(); buildErr != nil {
		err = fmt.Errorf("go build: %w\n%s", buildErr, out)
	}
	return errors.Join(err,
		copyProgram("/proc/self/exe", bin+"/probe"),
		copyProgram("testdata/no-mkdir-"+runtime.GOARCH+".bpf", bin+"/profile.bpf"),
		os.WriteFile(bin+"/bare.toml", []byte(barePolicy), 0o644),
		os.WriteFile(bin+"/landlock.toml", []byte(strings.Replace(barePolicy, "[sandbox]", "[sandbox]\nbackend = 'landlock'", 1)), 0o644),
		os.Setenv("PATH", bin+":"+os.Getenv("PATH")))
}

func copyProgram(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o755)
}

func hasCgroup() bool {
	if given := os.Getenv("ISOLATE_TEST_CGROUP"); given != "" {
		return given == "1"
	}
	return os.Geteuid() == 0
}

// isolate returns a command under the bare policy, with a new home, and a new
// workspace as its Dir.
func isolate(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(bin+"/isolate", args...)
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"PATH=" + bin + ":/usr/bin:/bin", "HOME=" + t.TempDir(), "TERM=xterm", "ISOLATE_POLICY=" + bin + "/bare.toml"}
	return cmd
}
