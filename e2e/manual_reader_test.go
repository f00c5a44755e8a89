package e2e

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"
)

// madeUpRequest is the id that the manual gives to a request of --ask.
const madeUpRequest = "3fa2k7qmxd"

// A reader types the manual's examples into one shell, in a new home that holds
// testdata/manual/home.txtar. The shell starts in the repository ~/app.
type reader struct {
	*testing.T
	// dir holds the home, and the test's own files beside it. The shell has it as $TEST_DIR.
	dir      string
	keyboard io.Writer
	statuses *bufio.Reader
	// actual gives the real value of each home, port and id that the manual makes up.
	actual map[string]string
	// fallsBack says that the host has no namespaces, so that Landlock refuses some examples.
	fallsBack bool
}

func newReader(t *testing.T) *reader {
	t.Helper()
	// The folder of t.TempDir has the test's name in it, which is too long for a socket's path.
	dir, err := os.MkdirTemp("", "isolate-manual-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	archive, err := txtar.ParseFile("testdata/manual/home.txtar")
	must(t, err)
	must(t, txtar.Write(archive, dir))
	source, err := filepath.Abs("..")
	must(t, err)
	r := &reader{T: t, dir: dir, fallsBack: os.Getenv("ISOLATE_TEST_BACKEND") == "landlock"}
	r.actual = map[string]string{"/home/ada": dir + "/home", "5173": unusedPort(t)}

	shell := exec.Command("bash")
	shell.Dir, shell.SysProcAttr = dir, &syscall.SysProcAttr{Setsid: true}
	shell.Env = append(startManualHosts(t, dir), "HOME="+dir+"/home", "PATH="+bin+":"+dir+"/home/.local/bin:/usr/local/bin:/usr/bin:/bin",
		"LANG=C.UTF-8", "TEST_DIR="+dir, "SOURCE="+source, "DEV_PORT="+r.actual["5173"], "ISOLATE_TEST_BACKEND="+os.Getenv("ISOLATE_TEST_BACKEND"))
	r.keyboard, err = shell.StdinPipe()
	must(t, err)
	statuses, err := shell.StdoutPipe()
	must(t, err)
	r.statuses = bufio.NewReader(statuses)
	must(t, shell.Start())
	t.Cleanup(func() {
		fmt.Fprintln(r.keyboard, "kill $(jobs -p) 2>/dev/null; wait; exit")
		_ = shell.Wait() // its exit code is that of what it has just killed
	})
	if out, code := r.enter(". ./setup.sh"); code != 0 {
		t.Fatalf("setup.sh: %s", out)
	}
	return r
}

// unusedPort returns a port below those that the kernel hands out, so that no other test
// is given it before the example listens there.
func unusedPort(t *testing.T) string {
	for range 100 {
		port := strconv.Itoa(20000 + rand.IntN(10000))
		if l, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			must(t, l.Close())
			return port
		}
	}
	t.Fatal("no port is free")
	return ""
}

// follow does what the examples say, in order, and stops at the first that goes otherwise.
func (r *reader) follow(examples []example) {
	if len(examples) == 0 {
		r.Fatal("there are no examples")
	}
	for _, e := range examples {
		switch {
		case e.mark == "not run" && e.argument != "":
			r.checkFlags(e.text)
		case e.mark == "file":
			must(r.T, os.WriteFile(r.dir+"/file", []byte(e.text), 0o644))
			r.expect("cp $TEST_DIR/file "+e.argument, "")
		case e.mark == "keeps running":
			r.leaveRunning(splitStep(strings.TrimPrefix(e.text, "$ ")))
		case e.mark == "" && e.language == "console" && strings.HasPrefix(e.text, "$ "):
			for _, step := range strings.Split("\n"+e.text, "\n$ ")[1:] {
				r.expect(splitStep(step))
			}
		case e.mark == "" && e.language == "yaml":
			r.runWorkflow(e.text)
		default:
			r.Fatalf("this example can be neither run nor passed over:\n%s", e.text)
		}
	}
}

// splitStep parts a command, which may go on after a backslash, from its output.
func splitStep(step string) (command, output string) {
	command = regexp.MustCompile(`\A(.*\\\n)*.*`).FindString(step)
	return command, strings.TrimSpace(step[len(command):])
}

// enter runs a command in the shell, and returns what it printed and its exit code.
func (r *reader) enter(command string) (output string, code int) {
	r.Helper()
	defer func(began time.Time) { r.Logf("%.1f s: %s", time.Since(began).Seconds(), command) }(time.Now())
	fmt.Fprintf(r.keyboard, "{ %s\n} </dev/null >>$TEST_DIR/output 2>&1; echo $?\n", r.withActualValues(command))
	if _, err := fmt.Fscanln(r.statuses, &code); err != nil {
		r.Fatalf("the shell ended at %s: %v", command, err)
	}
	data, err := os.ReadFile(r.dir + "/output")
	must(r.T, err)
	must(r.T, os.Remove(r.dir+"/output"))
	return string(data), code
}

