package fusefs_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/internal/workspace/fusefs"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// mount is a workspace that this process serves, and that a sandbox has mounted at /ws.
type mount struct {
	t          *testing.T
	host       string
	sandbox    *nsinit.Init
	violations chan report.Violation
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// newMount serves a new folder under the rules, such as "none:.env". The folder holds
// the named files, each with the content "old".
func newMount(t *testing.T, rules, files string) *mount {
	t.Helper()
	host, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	m := &mount{t: t, host: host, violations: make(chan report.Violation, 100)}
	for name := range strings.FieldsSeq(files) {
		must(t, os.MkdirAll(filepath.Dir(host+"/"+name), 0o755), os.WriteFile(host+"/"+name, []byte("old"), 0o644))
	}
	p := policy.Default()
	for rule := range strings.FieldsSeq(rules) {
		p, err = p.With(policy.Setting{Key: "files", Value: rule})
		must(t, err)
	}
	guard, err := workspace.NewGuard(p, host)
	must(t, err)
	root, err := beneath.Open(host)
	must(t, err)
	defer root.Close()
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	channel := os.NewFile(uintptr(sockets[1]), "channel")
	defer channel.Close()
	stop, err := fusefs.Serve(guard, root, sockets[0], false, func(v report.Violation) { m.violations <- v })
	must(t, err)
	t.Cleanup(func() { must(t, stop()) })

	m.sandbox, err = nsinit.Start(func() (*os.File, error) { return nil, errors.ErrUnsupported })
	must(t, err)
	t.Cleanup(m.sandbox.Close)
	steps := []nsinit.Mount{{Kind: nsinit.Fuse, Target: "/ws", Writable: true, Channel: channel}}
	for _, name := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		steps = append(steps, nsinit.Mount{Kind: nsinit.Bind, Source: name, Target: name, Mode: unix.S_IFDIR, System: true, Optional: true})
	}
	steps = append(steps, nsinit.Mount{Kind: nsinit.Device, Source: "/dev/null", Target: "/dev/null"}, nsinit.Mount{Kind: nsinit.Proc, Target: "/proc"})
	must(t, m.sandbox.Setup(&nsinit.Spec{Mounts: steps}))
	must(t, m.sandbox.Ready())
	return m
}

// run runs a script in the mount. It returns the output, and whether the script succeeded.
func (m *mount) run(script string) (string, bool) {
	m.t.Helper()
	reader, writer, err := os.Pipe()
	must(m.t, err)
	defer reader.Close()
	process := m.sandbox.Run(&nsinit.Command{
		Program: "/bin/sh", Argv: []string{"sh", "-ec", script}, Env: []string{"PATH=/usr/bin:/bin"}, Dir: "/ws",
		Files: []*os.File{nil, writer, writer},
	})
	writer.Close()
	output, readErr := io.ReadAll(reader)
	exit, err := process.Wait()
	must(m.t, readErr, err)
	return strings.Join(strings.Fields(string(output)), " "), exit.Status == 0
}

func (m *mount) wantOutput(script, want string) {
	m.t.Helper()
	if got, ok := m.run(script); !ok || got != want {
		m.t.Errorf("%s prints %q (success: %v), want %q", script, got, ok, want)
	}
}

// The causes of a failure, as programs print them.
const (
	absent = "No such file"
	denied = "Permission denied"
)

func (m *mount) wantFailure(script, cause string) {
	m.t.Helper()
	if got, ok := m.run(script); ok || !strings.Contains(got, cause) {
		m.t.Errorf("%s prints %q (success: %v), want it to fail with %q", script, got, ok, cause)
	}
}

// wantOnHost wants a file of the host to have this content. "" stands for no file.
func (m *mount) wantOnHost(name, want string) {
	m.t.Helper()
	if got, err := os.ReadFile(m.host + "/" + name); string(got) != want || errors.Is(err, os.ErrNotExist) != (want == "") {
		m.t.Errorf("on the host, %s holds %q (%v), want %q", name, got, err, want)
	}
}

func TestEachLevelAllowsItsOperationsAndNoMore(t *testing.T) {
	levels := []string{"none", "view", "read", "write"}
	// An operation has a cause of failure for each level below the one that it needs.
	operations := []struct {
		script string
		causes []string
	}{
		{"stat file", []string{absent}},
		{"cat file", []string{absent, denied}},
		{"printf new >file", []string{denied, denied, denied}},
		{"truncate -s 3 file", []string{denied, denied, denied}},
		{"chmod 600 file", []string{absent, denied, denied}},
		{"ln file twin", []string{absent, "", ""}}, // With fs.protected_hardlinks, the kernel may refuse first.
		{"mv file moved; mv moved file", []string{absent, denied, denied}},
		{"mv other file", []string{denied, denied, denied}},
		{"unlink file", []string{absent, denied, denied}},
	}
	for i, level := range levels {
		t.Run(level, func(t *testing.T) {
			m := newMount(t, level+":/file", "file other")
			if listing, _ := m.run("ls"); slices.Contains(strings.Fields(listing), "file") != (level != "none") {
				t.Errorf("the listing is %q", listing)
			}
			for _, op := range operations {
				if i < len(op.causes) {
					m.wantFailure(op.script, op.causes[i])
				} else if output, ok := m.run(op.script); !ok {
					t.Errorf("%s fails: %s", op.script, output)
				}
			}
			if level == "write" {
				m.wantOnHost("file", "")
				m.wantOnHost("twin", "new")
			} else {
				m.wantOnHost("file", "old")
				m.wantOnHost("twin", "")
			}
		})
	}
}

