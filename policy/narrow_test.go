package policy

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Defaults only: the command line is parsed later.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// A new key fails this test until it has a subset rule and a row here.
func TestEveryKeyHasASubsetRule(t *testing.T) {
	rows := map[string]struct{ narrow, wide, context string }{
		"label":                    {"a", "b", "capabilities=MemoryRead(*)"},
		"trust":                    {narrow: "0.5", wide: "0.9"},
		"capabilities":             {narrow: "FileRead(/data/*)", wide: "FileRead(/data/**)"},
		"sandbox.root":             {narrow: "none", wide: "/ws"},
		"sandbox.workdir":          {narrow: "/ws/a"}, // grants nothing
		"sandbox.home":             {narrow: "", wide: "agent"},
		"sandbox.config_files":     {"/etc/a=1", "/etc/b=2", "sandbox.config_files=/etc/a=1"},
		"sandbox.read_only":        {narrow: "/data/a", wide: "/data"},
		"sandbox.read_write":       {narrow: "/data/a", wide: "/data"},
		"sandbox.image":            {narrow: "example.com/a", wide: "example.com/b"},
		"sandbox.rootfs":           {narrow: "/a", wide: "/b"},
		"sandbox.images":           {"example.com/a:*", "example.com/b:*", "sandbox.images=example.com/a:*"},
		"sandbox.as_root":          {narrow: "false", wide: "true"},
		"sandbox.devices":          {"/dev/a", "/dev/b", "sandbox.devices=/dev/a"},
		"sandbox.toolchains":       {narrow: "false", wide: "true"},
		"sandbox.caches":           {narrow: "false", wide: "true"},
		"sandbox.seccomp":          {narrow: "default", wide: "debug"},
		"sandbox.explain":          {narrow: "false", wide: "true"},
		"sandbox.ask":              {narrow: "false", wide: "true"},
		"sandbox.backend":          {narrow: "namespaces", wide: "landlock"},
		"sandbox.writes":           {narrow: "keep", wide: "apply"},
		"env.pass":                 {narrow: "AWS_R*", wide: "AWS_*"},
		"env.secrets":              {"A", "B", "env.pass=A"},
		"env.set":                  {"TOKEN=made-up", "OTHER=1", "env.pass=TOKEN"},
		"limits.timeout":           {narrow: "1h", wide: "0"},
		"limits.cpu_time":          {narrow: "1s", wide: "2s"},
		"limits.kill_after":        {narrow: "0", wide: "1s"},
		"limits.memory":            {narrow: "1g", wide: "none"},
		"limits.tmp_size":          {narrow: "1m", wide: "1g"},
		"limits.cpus":              {narrow: "0.5", wide: "1"},
		"limits.pids":              {narrow: "10", wide: "11"},
		"limits.output":            {narrow: "1k", wide: "0"},
		"limits.capture":           {narrow: "10", wide: "11"},
		"limits.cgroup_parent":     {narrow: "/a", wide: "/a/../b"},
		"limits.rlimits":           {narrow: "nofile=10", wide: "nofile=unlimited"},
		"shell.dangerous_commands": {narrow: "smart", wide: "off"},
		"shell.allow":              {"rm -rf a", "rm -rf b", "shell.allow=rm -rf a"},
		"shell.allow_categories":   {"sql_drop", "fork_bomb", "shell.allow_categories=sql_drop"},
		"shell.watch_exec":         {narrow: "true", wide: "false"},
		"shell.scan_output":        {narrow: "true", wide: "false"},
		"audit.path":               {narrow: "/log", wide: "off"},
		"files":                    {narrow: "view:/a/**", wide: "view:/a/b/*"},
		"sandbox.mask":             {narrow: "*.key", wide: "a.key"},
		"hide":                     {narrow: "*.key", wide: "a.key"},
		"network.allow":            {narrow: "a.example.com:443", wide: "*.example.com"},
		"network.deny":             {narrow: "*.example.com", wide: "a.example.com:22"},
		"network.quiet":            {"a.test", "b.test", "network.quiet=a.test"},
		"network.ssh_agent":        {narrow: "false", wide: "true"},
		"network.registries":       {narrow: "false", wide: "true"},
		"network.allow_private":    {narrow: "false", wide: "true"},
		"network.resolve":          {narrow: "a.test=192.0.2.1", wide: "a.test=192.0.2.2"},
		"network.publish":          {"80", "79", "network.publish=80"},
		"network.host_ports":       {"80", "79", "network.host_ports=80"},
		"network.credentials":      {narrow: "KEY=a.example.com", wide: "KEY=*.example.com"},
		"network.http":             {narrow: "GET a.test/docs/*", wide: "GET,POST a.test/**"},
		"wasm.fuel":                {narrow: "10", wide: "0"},
		"wasm.dirs":                {narrow: "/data/a::/in:ro", wide: "/data"},
		"wasm.module_size":         {narrow: "1m", wide: "65m"},
		"wasm.stack":               {narrow: "10", wide: "11"},
		"wasm.timeout":             {narrow: "1s", wide: "0"},
		"wasm.memory":              {narrow: "1m", wide: "2m"},
	}
	// These differ from their "narrow" without including it.
	unordered := []string{"label", "limits.cgroup_parent", "audit.path", "network.resolve", "sandbox.mask", "sandbox.image", "sandbox.rootfs"}
	for _, k := range keys() {
		row, ok := rows[k.name]
		if !ok || k.subset == nil {
			t.Errorf("%s has no subset rule, or no test of it", k.name)
			continue
		}
		build := func(value string) *Policy {
			return with(slices.DeleteFunc([]string{row.context, k.name + "=" + value}, func(s string) bool { return s == "" })...)
		}
		narrow := build(row.narrow)
		if err := narrow.SubsetOf(narrow); err != nil {
			t.Errorf("%s: not a subset of itself: %v", k.name, err)
		}
		if k.name == "sandbox.workdir" {
			continue
		}
		wide := build(row.wide)
		if k.subset(wide, narrow) == nil || !errors.Is(wide.SubsetOf(narrow), ErrEscalation) {
			t.Errorf("%s: %q was accepted under %q", k.name, row.wide, row.narrow)
		}
		if err := narrow.SubsetOf(wide); err != nil && !slices.Contains(unordered, k.name) {
			t.Errorf("%s: %q was refused under %q: %v", k.name, row.narrow, row.wide, err)
		}
	}
}