func (r *reader) withActualValues(text string) string {
	var pairs []string
	for madeUp, actual := range r.actual {
		pairs = append(pairs, madeUp, actual)
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// expect runs a command, and wants the output that the manual shows. A last line
// "[exit N]" gives the exit code, which is otherwise 0.
func (r *reader) expect(command, want string) {
	r.Helper()
	got, code := r.enter(command)
	got = strings.ReplaceAll(got, " --allow-private\n", "\n") // hints have it because the test's hosts are on the loopback
	if r.fallsBack {
		if code == 125 && strings.Contains(got, "the Landlock back end cannot") {
			return
		}
		got = regexp.MustCompile(`(?m)^isolate: (this host grants no namespaces|judging by the policy alone).*\n(  .*\n)*`).ReplaceAllString(got, "")
		// Landlock leaves the names of files visible, and so fails a read in other words.
		got = strings.ReplaceAll(got, "PermissionError: [Errno 13] Permission denied", "FileNotFoundError: [Errno 2] No such file or directory")
	}
	wantCode := 0
	if last := regexp.MustCompile(`\[exit (\d+)\]\z`).FindStringSubmatch(want); last != nil {
		want = strings.TrimSuffix(want, last[0])
		wantCode, _ = strconv.Atoi(last[1]) // it is digits
	}
	if !r.matches(got, want) || code != wantCode {
		r.Fatalf("$ %s\ngot exit code %d and:\n%s\nwant exit code %d and:\n%s", command, code, got, wantCode, want)
	}
}

// matches says whether output is as the manual shows it. An ellipsis stands for any text, and
// alone on a line also for no line. The id of a delta, a sandbox or a request stands for any,
// which later examples then get.
func (r *reader) matches(got, want string) bool {
	want = r.withActualValues(strings.TrimSpace(want)) + "\n"
	pattern := strings.ReplaceAll(regexp.MustCompile(`(?m)^…\n`).ReplaceAllString(regexp.QuoteMeta(want), "…"), "…", ".*")
	id := regexp.MustCompile(`\b([0-9a-f]{16}|` + madeUpRequest + `)\b`)
	found := regexp.MustCompile(`\A(?s:` + id.ReplaceAllLiteralString(pattern, "([0-9a-f]{16}|[0-9a-z]{10})") + `)\z`).FindStringSubmatch(strings.TrimSpace(got) + "\n")
	if found == nil {
		return false
	}
	for i, madeUp := range id.FindAllString(want, -1) {
		r.actual[madeUp] = found[i+1]
	}
	return true
}

// leaveRunning starts a command that runs until the test ends, and waits for its output.
func (r *reader) leaveRunning(command, want string) {
	r.Helper()
	r.expect(command+" >$TEST_DIR/running 2>&1 &", "")
	var got []byte
	if !eventually(func() bool {
		got, _ = os.ReadFile(r.dir + "/running") // the shell may not have made it yet
		return r.matches(string(got), want)
	}) {
		r.Fatalf("$ %s\ngot:\n%s\nwant:\n%s", command, got, want)
	}
}

// checkFlags makes sure that isolate still takes the flags of an example that is not run.
func (r *reader) checkFlags(text string) {
	r.Helper()
	for _, match := range regexp.MustCompile(`(?s)isolate run( .*?)? (--|-c) `).FindAllStringSubmatch(text, -1) {
		r.expect("isolate policy show"+match[1], "…")
	}
}

// runWorkflow runs each step of a GitHub workflow as the runner would, and wants it to succeed.
// The runner takes `shell:` for a format string of .NET, in which a lone brace is an error.
func (r *reader) runWorkflow(text string) {
	r.Helper()
	steps := regexp.MustCompile(`- run: (.+)\n +shell: (.+)`).FindAllStringSubmatch(text, -1)
	if len(steps) == 0 || len(steps) != strings.Count(text, "run:") {
		r.Fatalf("each step needs one line for run, and then one for shell:\n%s", text)
	}
	for _, step := range steps {
		if strings.ContainsAny(strings.NewReplacer("{0}", "", "{{", "", "}}", "").Replace(step[2]), "{}") {
			r.Fatalf("a brace is not doubled: %s", step[2])
		}
		script := r.dir + "/runner/step.sh"
		must(r.T, os.MkdirAll(filepath.Dir(script), 0o755))
		must(r.T, os.WriteFile(script, []byte(step[1]+"\n"), 0o644))
		shell := strings.NewReplacer("{0}", "$TEST_DIR/runner/step.sh", "{{", "{", "}}", "}").Replace(step[2])
		r.expect("RUNNER_TEMP=$TEST_DIR/runner GITHUB_WORKSPACE=$PWD "+shell, "…")
	}
}
