package gitlab

import (
	"net/url"
	"reflect"
	"testing"

	"github.com/isolate/isolate/policy"
)

// A limit that is added to the policy fails this test until stages have it too.
func TestStagesHaveTheOperatorsLimits(t *testing.T) {
	ceiling, err := policy.Parse([]byte(`[limits]
		timeout = "1h30m"
		kill_after = "1500ms"
		cpu_time = "10m"
		cpus = 0.25
		memory = "1.5GiB"
		pids = 99
		output = "1m"
		tmp_size = "2g"
		cgroup_parent = "/ci"
		rlimits = { nofile = 512, core = "unlimited" }`))
	if err != nil {
		t.Fatal(err)
	}
	want := ceiling.Limits()
	for field, value := range reflect.ValueOf(want).Fields() {
		if value.IsZero() {
			t.Errorf("the test does not set %s", field.Name)
		}
	}
	c := call{Executor: new(Executor), job: new(job), slot: "/builds/0", ceiling: ceiling}
	p, err := c.stagePolicy(false)
	if err != nil {
		t.Fatal(err)
	}
	if got := p.Limits(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestStagesCannotReachADeniedHost(t *testing.T) {
	ceiling, err := policy.Parse([]byte(`network.deny = ["closed.store.test"]`))
	if err != nil {
		t.Fatal(err)
	}
	c := call{Executor: &Executor{StageHosts: []string{"*.store.test"}}, job: &job{repo: new(url.URL)}, slot: "/builds/0", ceiling: ceiling}
	p, err := c.stagePolicy(true)
	if err != nil {
		t.Fatal(err)
	}
	if n := p.Network(); !n.Allows("open.store.test", 443) || n.Allows("closed.store.test", 443) {
		t.Errorf("a stage is allowed %q, and denied %q", n.Hosts(), n.DeniedHosts())
	}
}

func TestFolders(t *testing.T) {
	for address, want := range map[string][2]string{
		"https://ci:made-up@GitLab.test/group/sub/app.git": {"gitlab.test/7", "group/sub/app"},
		"http://gitlab.test:8080/prefix/group/app.git":     {"gitlab.test_8080/7", "prefix/group/app"},
		"http://[2001:db8::1]/group/app.git":               {"2001_db8__1/7", "group/app"},
		"https://gitlab.test/../../app.git":                {"gitlab.test/7", "app"},
		"https://gitlab.test/a..b/app.git":                 {"gitlab.test/7", "project-7"},
		"":                                                 {"server/7-job-0", "project-7"},
	} {
		var j job
		j.Info.ProjectID, j.Git.Protected = 7, new(false)
		var err error
		if j.repo, err = url.Parse(address); err != nil {
			t.Fatal(err)
		}
		if key, err := j.projectKey(); err != nil || [2]string{key, j.checkout()} != want {
			t.Errorf("%s has the folders %s and %s (%v), want %s", address, key, j.checkout(), err, want)
		}
	}
	if key, err := (&job{repo: &url.URL{Host: ".."}}).projectKey(); err == nil {
		t.Errorf("the host .. has the folder %s", key)
	}
}
