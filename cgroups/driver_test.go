package cgroups

import (
	"errors"
	"os"
	"testing"

	"github.com/containerd/cgroups/v3/cgroup2"
)

// These tests use plain folders in place of cgroups, so they run on any host.

// fakeCgroup makes a folder with the given control files.
func fakeCgroup(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	check(t, os.MkdirAll(dir, 0o755))
	for name, text := range files {
		check(t, os.WriteFile(dir+"/"+name, []byte(text), 0o644))
	}
	return dir
}

func TestV2NeverWritesToAnAncestor(t *testing.T) {
	files := map[string]string{"cgroup.subtree_control": "", "pids.max": "", "memory.oom.group": ""}
	parent := fakeCgroup(t, t.TempDir(), files)
	d := driverV2{&folder{path: fakeCgroup(t, parent+"/group", files), v2: true, has: pids | memory}}
	check(t, d.limit(Limits{Pids: 5}))
	check(t, toggle(d.path, pids|memory, cgroup2.Enable))
	for name, want := range map[string]string{"cgroup.subtree_control": "+pids +memory", "pids.max": "5", "memory.oom.group": "1"} {
		if own, above := must(readText(d.path, name)), must(readText(parent, name)); own != want || above != "" {
			t.Errorf("%s holds %q, want %q; the parent's holds %q, want nothing", name, own, want, above)
		}
	}
}

func TestV2DoesNotTakeAMissingFileForZero(t *testing.T) {
	dir := fakeCgroup(t, t.TempDir(), map[string]string{"cpu.stat": "usage_usec 7", "memory.stat": "anon 0"})
	d := driverV2{&folder{path: dir, v2: true, has: memory}}
	var u Usage
	check(t, d.measure(&u))
	if want := (Usage{CPUTime: 7000, HasCPUTime: true}); u != want {
		t.Errorf("without memory.peak: %+v, want %+v", u, want)
	}
	check(t, os.RemoveAll(dir))
	if err := d.measure(&u); !errors.Is(err, errRemoved) {
		t.Errorf("without the cgroup: %v", err)
	}
}

func TestV1LooksForACPULimitInEveryAncestor(t *testing.T) {
	top := fakeCgroup(t, t.TempDir(), map[string]string{"cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000"})
	dir := fakeCgroup(t, top+"/a", map[string]string{"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"})
	for cpus, want := range map[float64]bool{0.4: false, 0.5: true, 2: true} {
		if got := cpuLimitedTo(dir, cpus); got != want {
			t.Errorf("limited to %g CPUs: %v, want %v", cpus, got, want)
		}
	}
}
