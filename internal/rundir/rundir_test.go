package rundir

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestARunRemovesOnlyWhatKilledRunsLeft(t *testing.T) {
	parent, err := filepath.EvalSymlinks(t.TempDir())
	must := func(errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	must(err)
	t.Setenv("TMPDIR", parent)
	start := func() *Folder {
		f, err := Create("workspace", func(dir string) bool { return dir != parent })
		must(err)
		return f
	}
	// The second run in a workspace gets a name that no later one will ask for.
	living, killed := start(), start()
	killed.sweeping.Wait()
	living.sweeping.Wait()
	starting, killedEarly, other := parent+"/"+prefix()+"new", parent+"/"+prefix()+"old", parent+"/other"
	longAgo := time.Now().Add(-2 * unlockedTime)
	must(killed.lock.Close(), os.Mkdir(starting, 0o700), os.Mkdir(killedEarly, 0o700), os.Chtimes(killedEarly, longAgo, longAgo), os.MkdirAll(other+"/"+Tmp, 0o700))

	must(start().Remove())
	for path, stays := range map[string]bool{living.Path: true, starting: true, other: true, killed.Path: false, killedEarly: false} {
		if _, err := os.Stat(path); (err == nil) != stays {
			t.Errorf("%s should stay: %v, and looking for it gives: %v", path, stays, err)
		}
	}
	must(living.Remove())
}