func TestAHiddenFolderShowsOnlyWhatIsExcepted(t *testing.T) {
	m := newMount(t, "none:/shut/** none:/ajar/** read:/ajar/public", "shut/key ajar/key ajar/public plain")
	m.wantOutput("find . | sort; cat ajar/public", ". ./ajar ./ajar/public ./plain old")
	m.wantFailure("cat ajar/key", absent)
}

func TestLinksDoNotLeadToAHiddenFile(t *testing.T) {
	m := newMount(t, "none:/secret", "secret plain")
	for _, name := range []string{"secret", "plain"} {
		must(t, os.Link(m.host+"/"+name, m.host+"/hard-"+name), os.Symlink(name, m.host+"/soft-"+name))
	}
	m.wantOutput("cat hard-plain soft-plain", "oldold")
	m.wantFailure("cat hard-secret", absent)
	m.wantFailure("cat soft-secret", absent)
}

func TestFilesThatTheHostAddsLaterAreJudged(t *testing.T) {
	m := newMount(t, "none:*.key", "file")
	m.wantOutput("cat file", "old")
	for _, name := range []string{"file", "late.key", "late.txt"} {
		must(t, os.WriteFile(m.host+"/"+name, []byte("newer"), 0o644))
	}
	m.wantOutput("cat file late.txt", "newernewer")
	m.wantFailure("cat late.key", absent)
}

func TestCreatingAHiddenNameIsRefusedAndReported(t *testing.T) {
	m := newMount(t, "none:*.key", "")
	m.wantOutput("printf new >a.txt; mkdir b; ln -s a.txt c; mkfifo d; sync . a.txt", "")
	m.wantOnHost("a.txt", "new")
	for _, script := range []string{"printf new >a.key", "mkdir a.key", "ln -s a.txt a.key", "mkfifo a.key", "ln a.txt a.key", "mv a.txt a.key"} {
		m.wantFailure(script, denied)
		if len(m.violations) == 0 {
			t.Errorf("%s is not reported", script)
		}
		for len(m.violations) > 0 {
			if v := <-m.violations; v.Kind != report.KindPath || v.Target != m.host+"/a.key" {
				t.Errorf("%s is reported as %+v", script, v)
			}
		}
	}
	m.wantOnHost("a.key", "")
}

func TestMovingAFolderTakesNothingOutOfItsRule(t *testing.T) {
	m := newMount(t, "none:/ruled/secret", "ruled/secret ruled/plain free/secret")
	m.wantOutput("mv free free2; cat free2/secret", "old")
	// mv falls back on copying what it sees, and then cannot remove the folder.
	m.wantFailure("mv ruled ruled2", "Directory not empty")
	m.wantOutput("ls ruled2", "plain")
	m.wantOnHost("ruled/secret", "old")
}

func TestNoFileBecomesSetuidOnTheHost(t *testing.T) {
	m := newMount(t, "none:*.key", "file")
	m.wantOutput("chmod 6750 file", "")
	info, err := os.Stat(m.host + "/file")
	must(t, err)
	if info.Mode() != 0o750 {
		t.Errorf("the mode is %v", info.Mode())
	}
}

func TestOpeningGivesWhatTheHostHasNow(t *testing.T) {
	// Small files are put in the kernel's cache when they are first opened, and others are not.
	for _, size := range []int{1, 4097, 16 << 10, 16<<10 + 1} {
		m := newMount(t, "none:*.key", "")
		must(t, os.WriteFile(m.host+"/file", bytes.Repeat([]byte("a"), size), 0o644))
		m.wantOutput("cat file", strings.Repeat("a", size))
		var before, after unix.Stat_t
		must(t, unix.Stat(m.host+"/file", &before))
		// This keeps the size and the time of modification, as rsync and tar can. The kernel's clock may be coarse.
		for after = before; after.Ctim == before.Ctim; {
			must(t, os.WriteFile(m.host+"/file", bytes.Repeat([]byte("b"), size), 0o644),
				unix.UtimesNano(m.host+"/file", []unix.Timespec{before.Atim, before.Mtim}), unix.Stat(m.host+"/file", &after))
		}
		m.wantOutput("cat file", strings.Repeat("b", size))
	}
}

func TestAListingThatTakesManyRequestsIsWhole(t *testing.T) {
	var all, shown []string
	for i := range 1500 {
		name := fmt.Sprintf("%04d-%s", i, strings.Repeat("x", i%50))
		all, shown = append(all, name, name+".key"), append(shown, name)
	}
	m := newMount(t, "none:*.key", strings.Join(all, " "))
	// The second listing comes after files were used, and so has their attributes too.
	for _, script := range []string{"ls", "touch new; cat ./0* >/dev/null; rm new; ls"} {
		if listing, ok := m.run(script); !ok || !slices.Equal(strings.Fields(listing), shown) {
			t.Errorf("%s lists %d names (success: %v), want the %d that are not hidden", script, len(strings.Fields(listing)), ok, len(shown))
		}
	}
}
