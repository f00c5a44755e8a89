package cgroups

import (
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestHierarchies(t *testing.T) {
	h := host{
		mounts: must(mountinfo.GetMountsFromReader(strings.NewReader(`1 0 0:1 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
2 0 0:2 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
3 0 0:2 /docker/ab /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
4 0 0:3 /docker/a /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids
`), nil)),
		v1: map[string]string{"cpu": "/x", "cpuacct": "/x", "memory": "/docker/ab/job", "pids": "/docker/ab"},
	}
	want := []hierarchy{
		{memory, "/sys/fs/cgroup/memory", "/docker/ab", "/sys/fs/cgroup/memory/job", nil},
		{cpu | cpuacct, "/sys/fs/cgroup/cpu,cpuacct", "/", "/sys/fs/cgroup/cpu,cpuacct/x", nil},
	}
	if got := h.hierarchies(pids | memory | cpu | cpuacct); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestResolve(t *testing.T) {
	tree := hierarchy{mount: "/sys/fs/cgroup", root: "/", own: "/sys/fs/cgroup/a"}
	for parent, want := range map[string]string{
		"":                    "/sys/fs/cgroup/a",
		"b/":                  "/sys/fs/cgroup/a/b",
		"/b":                  "/sys/fs/cgroup/b",
		"/sys/fs/cgroup/b":    "/sys/fs/cgroup/b",
		"../../cgroup-backup": "",
	} {
		if got, _ := tree.resolve(parent); got != want {
			t.Errorf("resolve(%q) = %q, want %q", parent, got, want)
		}
	}
	if dir, ok := tree.folderOf("/../other"); ok {
		t.Errorf("a cgroup outside the namespace resolved to %s", dir)
	}
	if dir, err := parentV1(tree, "/b"); err == nil {
		t.Errorf("v1 went beside the caller, to %s", dir)
	}
}

func TestUnavailableOnlyIfNothingWasAsked(t *testing.T) {
	for _, c := range []struct {
		Options
		want string
	}{
		{Options{DefaultPids: 9}, ""},
		{Options{Limits: Limits{Memory: 1}}, "the memory limit"},
		{Options{Limits: Limits{CPUs: 1, Pids: 1}}, "the CPU limit and the pids limit"},
		{Options{NeedCPUTime: true}, "the CPU time limit"},
	} {
		for _, create := range []func(host, Options) (*Group, error){createV1, createV2} {
			_, err := create(host{}, c.Options)
			err = c.refuse(err)
			named := strings.Contains(err.Error(), "cannot enforce "+c.want) && strings.Contains(err.Error(), "fix: ")
			if errors.Is(err, ErrUnavailable) != (c.want == "") || named != (c.want != "") {
				t.Errorf("%+v: %v", c.Options, err)
			}
		}
	}
}

func TestBandwidth(t *testing.T) {
	for cpus, want := range map[float64][2]int64{0.001: {1000, 1e6}, 0.01: {1000, 1e5}, 0.29: {29000, 1e5}, 8: {8e5, 1e5}} {
		l := Limits{CPUs: cpus}
		if quota, period := l.bandwidth(); [2]int64{quota, period} != want || l.validate() != nil {
			t.Errorf("%g CPUs: %d in %d, want %d", cpus, quota, period, want)
		}
	}
	for _, cpus := range []float64{math.NaN(), math.Inf(1), -1} {
		if (Limits{CPUs: cpus}).validate() == nil {
			t.Errorf("%g CPUs were accepted", cpus)
		}
	}
}
