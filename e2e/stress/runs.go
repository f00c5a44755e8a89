package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	atOnce = 50
	// round is how many runs come between two reapings. Thousands of zombies slow the host.
	round = 1000
	// hang is how long anything may take. Sleeps below are longer.
	hang = 90 * time.Second
	// killed is the exit code that Go gives a process which a signal ended.
	killed = -1
)

type ending struct {
	name string
	args []string
	code int
}

var endings = []ending{
	{"exit", []string{"-c", "setsid sleep 200 & echo x > ${TMPDIR:-/tmp}/f; exit 3"}, 3},
	{"timeout", []string{"--timeout", "50ms", "--kill-after", "20ms", "-c", "trap '' TERM; sleep 200 & sleep 200"}, 124},
	{"SIGKILL", []string{"-c", "setsid sleep 200 & sleep 200"}, killed},
	{"SIGKILL, with a delta", []string{"--writes", "discard", "--hide", "secret", "-c", "echo x > new; sleep 200"}, killed},
	{"OOM", []string{"--memory", "8m", "--dangerous", "off", "dd", "if=/dev/zero", "of=/dev/null", "bs=32M", "count=1"}, 137},
}

// manyRuns mixes every kind of sandbox and every way in which a run can end, and looks for
// what is left.
func manyRuns(s *site) error {
	// What a killed launcher orphans becomes ours, to be counted.
	if err := errors.Join(unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), os.WriteFile("secret", nil, 0o600)); err != nil {
		return err
	}
	mix := endings
	if exec.Command(s.isolate, "run", "--memory", "1g", "true").Run() != nil {
		fmt.Println("    there is no memory cgroup here, so no run is killed for memory")
		mix = mix[:len(mix)-1]
	}
	kinds, kindsErr := s.kinds()
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err := errors.Join(kindsErr, err); err != nil {
		return err
	}

	earlier := staleCgroups()

	random := rand.New(rand.NewPCG(s.seed, 0))
	counts, slots := map[string]int{}, make(chan struct{}, atOnce)
	var mu sync.Mutex
	var failures []error
	var running sync.WaitGroup
	for i := range s.count {
		if i > 0 && i%round == 0 {
			running.Wait() // or the reaping would take a launcher's exit code from its Wait
			if err := errors.Join(append(failures, reapOrphans())...); err != nil {
				return fmt.Errorf("after %d runs: %w", i, err)
			}
		}
		// Under this load a start takes anything from 5 to 500 ms.
		e, delay := mix[random.IntN(len(mix))], time.Duration(random.Int64N(int64(time.Millisecond<<random.IntN(10))))
		k := kinds[random.IntN(len(kinds))]
		if k.withoutMounts && slices.Contains(e.args, "--writes") {
			e = mix[0]
		}
		counts[e.name]++
		counts[k.name]++
		e.name, e.args = e.name+", "+k.name, slices.Concat(k.args, e.args)
		slots <- struct{}{}
		running.Go(func() {
			err := s.runOnce(e, delay)
			<-slots
			mu.Lock()
			defer mu.Unlock()
			if err != nil && len(failures) < 10 {
				failures = append(failures, err)
			}
		})
	}
	running.Wait()
	fmt.Println("   ", counts)

	// The next run of each kind removes what SIGKILL left.
	failures = append(failures, reapOrphans(), s.runOnce(ending{"the last run with a delta", []string{"--writes", "discard", "true"}, 0}, 0))
	for _, k := range kinds {
		failures = append(failures, s.runOnce(ending{"the last run, " + k.name, slices.Concat(k.args, []string{"-c", ":"}), 0}, 0))
	}
	failures = append(failures, exec.Command(s.isolate, "image", "rm", "oci:"+s.image()).Run(), s.verifyLog(), s.noFiles())
	if left := slices.DeleteFunc(staleCgroups(), func(path string) bool { return slices.Contains(earlier, path) }); len(left) > 0 {
		failures = append(failures, fmt.Errorf("%d cgroups are left, such as %s", len(left), left[0]))
	}
	if after, _ := os.ReadFile("/proc/self/mountinfo"); !bytes.Equal(mounts, after) {
		failures = append(failures, errors.New("the mounts have changed"))
	}
	return errors.Join(failures...)
}

func (s *site) runOnce(e ending, killAfter time.Duration) error {
	limit := hang
	if e.code == killed {
		limit = killAfter
	}
	var out bytes.Buffer
	cmd := exec.Command(s.isolate, append([]string{"run"}, e.args...)...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &out, &out, hang
	if err := cmd.Start(); err != nil {
		return err
	}
	defer time.AfterFunc(limit, func() { _ = cmd.Process.Kill() }).Stop()
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != e.code {
		return fmt.Errorf("%s: want exit code %d: %w: %s", e.name, e.code, err, out.Bytes())
	}
	return nil
}

func reapOrphans() error {
	ctx, cancel := context.WithTimeout(context.Background(), hang)
	defer cancel()
	for ctx.Err() == nil {
		pid, err := unix.Wait4(-1, nil, unix.WNOHANG, nil)
		if errors.Is(err, unix.ECHILD) {
			return nil
		}
		if pid == 0 {
			time.Sleep(10 * time.Millisecond)
		}
	}
	return errors.New("a process outlived its launcher")
}

// staleCgroups returns the sandboxes' cgroups that no launcher has locked. It looks
// twice, since someone else's run may be between mkdir and flock.
func staleCgroups() (left []string) {
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error { // it returns no error
		if err == nil && entry.IsDir() && strings.HasPrefix(entry.Name(), "isolate-") && unlocked(path) {
			time.Sleep(time.Second)
			if unlocked(path) {
				left = append(left, path)
			}
		}
		return nil
	})
	return left
}

func unlocked(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	return unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil
}

// noFiles allows the audit log, the workspace's one file, what isolate remembers of the host's
// system folders, the images' one lock file, and a few empty folders.
func (s *site) noFiles() error {
	var files, folders []string
	err := filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir() && holdsSavedSearch(path):
			return fs.SkipDir
		case entry.IsDir():
			folders = append(folders, path)
		case path != s.dir+"/ws/secret" && !strings.HasSuffix(path, "/images/1/locks") && !strings.HasPrefix(entry.Name(), "audit.jsonl"):
			files = append(files, path)
		}
		return err
	})
	if err == nil && (len(files) > 0 || len(folders) > 24) {
		err = fmt.Errorf("%d files and %d folders are left, such as %s", len(files), len(folders), append(files, folders[len(folders)-1])[0])
	}
	return err
}

// holdsSavedSearch reports whether dir has isolate's list of the logins and sockets in one of
// the host's folders. There is one for each such folder, however many runs there were.
func holdsSavedSearch(dir string) bool {
	_, err := os.Lstat(dir + "/search")
	return err == nil && strings.HasSuffix(filepath.Dir(dir), "/.cache/isolate/layers/v1")
}