func TestNarrow(t *testing.T) {
	const hidden = "files = [{pattern = '/secrets/**', permission = 'none'}]\n"
	for _, c := range []struct{ parent, child, refusal string }{
		{"", "", ""},
		{"", "limits.pids = 4096", ""},
		{"", "limits.pids = 4097", "limits.pids"},
		{"", "extends = 'strict'", ""},
		{"", "sandbox.backend = 'auto'", "sandbox.backend"},
		{"", "sandbox.backend = 'landlock'", "sandbox.backend"},
		{"sandbox.backend = 'auto'", "sandbox.backend = 'landlock'", "sandbox.backend"},
		{"sandbox.backend = 'landlock'", "sandbox.backend = 'namespaces'", ""},
		{"", "extends = 'development'", "shell.dangerous_commands"},
		{"extends = 'development'", "extends = 'agent-safe'", ""},
		{"extends = 'development'", "extends = 'review'", ""},
		{"extends = 'agent-safe'", "extends = 'read-only'", "files"},
		{"extends = 'development'", "files = []", "would be write, and the parent makes it none"},
		{"", "extends = './other.toml'", "cannot name the file"},
		{"", "sandbox.seccomp = '/x.bpf'", "cannot name the file"},
		{"", "audit.path = '/log'", "cannot name the file"},
		{"network.allow = ['*']", "network.allow = ['${HOME}']", "cannot use ${VAR}"},
		{"sandbox.read_only = ['/']", "sandbox.read_only = ['~']", "cannot use ~"},
		{"sandbox.read_only = ['/']", "sandbox.read_only = ['a']", "must be absolute"},
		{"sandbox.read_only = ['/data']", "sandbox.read_only = ['/data/../etc']", "does not grant"},
		{"sandbox.read_only = ['/data']", "sandbox.read_only = ['/database']", "does not grant"},
		{"sandbox.read_only = ['/data']", "sandbox.read_write = ['/data']", "would become writable"},
		{"sandbox.read_write = ['/data']", "sandbox = {read_write = [], read_only = ['/data/a']}", ""},
		{"sandbox.read_only = ['/data']", "capabilities = ['FileRead(/data/*.csv)']", ""},
		{"sandbox = {read_write = ['/data'], read_only = ['/data/a']}", "sandbox.read_only = []", "would become writable"},
		{"sandbox = {read_write = ['/data'], read_only = ['/data/a']}", "sandbox.read_write = ['/data/a/b']", "would become writable"},
		{"sandbox = {root = '/ws', read_only = ['/ws/a']}", "sandbox.read_only = []", "would become writable"},
		{"sandbox = {root = '/up/ws', read_only = ['/up']}", "sandbox.read_only = []", ""},
		{"sandbox = {root = '/up/ws', read_write = ['/up']}", "sandbox.read_write = ['/up/ws/.git/hooks']", "bypass"},
		{hidden + "sandbox = {root = '/up/ws', read_only = ['/up']}", "sandbox.read_only = ['/up/ws/secrets']", "bypass"},
		{hidden + "sandbox = {root = '/up/ws', read_only = ['/up']}", "sandbox.root = 'none'", "without its protections"},
		{"sandbox.root = '/ws'", "sandbox.root = '/ws/.git/hooks'", "sandbox.root"},
		{"capabilities = ['ShellExec(git)']", "capabilities = []", "may run any program"},
		{"capabilities = ['ShellExec(*)']", "capabilities = []", ""},
		{"capabilities = ['ShellExec(**)']", "capabilities = ['ShellExec(*)']", "does not grant"},
		{"capabilities = ['ToolAll']", "capabilities = ['ToolInvoke(*)']", ""},
		{"capabilities = ['ToolInvoke(a)']", "capabilities = ['ToolAll']", "does not grant"},
		{"capabilities = ['LlmMaxTokens(10)']", "capabilities = ['LlmMaxTokens(9)']", ""},
		{"capabilities = ['LlmMaxTokens(10)']", "capabilities = ['LlmMaxTokens(*)']", "does not grant"},
		{"network.allow = ['a.test:80', 'a.test:443']", "network.allow = ['a.test']", ""},
		{"network.allow = ['a.test']", "network.allow = ['a.test:*']", "does not grant"},
		{"network = {allow = ['*'], allow_private = true}", "network.allow = ['db.test']", "private address"},
		{"network = {allow = ['a.test'], resolve = {'a.test' = '192.0.2.1'}}", "network.resolve = {}", "stay pinned"},
		{"env.secrets = ['A']", "env = {secrets = [], pass = ['A']}", "env.pass"},
		{"env = {secrets = ['A'], pass = ['*']}", "env.secrets = []", "unmasked"},
	} {
		_, err := parse(c.parent).Narrow([]byte(c.child))
		if c.refusal == "" && err != nil || c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%q under %q: got %v, want %q", c.child, c.parent, err, c.refusal)
		}
	}
}

