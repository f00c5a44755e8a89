package launcher_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

func TestMain(m *testing.M) {
	switch os.Getenv("LAUNCHER_TEST") {
	case "no Init":
		_, err := launcher.Start(context.Background(), nil)
		fmt.Println(err)
		return
	case "deleted":
		fmt.Println("main") // only once, though the sandbox executes this program again
		launcher.Init()
		err := os.Remove(os.Args[0])
		if err == nil {
			_, err = launcher.Run(context.Background(), nil, launcher.Command{Script: "echo ran", Stdout: os.Stdout})
		}
		fmt.Println(err)
		return
	}
	launcher.Init()
	home, err := os.MkdirTemp("", "launcher-test-")
	if err != nil {
		panic(err)
	}
	for name, value := range map[string]string{"HOME": home, "XDG_STATE_HOME": "", "XDG_CACHE_HOME": "", "PATH": "/usr/bin:/bin"} {
		os.Setenv(name, value)
	}
	code := m.Run()
	os.RemoveAll(home)
	os.Exit(code)
}

// start returns a sandbox on a new workspace. settings are keys and values.
func start(t *testing.T, settings ...string) *launcher.Sandbox {
	t.Helper()
	p := policy.Default()
	for i := 0; i < len(settings); i += 2 {
		var err error
		if p, err = p.With(policy.Setting{Key: settings[i], Value: settings[i+1]}); err != nil {
			t.Fatal(err)
		}
	}
	s, err := launcher.Start(t.Context(), p, launcher.WithDir(t.TempDir()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func run(t *testing.T, s *launcher.Sandbox, c launcher.Command) (string, *report.Report) {
	t.Helper()
	var out strings.Builder
	c.Stdout, c.Stderr = &out, &out
	r, err := s.Run(t.Context(), c)
	if err != nil {
		t.Errorf("%v: %v", r.Command, err)
	}
	return out.String(), r
}

func sh(t *testing.T, s *launcher.Sandbox, script string) string {
	t.Helper()
	out, _ := run(t, s, launcher.Command{Script: script})
	return out
}

// holder leaves a process in a session of its own that holds the lock of that name.
func holder(name string) string {
	return fmt.Sprintf(`setsid flock %[1]s sh -c 'trap "" TERM; touch %[1]s.held; sleep 100' &
		until [ -e %[1]s.held ]; do sleep 0.01; done; `, name)
}

func TestEachCommandHasItsOwnStreamsEnvironmentAndFolder(t *testing.T) {
	s := start(t)
	var wg sync.WaitGroup
	for i := range 40 {
		wg.Go(func() {
			n := fmt.Sprint(i)
			sh(t, s, "mkdir d"+n)
			out, r := run(t, s, launcher.Command{
				Script: `echo $N $(cat) ${PWD##*/}; exit $N`, Env: []string{"N=" + n}, Dir: "d" + n, Stdin: strings.NewReader("in" + n),
			})
			if want := fmt.Sprintf("%d in%[1]d d%[1]d\n", i); out != want || r.ExitCode != i || r.Status != report.Exited {
				t.Errorf("got %q and %+v, want %q", out, r, want)
			}
		})
	}
	wg.Wait()
}

func TestBackgroundProcessesKeepToTheCPUTime(t *testing.T) {
	s := start(t, "limits.cpu_time", "0.2")
	sh(t, s, holder("asleep"))
	sh(t, s, `{ touch spinning; exec flock busy timeout 60 sh -c 'while :; do :; done'; } & until [ -e spinning ]; do sleep 0.01; done`)
	for deadline := time.Now().Add(50 * time.Second); len(s.Summary().Violations) == 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it spins on")
		}
	}
	if out := sh(t, s, "flock -w 10 busy echo killed; flock -n asleep true || echo spared"); out != "killed\nspared\n" {
		t.Errorf("got %q, with %v", out, s.Summary().Violations)
	}
}

func TestEndingACommandKillsItsProcessesOnly(t *testing.T) {
	s := start(t, "limits.kill_after", "0.1")
	if sh(t, s, "true"); !s.Idle() {
		t.Error("not idle after a command that left nothing")
	}
	if sh(t, s, holder("earlier")); s.Idle() {
		t.Error("idle with a background process")
	}

	_, r := run(t, s, launcher.Command{Script: holder("timed") + "sleep 100", Timeout: 2 * time.Second})
	if r.Status != report.Timeout || r.ExitCode != report.ExitLimit {
		t.Errorf("after the timeout: %+v", r)
	}

	ctx, cancel := context.WithCancel(t.Context())
	r, err := s.Run(ctx, launcher.Command{Script: holder("cancelled") + "echo; sleep 100", Stdout: onWrite(cancel)})
	if !errors.Is(err, context.Canceled) || r.Status != report.Signaled {
		t.Errorf("after cancelling: %+v, %v", r, err)
	}

	got := sh(t, s, `for l in timed cancelled; do test -e $l.held && flock -w 30 $l echo $l; done; flock -n earlier echo earlier`)
	if got != "timed\ncancelled\n" {
		t.Errorf("the free locks are %q", got)
	}
}

type onWrite func()

func (f onWrite) Write(p []byte) (int, error) { f(); return len(p), nil }

func TestBackgroundOutputNeitherBlocksNorKills(t *testing.T) {
	s := start(t)
	if got := sh(t, s, `(until [ -e go ]; do sleep 0.01; done; seq 100000 && touch done) & echo first`); got != "first\n" {
		t.Errorf("got %q", got)
	}
	if _, r := run(t, s, launcher.Command{Script: `touch go; until [ -e done ]; do sleep 0.01; done`, Timeout: time.Minute}); r.ExitCode != 0 {
		t.Errorf("the background writer did not finish: %+v", r)
	}
}

func TestCloseEndsRunningCommands(t *testing.T) {
	s := start(t)
	_, err := s.Run(t.Context(), launcher.Command{Script: "echo; sleep 100", Stdout: onWrite(func() { go s.Close() })})
	if !errors.Is(err, launcher.ErrClosed) {
		t.Errorf("the running command: %v", err)
	}
	if r, err := s.Run(t.Context(), launcher.Command{Script: "true"}); !errors.Is(err, launcher.ErrClosed) || r.ExitCode != report.ExitFailure {
		t.Errorf("a later command: %+v, %v", r, err)
	}
}

func TestOpenFileSeesWhatCommandsSee(t *testing.T) {
	outside := t.TempDir() + "/secret"
	if err := os.WriteFile(outside, []byte("made up"), 0o600); err != nil {
		t.Fatal(err)
	}
	s := start(t, "shell.dangerous_commands", "off")
	sh(t, s, "echo private > /tmp/f; ln -s /tmp/f in; ln -s "+outside+" out; ln -s /proc/self/exe magic; touch closed; chmod 0 closed")
	f, err := s.OpenFile("in", os.O_RDONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if data, _ := io.ReadAll(f); string(data) != "private\n" {
		t.Errorf("read %q", data)
	}
	for _, name := range []string{"out", outside, "magic", "closed", "/proc/1/mem", "/proc/self/fd/2", "/proc/1/root/tmp/f"} {
		var pathErr *fs.PathError
		if _, err := s.OpenFile(name, os.O_RDONLY, 0); !errors.As(err, &pathErr) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if f, err = s.OpenFile("new", os.O_WRONLY|os.O_CREATE, 0o755|fs.ModeSetuid); err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if info, err := os.Stat(s.Root() + "/new"); err != nil || info.Mode()&fs.ModeSetuid != 0 {
		t.Errorf("the new file: %v, %v", info, err)
	}
}

func TestBadCommands(t *testing.T) {
	s := start(t)
	for _, c := range []launcher.Command{
		{}, {Args: []string{"true"}, Script: "true"}, {Args: []string{"echo", "a\x00b"}},
		{Script: "true", Env: []string{"NAME"}}, {Script: "true", Dir: "missing"}, {Script: "true", Timeout: -1},
	} {
		if r, err := s.Run(t.Context(), c); err == nil || r.ExitCode != report.ExitFailure {
			t.Errorf("%+v: got %+v, %v", c, r, err)
		}
	}
	if got := sh(t, s, "echo alive"); got != "alive\n" {
		t.Errorf("afterwards: %q", got)
	}
}

func TestNothingLeaks(t *testing.T) {
	cycle := func() int {
		s := start(t)
		run(t, s, launcher.Command{Script: "cat; sleep 100 &", Stdin: strings.NewReader("x")})
		run(t, s, launcher.Command{Args: []string{"missing"}})
		s.Close()
		fds, _ := os.ReadDir("/proc/self/fd")
		return len(fds)
	}
	first := cycle()
	for range 20 {
		cycle()
	}
	// A relay may still be closing its pipe.
	if last := cycle(); last > first+4 {
		t.Errorf("open descriptors went from %d to %d", first, last)
	}
}

func TestAsAnotherProgram(t *testing.T) {
	program, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		t.Fatal(err)
	}
	for mode, want := range map[string]string{"no Init": launcher.ErrNotInitialized.Error() + "\n", "deleted": "main\nran\n<nil>\n"} {
		cmd := exec.Command(t.TempDir() + "/program")
		cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "LAUNCHER_TEST="+mode)
		if err := os.WriteFile(cmd.Path, program, 0o700); err != nil {
			t.Fatal(err)
		}
		if out, err := cmd.CombinedOutput(); string(out) != want {
			t.Errorf("%s: got %q, %v", mode, out, err)
		}
	}
}
