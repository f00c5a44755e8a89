package mcp

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/isolate/isolate/policy"
)

func TestCodeRunsWithinBothStrictAndTheParent(t *testing.T) {
	wide, err := policy.Parse([]byte(`
trust = 0.9
capabilities = ["ShellExec(python3)", "FileWrite(/srv/**)", "NetConnect(*)", "EnvRead(*)", "ToolInvoke(run_code)"]
[sandbox]
root = "/src"
home = "kept"
workdir = "/src/app"
read_only = ["/data"]
read_write = ["/out"]
devices = ["/dev/kvm"]
seccomp = "nested"
ask = true
config_files = {"/etc/tool.conf" = "text"}
[env]
pass = ["AWS_*"]
secrets = ["KEY"]
set = {LANG = "C", DATABASE = "postgres://db.test"}
[network]
allow = ["example.com"]
allow_private = true
ssh_agent = true
publish = [8080]
host_ports = [5432]
resolve = {"db.test" = "192.0.2.1"}
[limits]
memory = "64m"
cpus = 4
timeout = "5s"
`))
	if err != nil {
		t.Fatal(err)
	}
	parents := []*policy.Policy{wide, policy.Default()}
	for _, name := range policy.Presets() {
		preset, err := policy.Preset(name)
		if err != nil {
			t.Fatal(err)
		}
		parents = append(parents, preset)
	}
	for i, parent := range parents {
		p, err := strictWithin(parent)
		if err != nil {
			t.Fatalf("parent %d: %v", i, err)
		}
		mounts, _ := p.Mounts()
		s, l := p.Sandbox(), p.Limits()
		env := slices.DeleteFunc(p.Environ([]string{"AWS_ID=1", "KEY=2"}), func(pair string) bool { return pair == "LANG=C" })
		if len(mounts)+len(s.Devices)+len(env)+len(p.ConfigFiles()) > 0 || s.Ask || !p.Network().Empty() || s.Root != policy.RootNone || s.Home != "" || s.Toolchains || s.Caches ||
			s.Seccomp != "default" || l.Memory == 0 || l.Memory > 256<<20 || l.CPUs != 0.5 || l.Pids != 100 || l.Timeout == 0 || l.Timeout > time.Minute {
			text, _ := p.MarshalTOML()
			t.Errorf("parent %d gives more than strict:\n%s", i, text)
		}
		if parent == wide && (l.Memory != 64<<20 || l.Timeout != 5*time.Second || p.CheckCommand("node").Allowed || !p.CheckCommand("python3").Allowed) {
			t.Errorf("the parent's own limits are lost: %+v, %v", l, p.Grants())
		}
	}
}

func TestLineRange(t *testing.T) {
	for _, c := range []struct {
		content            string
		first, last, limit int
		text, note         string
	}{
		{"a\nb\nc", 1, 0, 99, "a\nb\nc", ""},
		{"a\nb\nc\n", 2, 2, 99, "b\n", ""},
		{"a\nb\nc\n", 3, 9, 99, "c\n", ""},
		{"", 1, 0, 99, "", ""},
		{"é\né\né\n", 1, 0, 4, "é\né\n", "start_line 3"},
		{"a\nb\n", 3, 0, 99, "", "the file has 2 lines"},
	} {
		text, note, err := lineRange(c.content, c.first, c.last, c.limit)
		if err != nil {
			note = err.Error()
		}
		if text != c.text || !strings.Contains(note, c.note) || (note == "") != (c.note == "") {
			t.Errorf("%+v gives %q, %q", c, text, note)
		}
	}
	if text, note, _ := lineRange(strings.Repeat("x", 9999)+"\nb", 1, 0, 10); len(text) > 100 || !strings.Contains(note, "start_line 2") {
		t.Errorf("one long line gives %d bytes and %q", len(text), note)
	}
}
