package policy

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func parse(toml string) *Policy { return must(Parse([]byte(toml))) }

// with applies settings written KEY=VALUE to the default policy.
func with(settings ...string) *Policy {
	p := Default()
	for _, s := range settings {
		k, v, _ := strings.Cut(s, "=")
		p = must(p.With(Setting{Key: k, Value: v}))
	}
	return p
}

func show(p *Policy) string { return string(must(p.MarshalTOML())) }

func write(t *testing.T, path, content string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func symlink(t *testing.T, target, link string) {
	t.Helper()
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

func TestErrorsNameThePlaceAndTheCause(t *testing.T) {
	for toml, want := range map[string]string{
		"\n[limits]\nmemroy = '1g'":                         `policy:3:1: unknown key "limits.memroy" (did you mean "memory"?)`,
		"\ufeff[limits]\r\n  memroy = '1g'\r\n":             `policy:2:3: unknown key`,
		"[limit]\nmemory = '1g'":                            `policy:1:2: unknown key "limit" (did you mean "limits"?)`,
		"[Limits]":                                          `did you mean "limits"?`,
		"memory = '1g'":                                     `did you mean "limits.memory"?`,
		"[sandbox]\nread-only = []":                         `did you mean "read_only"?`,
		"[limits]\ntrust = 0.5":                             "trust belongs above the first table",
		"[limits]\nextends = 'strict'":                      "extends belongs above the first table",
		"hide = 'x'":                                        `unknown key "hide"`,
		"'limits.pids' = 1":                                 "unknown key",
		"limits = 3":                                        "expected a table",
		"[[limits]]":                                        "expected a table",
		"version = 2":                                       "version 1",
		"limits.memory = '12 parsecs'":                      `policy:1:17: limits.memory: "12 parsecs" is not a size`,
		"limits.memory = 512m":                              "needs quotes",
		"limits.memory = 512":                               "too small",
		"limits.memory = -1":                                "negative",
		"limits.memory = '9999999t'":                        "too large",
		"limits.memory = '1,5g'":                            "not a size",
		"limits.timeout = '300000000h'":                     "too large",
		"limits.timeout = '0.0000000001'":                   "too small",
		"limits.timeout = 1e-400":                           "policy:1:",
		"limits.timeout = 01:30:00":                         "found a date",
		"limits.timeout = '1m30'":                           "not a time",
		"limits.cpus = nan":                                 "not a number",
		"limits.cpus = inf":                                 "not a number",
		"limits.cpus = 0.001":                               "too small",
		"limits.pids = 1.5":                                 "not a whole number",
		"limits.pids = 0":                                   "too small",
		"limits.pids = 99999999999999999999":                "policy:1:",
		"limits.rlimits.nofiles = 1":                        `did you mean "nofile"?`,
		"trust = 1.1":                                       "the most is 1",
		"trust = 0.1\ntrust = 0.9":                          "policy:2:",
		"sandbox.caches = True":                             "lower case",
		"sandbox.caches = 'maybe'":                          "neither true nor false",
		"sandbox.read_only = '/a'":                          "expected a list",
		"sandbox.read_only = [\n '/a',\n 3]":                "policy:3:2: sandbox.read_only: expected text",
		"sandbox.read_only = ['']":                          "empty",
		"sandbox.read_only = ['~bob/x']":                    "only ~/",
		"sandbox.read_only = ['${HOME}/x']":                 "not expanded",
		`sandbox.root = "/a\u0000"`:                         "NUL",
		"sandbox.home = '../x'":                             "not a name",
		"sandbox.seccomp = 'debgu'":                         `did you mean "debug"?`,
		"sandbox.writes = 'aply'":                           `did you mean "apply"?`,
		"label = “x”":                                       "straight quotes",
		"```toml":                                           "Markdown fence",
		"label: x":                                          "TOML",
		`label = "a\u001b"`:                                 "not a label",
		"label = '\xe9'":                                    "policy:1:10: byte 0xE9 is not UTF-8",
		"\xff\xfel\x00a\x00":                                "UTF-16",
		"l\x00a\x00":                                        "UTF-16",
		"extends = 'strcit'":                                `policy:1:11: extends: unknown preset "strcit" (did you mean "strict"?)`,
		"extends = ['strict']":                              "one preset or file",
		"capabilities = ['FileRaed(/a)']":                   `did you mean "FileRead"?`,
		"shell.allow_categories = ['forkbomb']":             `did you mean "fork_bomb"?`,
		"env.secrets = ['A']\nenv.set.A = 'b'":              "both a secret",
		"[files]\npattern = 'a'":                            "[[files]]",
		"[[files]]\npattern = 'a'":                          "needs a pattern and a permission",
		"[[files]]\npatern = 'a'":                           `did you mean "pattern"?`,
		"files = [{pattern='!a',permission='none'}]":        "negated",
		"files = [{pattern='[a',permission='none'}]":        "never closed",
		"files = [{pattern='../a',permission='none'}]":      `".."`,
		"files = [{pattern='*.{a,b}',permission='none'}]":   "braces",
		"network.resolve = {db.test = '192.0.2.1'}":         "in quotes",
		"wasm.memory = '5g'":                                "4GiB",
		"a = " + strings.Repeat("[", 5000):                  "policy:1:",
		"env.pass = [" + strings.Repeat("'A',", 6000) + "]": "at most 5000 values",
		strings.Repeat("#", 1<<20+1):                        "1 MiB",
	} {
		t.Run(fmt.Sprintf("%.40q", toml), func(t *testing.T) {
			_, err := Parse([]byte(toml))
			wantError(t, err, want)
		})
	}
	parse(strings.Repeat("#", 1<<20))
}

func TestUntidyFileReadsAsACleanOne(t *testing.T) {
	t.Setenv("HOME", "/home/a b")
	clean := parse(`extends = "strict"
capabilities = ["FileRead(/home/a b/x/**)", "NetConnect(example.com:22)"]
sandbox = {root = "none", read_only = ["/home/a b/my data"], writes = "keep", caches = true}
limits = {memory = "1536m", timeout = 90, pids = 1000, rlimits = {nofile = 64}}`)
	untidy := parse("\ufeffextends = ' Strict '\r\ncapabilities = [' fileread ( ~/x/** ) ', 'NETCONNECT(\"Example.COM.:22\")']\r\n" +
		"[ sandbox ]\r\n\troot = 'None'\r\nread_only = ['~/my data/']\r\nwrites = ' KEEP'\r\ncaches = 'Yes'\r\n" +
		"[limits]\r\nmemory = ' 1.5 GiB '\r\ntimeout = '1M 30 Sec'\r\npids = 1e3\r\nrlimits.RLIMIT_NOFILE = 0x40")
	equal(t, show(untidy), show(clean))
	equal(t, untidy.Limits(), Limits{
		Timeout: 90 * time.Second, KillAfter: 2 * time.Second, Memory: 1536 << 20, Pids: 1000, CPUs: 0.5, Capture: 50_000,
		Rlimits: []Rlimit{{"nofile", syscall.RLIMIT_NOFILE, 64}},
	})
}

func TestExtendsIsRelativeToTheRealFile(t *testing.T) {
	dir := must(filepath.EvalSymlinks(t.TempDir()))
	base := write(t, dir+"/real/base.toml", "extends = 'strict'\nsandbox.read_only = ['data']\nlimits.pids = 7\nlabel = 'base'")
	write(t, dir+"/real/sub/top.toml", "extends = '../base.toml'\nsandbox.read_only = ['./more']\nlabel = 'top'")
	// Files that a careless reader would pick up instead.
	write(t, dir+"/base.toml", "label = 'decoy'")
	write(t, dir+"/real/strict", "label = 'decoy'")
	write(t, dir+"/work/keep", "")
	symlink(t, "../real/sub/top.toml", dir+"/work/link.toml")
	t.Chdir(dir + "/work")

	p := must(must(Load("link.toml")).With(Setting{Key: "sandbox.read_only", Value: "here"}))
	equal(t, must(p.Mounts()), []Mount{{Path: dir + "/real/data"}, {Path: dir + "/real/sub/more"}, {Path: dir + "/work/here"}})
	equal(t, p.Files(), []string{dir + "/work/link.toml", base})
	equal(t, []any{p.Label(), p.Limits().Pids, p.Limits().Memory}, []any{"top", int64(7), int64(256 << 20)})
}

func TestFilesThatCannotBeRead(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "a.toml", "extends = 'b.toml'")
	write(t, "b.toml", "\nextends = 'alias.toml'")
	symlink(t, "a.toml", "alias.toml")
	write(t, "gap.toml", "extends = 'typos.toml'")
	write(t, "typo.toml", "trsut = 1")
	write(t, "over.toml", "extends = './typo.toml'")
	if err := syscall.Mkfifo("fifo", 0o600); err != nil {
		t.Fatal(err)
	}
	for i := range maxExtends + 1 {
		write(t, fmt.Sprintf("%d.toml", i), fmt.Sprintf("extends = '%d.toml'", i+1))
	}
	for path, want := range map[string]string{
		"a.toml":    "b.toml:2:11: extends: the files form a cycle: a.toml -> ",
		"gap.toml":  `typos.toml: no such file or directory (did you mean "typo.toml"?)`,
		"over.toml": "typo.toml:1:1: unknown key",
		"0.toml":    "longer than 32 files",
		".":         "it is a folder",
		"fifo":      "nothing was written",
		"/dev/zero": "not a regular file",
	} {
		_, err := Load(path)
		wantError(t, err, want)
	}
}

func TestPolicyFromAPipe(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	go func() {
		fmt.Fprint(w, "label = 'piped'")
		w.Close()
	}()
	equal(t, must(Load(fmt.Sprintf("/dev/fd/%d", r.Fd()))).Label(), "piped")
}

func TestPresetUnderAFile(t *testing.T) {
	dir := t.TempDir()
	l := must(LoadOver("strict", write(t, dir+"/a.toml", "limits.pids = 5"))).Limits()
	equal(t, []int64{l.Pids, l.Memory}, []int64{5, 256 << 20})
	_, err := LoadOver("strict", write(t, dir+"/b.toml", "extends = 'ci'"))
	wantError(t, err, "one or the other")
}

func TestShownPolicyLoadsAgain(t *testing.T) {
	full := must(Load("testdata/full.toml"))
	for _, k := range keys() {
		if k.get != nil && slices.Equal(k.get(full), k.get(Default())) {
			t.Errorf("testdata/full.toml does not set %s", k.name)
		}
	}
	policies := []*Policy{Default(), full, with("wasm.fuel=0", "wasm.timeout=0", "limits.kill_after=0", "env.set=A.B=\x1b\"\n\U000E0001")}
	for _, name := range Presets() {
		policies = append(policies, must(Preset(name)))
	}
	for _, p := range policies {
		a, b := *p, *parse(show(p))
		a.sources, a.compiled, b.compiled = nil, nil, nil
		a.wasm.TimeoutGiven, a.wasm.MemoryGiven = true, true // by being shown
		equal(t, b, a)
		if !json.Valid(must(json.Marshal(p))) {
			t.Errorf("no JSON for\n%s", show(p))
		}
	}
	for setting, named := range map[string]string{
		"sandbox.read_only=/\xff": `"/\xff"`, "sandbox.mask=caf\xe9": `"caf\xe9"`, "files=none:caf\xe9": `"caf\xe9"`, "env.set=TOKEN=made-up\xff": `"TOKEN"`,
	} {
		_, err := with(setting).MarshalTOML()
		wantError(t, err, named+" is not UTF-8")
	}
}

// The sample is as the first release read it. Later ones may show more keys.
func TestStoredPolicyKeepsItsMeaning(t *testing.T) {
	shown := strings.Split(show(must(Load("testdata/v1/policy.toml"))), "\n")
	for line := range strings.Lines(string(must(os.ReadFile("testdata/v1/shown.toml")))) {
		at := slices.Index(shown, strings.TrimSuffix(line, "\n"))
		if at < 0 {
			t.Fatalf("no longer shown, or out of its place: %s", line)
		}
		shown = shown[at+1:]
	}
}

func TestWithLeavesThePolicyAlone(t *testing.T) {
	p := with("env.pass=A", "env.pass=B", "env.pass=C", "env.set=X=1", "sandbox.devices=/dev/a")
	before := show(p)
	d := must(p.With(Setting{Key: "env.pass", Value: "D"}, Setting{Key: "env.set", Value: "X=2"}))
	must(p.With(Setting{Key: "env.pass", Value: "E"}))
	p.Sandbox().Devices[0] = "/dev/b"
	equal(t, show(p), before)
	equal(t, d.Environ([]string{"D=d", "E=e"}), []string{"D=d", "X=2"})

	_, err := p.With(Setting{"limits.memory", "lots", "--memory"})
	wantError(t, err, `--memory: "lots" is not a size`)
}

func FuzzParse(f *testing.F) {
	f.Add(must(os.ReadFile("testdata/full.toml")))
	f.Add([]byte(show(must(Preset("agent-safe")))))
	f.Add(must(json.Marshal(must(Preset("ci")))))
	parent := with("capabilities=FileWrite(*)", "network.allow=*", "env.pass=*", "trust=1", "hide=*.key")
	f.Fuzz(func(t *testing.T, data []byte) {
		// As a child, the text cannot make the test read a file.
		for _, narrow := range []func([]byte) (*Policy, error){parent.Narrow, parent.NarrowJSON} {
			if p, err := narrow(data); err == nil {
				equal(t, show(parse(show(p))), show(p))
			}
		}
	})
}

func FuzzSetting(f *testing.F) {
	full := must(Load("testdata/full.toml"))
	for i, k := range keys() {
		if k.get != nil {
			f.Add(uint8(i), k.get(full)[0])
		}
	}
	f.Fuzz(func(t *testing.T, row uint8, value string) {
		p, err := Default().With(Setting{Key: keys()[int(row)%len(keys())].name, Value: value})
		if err != nil {
			return
		}
		if text, err := p.MarshalTOML(); err == nil {
			equal(t, show(parse(string(text))), string(text))
		}
	})
}

func BenchmarkFlags(b *testing.B) {
	host := os.Environ()
	for b.Loop() {
		p := must(Default().With(Setting{Key: "limits.memory", Value: "512m"}, Setting{Key: "sandbox.read_only", Value: "/data"}))
		must(p.Mounts())
		p.Environ(host)
		must(p.MarshalJSON())
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	docs := string(must(os.ReadFile("../docs/policy.md")))
	for _, k := range keys() {
		if k.shape != shapeFlag && !strings.Contains(docs, "\n| `"+k.name+"` |") {
			t.Errorf("docs/policy.md has no row for %s", k.name)
		}
	}
}
