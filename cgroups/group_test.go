package cgroups

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	mib = 1 << 20
	// hog touches 96 MiB.
	hog = "dd if=/dev/zero of=/dev/null bs=96M count=1"
	// brood starts 12 processes, and prints a line once they all live.
	brood = "for i in 1 2 3 4 5 6 7 8 9 10 11 12; do sleep 60 & done; echo ready"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newName() string { return namePrefix + rand.Text() }

func newGroup(t testing.TB, l Limits) *Group {
	t.Helper()
	g, err := Create(Options{Name: newName(), Limits: l, DefaultPids: 100})
	if known := (*obstacle)(nil); errors.As(err, &known) && os.Geteuid() != 0 {
		t.Skipf("this user has no cgroup: %v", err)
	}
	check(t, err)
	t.Cleanup(func() { check(t, g.Remove()) })
	return g
}

// shell returns a command that runs script in g.
func shell(t testing.TB, g *Group, script string) *exec.Cmd {
	t.Helper()
	dir, tasks, err := g.Entry()
	check(t, err)
	cmd := exec.Command("sh", "-c", "")
	cmd.ExtraFiles = tasks
	for i, f := range tasks {
		cmd.Args[2] += fmt.Sprintf("echo 0 >&%d || exit; ", 3+i)
		t.Cleanup(func() { f.Close() })
	}
	cmd.Args[2] += script
	if dir != nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
		t.Cleanup(func() { dir.Close() })
	}
	return cmd
}

// started runs script in g until it prints a line. The function it returns
// waits for every process of the script to end, and says if SIGKILL ended sh.
func started(t testing.TB, g *Group, script string) (killed func() bool) {
	t.Helper()
	cmd := shell(t, g, script)
	out := bufio.NewReader(must(cmd.StdoutPipe()))
	check(t, cmd.Start())
	must(out.ReadString('\n'))
	return func() bool {
		_, _ = out.ReadString(0)
		_ = cmd.Wait()
		return cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
	}
}

func paths(g *Group) (list []string) {
	for _, f := range g.folders {
		list = append(list, f.path)
	}
	return list
}

func wantExist(t *testing.T, want bool, paths ...string) {
	t.Helper()
	for _, p := range paths {
		if _, err := os.Stat(p); errors.Is(err, fs.ErrNotExist) == want {
			t.Errorf("%s: exists = %v, want %v", p, !want, want)
		}
	}
}

func TestMemoryLimit(t *testing.T) {
	roomy := newGroup(t, Limits{Memory: 256 * mib})
	check(t, shell(t, roomy, hog).Run())
	if u := must(roomy.Usage()); u.OOMKills != 0 || u.HasPeakMemory && u.PeakMemory < 96*mib {
		t.Errorf("within the limit: %+v", u)
	}
	tight := newGroup(t, Limits{Memory: 32 * mib})
	if shell(t, tight, hog).Run() == nil {
		t.Error("96 MiB fitted in 32")
	}
	if u := must(tight.Usage()); u.OOMKills == 0 || u.PeakMemory > 33*mib {
		t.Errorf("over the limit: %+v", u)
	}
}

func TestPidsLimit(t *testing.T) {
	for _, c := range []struct {
		limit, inForce int64
		hit            bool
	}{{0, 100, false}, {1 << 40, maxPids, false}, {5, 5, true}} {
		g := newGroup(t, Limits{Pids: c.limit})
		err := shell(t, g, brood).Run()
		if u := must(g.Usage()); (err != nil) != c.hit || u.PidsHit != c.hit || g.Pids() != c.inForce {
			t.Errorf("limit %d: cap %d, error %v, %+v", c.limit, g.Pids(), err, u)
		}
	}
}