func TestJSONChildInheritsAndReplaces(t *testing.T) {
	parent := with("network.allow=a.test", "network.allow=b.test", "limits.memory=1g", "env.pass=A")
	child := must(parent.NarrowJSON([]byte(`{"network": {"allow": ["b.test"]}, "limits": {"timeout": 1.5e1}}`)))
	equal(t, show(child), show(with("network.allow=b.test", "limits.memory=1g", "env.pass=A", "limits.timeout=15s")))
	for json, want := range map[string]string{
		`{"trust": 0.1, "trust": 1}`:      "given twice",
		`{"limits": {"memory": null}}`:    "found a date or null",
		"{\"limits\":\n {\"memroy\": 1}}": `policy:2:3: unknown key "limits.memroy"`,
		`{} {}`:                           "text follows",
		`[]`:                              "expected an object",
		`{"a"`:                            "unexpected EOF",
		strings.Repeat(`{"a":`, 100):      "nest at most",
		`{"limits": {"memory": "2g"}}`:    `"2GiB" is not within the parent's "1GiB"`,
	} {
		_, err := parent.NarrowJSON([]byte(json))
		wantError(t, err, want)
	}
}

func TestChildIsCheckedAgainOnceTheWorkspaceIsKnown(t *testing.T) {
	for parent, child := range map[string]string{
		"sandbox.read_only = ['/ws/docs']":                  "sandbox.read_only = []",
		"files = [{pattern = '/key', permission = 'none'}]": "files = [{pattern = '/key', permission = 'none'}, {pattern = '/ws/key', permission = 'write', priority = 1}]",
	} {
		p := must(must(parse(parent).Narrow([]byte(child))).Narrow(nil))
		must(p.Rooted("/elsewhere"))
		if _, err := p.FileRules("/ws"); !errors.Is(err, ErrEscalation) {
			t.Errorf("%q under %q: got %v", child, parent, err)
		}
	}
}

func TestChildCannotMountThroughASymlink(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/sub/file", "")
	symlink(t, t.TempDir(), dir+"/link")
	parent := with("sandbox.read_only=" + dir)
	child := must(parent.Narrow(fmt.Appendf(nil, "sandbox.read_only = ['%s/sub']", dir)))
	grandchild := must(child.Narrow(fmt.Appendf(nil, "sandbox.read_only = ['%s/sub/file']", dir)))
	equal(t, must(grandchild.Mounts()), []Mount{{Path: dir + "/sub/file", Beneath: dir}})
	equal(t, must(must(parent.Narrow(nil)).Mounts()), []Mount{{Path: dir}})
	_, err := parent.Narrow(fmt.Appendf(nil, "sandbox.read_only = ['%s/link/x']", dir))
	wantError(t, err, "symlink")

	_, err = must(with("capabilities=FileRead(/data/*)").NarrowGrants([]string{"FileRead(/data/sub)"})).Mounts()
	wantError(t, err, "none of its mounts")
}

