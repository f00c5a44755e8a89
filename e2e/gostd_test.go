package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() {
	// hostgocache gives a script the build cache of whoever runs the tests, warmed,
	// so that the standard library is compiled once for all tests.
	scriptCommands["hostgocache"] = func(ts *testscript.TestScript, _ bool, _ []string) {
		dir, err := goEnv("GOCACHE")
		ts.Check(errors.Join(err, exec.Command("go", "build", "testing/internal/testdeps").Run()))
		ts.Setenv("GOCACHE", dir)
	}
}

func goEnv(name string) (string, error) {
	out, err := exec.Command("go", "env", name).Output()
	return strings.TrimSpace(string(out)), err
}

// forbidden are Go's tests that may end differently inside, and why.
// docs/projects.md has the same list.
var forbidden = map[string]string{
	"os/exec.TestFindExecutableVsNoexec": "mounts a tmpfs",
	"net.TestIPConnRemoteName":           "opens a raw socket",
	"net.TestIPConnSpecificMethods":      "opens a raw socket",
	"os/exec.TestCredentialNoSetGroups":  "passes inside, where the user always has an account",
	"net.TestMultiPathTCP":               "opens a Multipath TCP socket",
}

// TestGoStandardLibrary wants Go's own tests to pass, fail and skip inside as they do outside.
func TestGoStandardLibrary(t *testing.T) {
	t.Parallel()
	goroot, err := goEnv("GOROOT")
	if err != nil {
		t.Fatal(err)
	}
	packages := []string{"os", "os/exec", "os/signal", "io/fs", "path/filepath", "net"}
	built := t.TempDir()
	if out, err := exec.Command("go", append([]string{"test", "-c", "-vet=off", "-ldflags=-w", "-o", built}, packages...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, name := range packages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run := func(pattern string) (differing map[string]string, compared int) {
				return compareGoTests(t, goroot, name, []string{built + "/" + path.Base(name) + ".test", "-test.short", "-test.v", "-test.timeout=5m", "-test.run=" + pattern})
			}
			differing, compared := run("")
			if t.Logf("%d tests compared", compared); compared < 10 {
				t.Fatal("too few")
			}
			// Some of them race against the clock. What the sandbox breaks differs again.
			if len(differing) > 0 {
				differing, _ = run("^(" + strings.Join(slices.Collect(maps.Keys(differing)), "|") + ")$")
			}
			for _, how := range differing {
				t.Error(how)
			}
		})
	}
}

// compareGoTests returns how each top-level test that is not forbidden differs.
func compareGoTests(t *testing.T, goroot, name string, argv []string) (differing map[string]string, compared int) {
	source := goroot + "/src/" + name
	inside := isolate(t, append([]string{"run", "--root", path.Dir(argv[0]), "--workdir", source, "--"}, argv...)...)
	cache, err := goEnv("GOCACHE") // some of the tests build programs
	if err != nil {
		t.Fatal(err)
	}
	inside.Env = append(inside.Env, "PATH="+goroot+"/bin:/usr/bin:/bin:/usr/sbin", "GOCACHE="+cache)
	outside := inLoopbackOnly(argv)
	outside.Dir, outside.Env = source, append(slices.Clone(inside.Env), "HOME="+t.TempDir())

	got, log := verdicts(inside)
	want, _ := verdicts(outside)
	if len(got) < len(want)/2 {
		t.Fatalf("%v after %d of %d tests:\n%s", inside.ProcessState, len(got), len(want), log[max(0, len(log)-400):])
	}
	differing = make(map[string]string)
	for test := range want {
		if top, _, _ := strings.Cut(test, "/"); got[test] != want[test] && forbidden[name+"."+top] == "" {
			differing[top] = fmt.Sprintf("%s: %q inside, %q outside\n%s", test, got[test], want[test], excerpt(log, test))
		}
	}
	return differing, len(want)
}

// inLoopbackOnly runs argv in a new network namespace, with the caller's own privileges.
func inLoopbackOnly(argv []string) *exec.Cmd {
	const script = `ip link set lo up && exec "$@"`
	args := []string{"--net", "sh", "-c", script, "sh"}
	if os.Geteuid() != 0 {
		args = slices.Concat([]string{"--map-current-user", "--keep-caps"}, args, []string{"setpriv", "--inh-caps=-all", "--ambient-caps=-all"})
	}
	return exec.Command("unshare", append(args, argv...)...)
}

var verdictLine = regexp.MustCompile(`(?m)^ *--- (PASS|FAIL|SKIP): (\S+)`)

func verdicts(cmd *exec.Cmd) (map[string]string, []byte) {
	log, _ := cmd.CombinedOutput() // a failure is a verdict like any other
	all := make(map[string]string)
	for _, m := range verdictLine.FindAllSubmatch(log, -1) {
		all[string(m[2])] = string(m[1])
	}
	return all, log
}

func excerpt(log []byte, test string) []byte {
	log = log[max(0, bytes.LastIndex(log, []byte("   "+test+"\n")), bytes.LastIndex(log, []byte("  "+test+"\n"))):]
	return log[:min(len(log), 400)]
}