func TestCPULimit(t *testing.T) {
	g := newGroup(t, Limits{CPUs: 0.05})
	start := time.Now()
	run := shell(t, g, "while :; do :; done")
	run.Args[2] = "ulimit -t 20; " + run.Args[2]
	check(t, run.Start())
	var u Usage
	for ; u.CPUTime < 50*time.Millisecond && time.Since(start) < time.Minute; time.Sleep(10 * time.Millisecond) {
		u = must(g.Usage())
	}
	// A busy machine can only lower the share.
	if share := u.CPUTime.Seconds() / time.Since(start).Seconds(); !u.HasCPUTime || u.CPUTime < 50*time.Millisecond || share > 0.15 {
		t.Errorf("share %.2f, %+v", share, u)
	}
	check(t, g.Kill())
	_ = run.Wait()
}

func TestLimitsReachTheControlFiles(t *testing.T) {
	g := newGroup(t, Limits{Memory: 64 * mib, CPUs: 0.5, Pids: 77})
	want := map[string]string{
		"pids.max": "77", "cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000",
		"memory.limit_in_bytes": "67108864", "memory.memsw.limit_in_bytes": "67108864",
	}
	if g.v2 {
		want = map[string]string{
			"pids.max": "77", "cpu.max": "50000 100000",
			"memory.max": "67108864", "memory.swap.max": "0", "memory.oom.group": "1",
		}
	}
	for name, value := range want {
		var got string
		for _, dir := range paths(g) {
			if text, err := readText(dir, name); err == nil {
				got = text
			}
		}
		if got != value {
			t.Errorf("%s holds %q, want %q", name, got, value)
		}
	}
}

func TestChildren(t *testing.T) {
	g := newGroup(t, Limits{Memory: 32 * mib, Pids: 8})
	bystander, greedy, idle := must(g.Child("tasks")), must(g.Child("greedy")), must(g.Child("idle"))
	killed := started(t, bystander, "echo ready; exec sleep 60")
	if shell(t, greedy, hog).Run() == nil {
		t.Error("a child escaped the memory limit")
	}
	if u := must(greedy.Usage()); u.OOMKills == 0 || u.CPUTime == 0 {
		t.Errorf("greedy child: %+v", u)
	}
	if u := must(idle.Usage()); u.OOMKills != 0 || u.CPUTime != 0 || u.PidsHit {
		t.Errorf("idle child: %+v", u)
	}
	if u := must(bystander.Usage()); u.OOMKills != 0 || bystander.Empty() || !idle.Empty() {
		t.Errorf("the bystander was killed too: %+v", u)
	}
	if shell(t, greedy, brood).Run() == nil || !must(greedy.Usage()).PidsHit {
		t.Error("a child escaped the pids limit, or was not told")
	}
	check(t, greedy.Remove())
	if u := must(g.Usage()); u.OOMKills == 0 || !u.PidsHit {
		t.Errorf("the parent forgot a removed child: %+v", u)
	}
	if u := must(must(g.Child("greedy")).Usage()); u.OOMKills != 0 || u.PidsHit {
		t.Errorf("a new child inherited events: %+v", u)
	}
	folders := paths(g)
	check(t, g.Remove())
	if !killed() {
		t.Error("Remove spared a child's process")
	}
	wantExist(t, false, folders...)
	check(t, idle.Remove())
	if _, err := idle.Usage(); !errors.Is(err, errRemoved) {
		t.Errorf("Usage after Remove: %v", err)
	}
}

func TestKill(t *testing.T) {
	g := newGroup(t, Limits{})
	killed := started(t, g, "setsid sleep 60 & "+brood+"; for i in $(seq 60); do sleep 60 & done; wait")
	check(t, g.Kill())
	if !killed() {
		t.Error("sh was not killed")
	}
	// On v1, forks are forbidden during the kill. On v2 they are not, and some kernels
	// (Debian's 6.1.0-50) kill whatever is later cloned into a cgroup that was once killed.
	// No sandbox starts a command in such a one.
	if !g.v2 {
		check(t, shell(t, g, "true & wait").Run()) // it can fork again
	}
}