func TestSpawnedGuest(t *testing.T) {
	parent := with("capabilities=ShellExec(git)", "network.allow=a.test", "env.secrets=A", "env.secrets=B").Guest()
	child := must(parent.NarrowGrants([]string{"NetConnect(a.test:443)", "EnvRead(A)"}))
	equal(t, child.Grants(), []Capability{{NetConnect, "a.test:443"}})
	equal(t, child.Secrets(), []string{"A"})
	equal(t, child.Check(Capability{ShellExec, "git"}).Allowed, false)
	_, err := child.NarrowGrants([]string{"ShellExec(git)"})
	wantError(t, err, "does not grant")
}

func joined(sep string, most int, parts ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(parts), 1, most), func(s []string) string { return strings.Join(s, sep) })
}

// words returns every sequence of up to n parts.
func words(sep string, n int, parts ...string) []string {
	all := slices.Clone(parts)
	if n > 1 {
		for _, rest := range words(sep, n-1, parts...) {
			for _, part := range parts {
				all = append(all, part+sep+rest)
			}
		}
	}
	return all
}

// The oracle is Check itself, on every short request.
func TestAcceptedGrantsNeverAllowMore(t *testing.T) {
	for _, c := range []struct {
		kind     Kind
		prefix   string
		patterns *rapid.Generator[string]
		requests []string
	}{
		{FileRead, "/", joined("/", 3, "a", "b", "*", "**", "a*", "**b"), words("/", 3, "a", "b", "ab")},
		{MemoryRead, "", joined("", 3, "a", "b", "*", `\*`), words("", 3, "a", "b", "*", "c")},
		{NetConnect, "", rapid.Custom(func(t *rapid.T) string {
			return joined(".", 2, "a", "b", "*").Draw(t, "host") + rapid.SampledFrom([]string{"", ":80", ":22", ":*"}).Draw(t, "port")
		}), slices.Concat(words(".", 2, "a", "b", "a:80", "b:22", "a:1"), []string{"a.b.a:80", "a.c.b"})},
	} {
		accepted := 0
		rapid.Check(t, func(t *rapid.T) {
			grants := rapid.Map(c.patterns, func(s string) string { return "capabilities=" + string(c.kind) + "(" + c.prefix + s + ")" })
			parent := with(rapid.SliceOfN(grants, 1, 3).Draw(t, "parent")...).Guest()
			child := with(grants.Draw(t, "child")).Guest()
			if child.SubsetOf(parent) != nil {
				return
			}
			accepted++
			for _, value := range c.requests {
				if request := (Capability{c.kind, c.prefix + value}); child.Check(request).Allowed && !parent.Check(request).Allowed {
					t.Fatalf("only the child allows %s", request)
				}
			}
		})
		if accepted < 30 {
			t.Errorf("%s: only %d children were accepted, which tests too little", c.kind, accepted)
		}
	}
}

func TestAcceptedFileRulesNeverAllowMore(t *testing.T) {
	paths, accepted := words("/", 3, "a", "b", "ab", "c"), 0
	rapid.Check(t, func(t *rapid.T) {
		parent := withRules(rapid.SliceOfN(anyRule(), 1, 3).Draw(t, "parent")...)
		child := withRules(slices.Concat(parent.rules[rapid.IntRange(0, 1).Draw(t, "dropped"):], rapid.SliceOfN(anyRule(), 0, 2).Draw(t, "added"))...)
		if child.SubsetOf(parent) != nil {
			return
		}
		accepted++
		mine, theirs := child.compileRules(), parent.compileRules()
		for _, path := range paths {
			if mine.Level(path, true) > theirs.Level(path, true) || mine.Level(path, false) > theirs.Level(path, false) {
				t.Fatalf("the child may do more with %s", path)
			}
		}
	})
	if accepted < 30 {
		t.Errorf("only %d children were accepted, which tests too little", accepted)
	}
}

func TestPatternsTooComplexToCompareAreRefused(t *testing.T) {
	_, err := with("hide=*.key").Narrow([]byte("files = [{pattern = '*a" + strings.Repeat("?", 40) + "', permission = 'none'}]"))
	wantError(t, err, "too complex")

	// Each is cheap enough alone, and the bound is on all together.
	parent := with("capabilities=FileRead(/**)")
	var grants []string
	for i := range 200 {
		grants = append(grants, fmt.Sprintf("FileRead(/%d/**a%s)", i, strings.Repeat("/*", 8)))
	}
	must(parent.NarrowGrants(grants[:1]))
	_, err = parent.NarrowGrants(grants)
	wantError(t, err, "too complex")
}
