package launcher_test

import (
	"errors"
	"io/fs"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

func TestUnderLandlockATimeoutEndsOnlyItsOwnCommand(t *testing.T) {
	s := start(t, "sandbox.backend", "landlock", "shell.dangerous_commands", "off")
	// Each daemon has left its session and its parent, and holds a lock while it lives.
	daemon := func(name string) string {
		return "(setsid flock -F " + name + " sh -c 'echo $$ > " + name + ".pid; exec sleep 60' > /dev/null 2>&1 &); until test -s " + name + ".pid; do sleep 0.01; done"
	}
	run(t, s, launcher.Command{Script: daemon("first")})
	for timeout := 200 * time.Millisecond; ; timeout *= 2 {
		if out, r := run(t, s, launcher.Command{Script: daemon("second") + "; sleep 60", Timeout: timeout}); r.Status != report.Timeout {
			t.Fatalf("it ended as %s: %s", r.Status, out)
		}
		if info, err := os.Stat(s.Root() + "/second.pid"); err == nil && info.Size() > 0 {
			break
		}
	}
	// A later command may end an earlier one's daemon.
	out, r := run(t, s, launcher.Command{Script: "flock -w 50 second true && ! flock -n first true && kill $(cat first.pid) && flock -w 50 first true"})
	if r.ExitCode != 0 || r.Enforced.Backend != "landlock" {
		t.Errorf("exit code %d under %q: %s", r.ExitCode, r.Enforced.Backend, out)
	}
}

func TestUnderLandlockOpenFileHasACommandsRights(t *testing.T) {
	shown, outside := t.TempDir(), t.TempDir()
	if err := errors.Join(os.WriteFile(shown+"/file", []byte("text"), 0o644), os.WriteFile(outside+"/file", []byte("text"), 0o644)); err != nil {
		t.Fatal(err)
	}
	t.Setenv("ISOLATE_LANDLOCK_ABI", "2") // which knows nothing of truncation
	s := start(t, "sandbox.backend", "landlock", "sandbox.read_only", shown)
	if err := os.Symlink(outside, s.Root()+"/link"); err != nil {
		t.Fatal(err)
	}
	const newFolder = os.O_CREATE | unix.O_DIRECTORY
	for _, c := range []struct {
		name    string
		flags   int
		allowed bool
	}{
		{"new", os.O_WRONLY | os.O_CREATE, true},
		{"folder", newFolder, true},
		{shown + "/file", os.O_RDONLY, true},
		{shown + "/file", os.O_WRONLY, false},
		{shown + "/file", os.O_RDONLY | os.O_TRUNC, false},
		{shown + "/folder", newFolder, false},
		{"link/file", os.O_RDONLY, false},
		{"link/file", unix.O_PATH, false},
		{"link/new", os.O_WRONLY | os.O_CREATE, false},
		{"link/folder", newFolder, false},
		{"/proc/self/status", os.O_RDONLY, false},
	} {
		f, err := s.OpenFile(c.name, c.flags, 0o755)
		f.Close()
		if c.allowed && err != nil || !c.allowed && !errors.Is(err, fs.ErrPermission) {
			t.Errorf("%s with flags %#o: %v", c.name, c.flags, err)
		}
	}
	text, _ := os.ReadFile(shown + "/file")
	if entries, _ := os.ReadDir(outside); len(entries) != 1 || string(text) != "text" {
		t.Errorf("the host has %v and %q", entries, text)
	}
}