func TestKillTakesMoreThanOneBatch(t *testing.T) {
	g := newGroup(t, Limits{Pids: 2 * killBatchSize})
	killed := started(t, must(g.Child("a")), fmt.Sprintf("for i in $(seq %d); do sleep 60 & done; echo ready; wait", killBatchSize+10))
	check(t, g.Kill())
	for child := range g.children {
		for range attempts(3 * patience) {
			if child.Empty() {
				break
			}
		}
		if !child.Empty() {
			t.Error("some processes survived")
		}
	}
	if !killed() {
		t.Error("sh was not killed")
	}
}

func TestSweep(t *testing.T) {
	live, dead := newGroup(t, Limits{}), newGroup(t, Limits{CPUs: 1})
	child := must(dead.Child("a"))
	killed := started(t, child, brood+"; wait")
	lookalike := live.folders[0].path + "-mine"
	check(t, os.Mkdir(lookalike, 0o755))
	defer os.Remove(lookalike)
	Sweep("")
	wantExist(t, true, paths(dead)...)

	for _, f := range dead.folders {
		check(t, unix.Flock(f.lock, unix.LOCK_UN))
	}
	// One sweep is impatient, and other sweepers may hold a lock for a moment.
	for range 100 {
		Sweep("")
		if !slices.ContainsFunc(paths(dead), func(p string) bool { return unix.Access(p, unix.F_OK) == nil }) {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	wantExist(t, false, paths(dead)...)
	wantExist(t, true, append(paths(live), lookalike)...)
	if !killed() {
		t.Error("the sweep spared a process")
	}
}

func TestCreateSurvivesSweeps(t *testing.T) {
	newGroup(t, Limits{})
	done := make(chan struct{})
	var sweeper sync.WaitGroup
	defer sweeper.Wait()
	defer close(done)
	sweeper.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				Sweep("")
			}
		}
	})
	for range 40 {
		g := must(Create(Options{Name: newName(), Limits: Limits{Pids: 5}}))
		wantExist(t, true, paths(g)...)
		must(g.Usage())
		check(t, g.Remove())
	}
}

func TestRefusals(t *testing.T) {
	taken := newGroup(t, Limits{}).folders[0].path
	for want, o := range map[string]Options{
		"cgroup name":                       {Name: "isolate-../x"},
		`want "isolate-"`:                   {Name: "system.slice"},
		"negative":                          {Name: newName(), Limits: Limits{Memory: -1}},
		"between 0.001":                     {Name: newName(), Limits: Limits{CPUs: 0.0001}},
		"fix: create the cgroup first":      {Name: newName(), Parent: "no-such-cgroup"},
		"outside the cgroup mount":          {Name: newName(), Parent: strings.Repeat("../", 20) + "tmp"},
		"cannot enforce the pids limit: mk": {Name: taken[strings.LastIndex(taken, "/")+1:], Limits: Limits{Pids: 1}},
	} {
		if _, err := Create(o); err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, ErrUnavailable) {
			t.Errorf("%+v: %v, want %q", o, err, want)
		}
	}
	wantExist(t, true, taken)
}

// BenchmarkRun is what a cgroup adds to one run.
func BenchmarkRun(b *testing.B) {
	newGroup(b, Limits{})
	for b.Loop() {
		g := must(Create(Options{Name: newName(), DefaultPids: 4096}))
		dir, tasks, err := g.Entry()
		check(b, err)
		for _, f := range append(tasks, dir) {
			f.Close()
		}
		must(g.Usage())
		check(b, g.Remove())
	}
}

func BenchmarkUsage(b *testing.B) {
	g := newGroup(b, Limits{})
	for b.Loop() {
		must(g.Usage())
	}
}

func BenchmarkSweep(b *testing.B) {
	for _, live := range []int{0, 200} {
		b.Run(fmt.Sprint(live, "-live"), func(b *testing.B) {
			for range live {
				newGroup(b, Limits{})
			}
			for b.Loop() {
				Sweep("")
			}
		})
	}
}
