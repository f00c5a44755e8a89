package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

func hinted(hints ...string) *report.Report {
	r := report.New("", "", nil)
	for _, hint := range hints {
		r.Violations = append(r.Violations, report.Violation{Kind: report.KindCapability, Detail: "why", Hint: "allow it with: " + hint})
	}
	return r
}

func TestSuggestWritesEveryKindOfLine(t *testing.T) {
	r := hinted("--trust 0.8", "--trust 0.6", "--grant 'ToolInvoke(search)'", "--ro /data", `--rw '/it'\''s here'`, "--env CI",
		`--allow-command $'rm -rf x\ny'`, `--allow-command $'rm -rf x\ny'; or in general: --allow-category sql_drop`,
		"--allow-category fork_bomb; or in general: --dangerous smart", "--allow-host '[2001:db8::1]:22' --allow-private",
		"--publish 3000", "--file write:/docs/a.md")
	r.Connections = []report.Connection{{Host: "example.com", Port: 443}, {Host: "example.com", Port: 80}, {Host: "localhost", Port: 5432}}
	r.Violations = append(r.Violations,
		report.Violation{Kind: report.KindNetwork, Target: "old.test:8080"},
		report.Violation{Kind: report.KindNetwork, Category: "name_mismatch", Target: "front.test:443", Detail: "another host"},
		report.Violation{Kind: report.KindResource, Detail: "timed out", Hint: "raise it with: --timeout"})
	got, err := suggest(r)
	want := `version = 1
trust = 0.8
capabilities = ["ToolInvoke(search)"]

[sandbox]
read_only = ["/data"]
read_write = ["/it's here"]

[env]
pass = ["CI"]

[shell]
allow = ["rm -rf x\ny"]
allow_categories = ["fork_bomb"]

[network]
allow = ["[2001:db8::1]:22", "example.com", "old.test:8080"]
allow_private = true
publish = [3000]
host_ports = [5432]

[[files]]
pattern = "/docs/a.md"
permission = "write"
`
	if err != nil || !strings.HasSuffix(got, want) {
		t.Fatalf("got %v and\n%s", err, got)
	}
	for _, note := range []string{"# no line for this (network): another host\n", "# raise limits.timeout: timed out\n", "# warning: allow_private"} {
		if !strings.Contains(got, note) {
			t.Errorf("no %q in\n%s", note, got)
		}
	}
}

var hostileHints = []string{
	"--allow-host '*'", "--allow-host 'a.test:*'", "--allow-host '${HOME}'", "--allow-host $(id)", "--allow-host `id`", "--allow-host a.test; id",
	"--allow-host {a,b}.test", "--allow-host", "--allow-host a.test --seccomp debug", "--dangerous off", "--policy /x", "--trust 1",
	"--rw /", "--rw /tmp/..", "--rw ~", "--rw .", "--env '*'", "--env A=b", "--grant 'NetConnect(*)'", "--grant ToolAll", "--grant 'FileWrite(/**)'",
	"--file 'write:**'", "--publish '1]\ntrust = 1'", `--publish $'1]\ntrust = 1'`, `--allow-host $'a"]\n[sandbox]'`, "--allow-host \x1b[2J",
}

func TestSuggestTakesNothingBroadFromAHostileReport(t *testing.T) {
	for _, hint := range hostileHints {
		r := hinted(hint)
		r.Violations[0].Detail = "x\ntrust = 1\x1b[2J"
		r.Connections = []report.Connection{{Host: "*", Port: 443}, {Host: "a.test", Port: 0}, {Host: "a\"\n", Port: 80}}
		got, err := suggest(r)
		lines := slices.DeleteFunc(strings.Split(got, "\n"), func(line string) bool { return line == "" || line[0] == '#' })
		if err != nil || !slices.Equal(lines, []string{"version = 1"}) || strings.Contains(got, "\x1b") {
			t.Errorf("%q gave %v and\n%s", hint, err, got)
		}
	}
}

func TestRemedyLine(t *testing.T) {
	for want, r := range map[string]*report.Report{
		"": hinted("--allow-host a.test", "--allow-host a.test --allow-private"),
		"to allow what was denied, add: --allow-host a.test --allow-private --allow-host '[::2]:22'": hinted(
			"--allow-host a.test --allow-private", "--allow-host '[::2]:22' --allow-private", "--allow-host a.test"),
		"to allow what was denied, add: --ro /x": hinted("--ro /x", "--allow-host $(id)"),
	} {
		if got := remedyLine(r.Violations); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzSuggest(f *testing.F) {
	for _, hint := range append(hostileHints, "--allow-host a.test", "--allow-command 'a b'", "--file read:/a") {
		f.Add(hint, "a.test")
	}
	f.Fuzz(func(t *testing.T, hint, text string) {
		r := hinted(hint)
		r.Violations[0].Detail, r.Connections = text, []report.Connection{{Host: text, Port: 22}}
		got, err := suggest(r)
		if err != nil {
			t.Fatal(err)
		}
		p, err := policy.Parse([]byte(got))
		if flat := strings.ReplaceAll(got, "\n", ""); err != nil || report.Printable(flat) != flat || p.Network().AllowsName("unlisted.invalid") {
			t.Fatalf("%v in\n%s", err, got)
		}
	})
}
