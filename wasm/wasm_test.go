package wasm_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm"
)

func TestMain(m *testing.M) {
	launcher.Init()
	home, err := os.MkdirTemp("", "isolate-wasm-")
	if err != nil {
		panic(err)
	}
	for _, name := range []string{"HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"} {
		os.Setenv(name, filepath.Join(home, name))
	}
	for _, name := range []string{"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"} {
		os.Unsetenv(name)
	}
	code := m.Run()
	os.RemoveAll(home)
	os.Exit(code)
}

// bench is a workspace, and a way of running guests in it.
type bench struct {
	*testing.T
	// top holds the workspace, ws, and nothing else that is granted.
	top, ws   string
	inProcess bool
}

func newBench(t *testing.T, inProcess bool) bench {
	top, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	b := bench{t, top, top + "/ws", inProcess}
	b.write("ws/a.txt", "alpha")
	return b
}

func inBothModes(t *testing.T, test func(bench)) {
	t.Run("worker", func(t *testing.T) { test(newBench(t, false)) })
	t.Run("in process", func(t *testing.T) { test(newBench(t, true)) })
}

func (b bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b bench) write(path, content string) {
	path = filepath.Join(b.top, path)
	b.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)))
}

// read returns "" for a missing file.
func (b bench) read(path string) string {
	content, _ := os.ReadFile(filepath.Join(b.top, path))
	return string(content)
}

func (b bench) module(name string) []byte {
	module, err := os.ReadFile("testdata/" + name + ".wasm")
	b.must(err)
	return module
}

func (b bench) expand(text string) string {
	return strings.NewReplacer("$WS", b.ws, "$TOP", b.top).Replace(text)
}

// policy takes grants, and KEY=VALUE settings, with spaces between.
func (b bench) policy(rules string) *policy.Policy {
	b.Helper()
	var settings []policy.Setting
	for rule := range strings.FieldsSeq(b.expand(rules)) {
		key, value, ok := strings.Cut(rule, "=")
		if !ok {
			key, value = "capabilities", rule
		}
		settings = append(settings, policy.Setting{Key: key, Value: value})
	}
	p, err := policy.Default().With(settings...)
	b.must(err)
	return p
}

type result struct {
	*report.Report
	err            error
	stdout, stderr string
}

func (b bench) run(ctx context.Context, rules string, g wasm.Guest) result {
	var stdout, stderr bytes.Buffer
	g.Stdout, g.Stderr = &stdout, &stderr
	opts := []wasm.Option{wasm.WithDir(b.ws)}
	if b.inProcess {
		opts = append(opts, wasm.InProcess())
	}
	r, err := wasm.Run(ctx, b.policy(rules), g, opts...)
	return result{r, err, stdout.String(), stderr.String()}
}

func (b bench) invoke(rules, call string) result {
	words := strings.Fields(call)
	return b.run(b.Context(), rules, wasm.Guest{Module: b.module("unruly"), Invoke: words[0], Args: words[1:]})
}

func (r result) violated(category string) bool {
	return slices.ContainsFunc(r.Violations, func(v report.Violation) bool { return v.Category == category || string(v.Kind) == category })
}

func TestOutcomes(t *testing.T) {
	const endless = "wasm.fuel=0 wasm.timeout=50ms"
	inBothModes(t, func(b bench) {
		for _, c := range []struct {
			rules, call string
			err         error
			code        int
			// text is in the output or the error, and violation among the categories.
			text, violation string
		}{
			{"", "same 4294967295 -9223372036854775808 0.1 1e6", nil, 0, "-1\n-9223372036854775808\n0.1\n1000000\n", ""},
			{"", "same 010 0x10 inf -0", nil, 0, "10\n16\n+Inf\n-0\n", ""},
			{"", "same 4294967296 0 0 0", wasm.ErrABI, 126, `"4294967296" is not an i32`, ""},
			{"", "same 1", wasm.ErrABI, 126, "was given 1 arguments", ""},
			{"", "memory", wasm.ErrABI, 126, "exports no function", ""},
			{"", "exit 7", nil, 7, "", ""},
			{"", "exit 256", nil, 1, "", ""},
			{"", "divide 0", wasm.ErrExecution, 134, "integer divide by zero\n  in divide", ""},
			{"", "spin", wasm.ErrFuelExhausted, 124, "the limit is 10000000", "fuel"},
			{"wasm.fuel=2", "divide 1", wasm.ErrFuelExhausted, 124, "", "fuel"},
			{endless, "spin", wasm.ErrTimeout, 124, "after 50ms", "timeout"},
			{endless, "fan 60", wasm.ErrTimeout, 124, "", "timeout"},
			{endless, "fill", wasm.ErrTimeout, 124, "", "timeout"},
			{endless, "sleep", wasm.ErrTimeout, 124, "", "timeout"},
			{"wasm.timeout=2562047h47m16.854s", "fan 17", nil, 0, "", ""},
			{"", "dive 1023", nil, 0, "", ""},
			{"", "dive 1024", wasm.ErrExecution, 134, "call stack exhausted", "stack"},
			{"wasm.stack=100000", "dive 99999", nil, 0, "", ""},
			{"", "grow 1022", nil, 0, "2\n", ""},
			{"", "grow 1023", nil, 0, "-1\n", "memory"},
			{"wasm.memory=64k", "spin", wasm.ErrInstantiation, 126, "starts with 128 KiB", "memory"},
			{"", "renumber", nil, 0, "8\n", ""},
			{"", "call 512 21", nil, 0, `[info] {"ok":1`, ""},
			{"", "call 512 20", nil, 0, `{"error":"Invalid request: bad JSON`, ""},
			{"", "call 131071 2", wasm.ErrABI, 134, "out of bounds", ""},
			{"", "call -1 -1", wasm.ErrABI, 134, "out of bounds", ""},
			{"", "log 511 2", nil, 0, "[error] \\x00{\n", ""},
			{"", "log -1 1", wasm.ErrABI, 134, "out of bounds", ""},
			{"", "bad_alloc", wasm.ErrABI, 134, "what alloc returned is out of bounds", ""},
			{"", "reenter", wasm.ErrABI, 134, "alloc called host_call", ""},
		} {
			r := b.invoke(c.rules, c.call)
			text := r.stdout + r.stderr
			if r.err != nil {
				if text += r.err.Error(); r.stdout != "" {
					b.Errorf("%s failed, and printed %q", c.call, r.stdout)
				}
			}
			if !errors.Is(r.err, c.err) || r.ExitCode != c.code || !strings.Contains(text, c.text) || r.FuelConsumed == nil ||
				c.violation != "" && !r.violated(c.violation) || c.violation == "" && len(r.Violations) > 0 {
				b.Errorf("%s: got %q, %+v", c.call, text, r.Report)
			}
		}
	})
}

func TestFailuresBeforeTheGuestRuns(t *testing.T) {
	inBothModes(t, func(b bench) {
		for text, c := range map[string]struct {
			guest wasm.Guest
			err   error
			code  int
		}{
			"not a WebAssembly binary": {wasm.Guest{Path: "a.txt"}, wasm.ErrCompilation, 126},
			`imports "secret"`:         {wasm.Guest{Module: b.module("needy")}, wasm.ErrInstantiation, 126},
			"does not fit its table":   {wasm.Guest{Module: b.module("overflow")}, wasm.ErrInstantiation, 126},
			"neither _start nor":       {wasm.Guest{Module: b.module("fuel/fib")}, wasm.ErrABI, 126},
			`must export "memory"`:     {wasm.Guest{Module: b.module("start"), Input: []byte("1")}, wasm.ErrABI, 126},
			"fuel exhausted":           {wasm.Guest{Module: b.module("start")}, wasm.ErrFuelExhausted, 124},
			"result is not JSON":       {wasm.Guest{Module: b.module("unruly"), Input: []byte("[]")}, wasm.ErrABI, 134},
			"no such file":             {wasm.Guest{Path: "missing.wasm"}, nil, 127},
			"input is not JSON":        {wasm.Guest{Module: b.module("proxy"), Input: []byte("{")}, nil, 125},
			"the limit is 1 MiB":       {wasm.Guest{Module: b.module("proxy"), Input: bytes.Repeat([]byte("1"), 1<<20+1)}, nil, 125},
		} {
			r := b.run(b.Context(), "", c.guest)
			if r.err == nil || c.err != nil && !errors.Is(r.err, c.err) || !strings.Contains(r.err.Error(), text) || r.ExitCode != c.code {
				b.Errorf("got %v and code %d, want %s", r.err, r.ExitCode, text)
			}
		}
	})
}

func TestAWholeAddressSpaceIsRefused(t *testing.T) {
	inBothModes(t, func(b bench) {
		r := b.run(b.Context(), "wasm.memory=4g", wasm.Guest{Module: b.module("vast")})
		if !errors.Is(r.err, wasm.ErrInstantiation) || !r.violated("memory") {
			b.Errorf("%v, %+v", r.err, r.Report)
		}
	})
}

func TestImportsThatAreExportedAgain(t *testing.T) {
	inBothModes(t, func(b bench) {
		relay := b.module("relay")
		skill := wasm.Guest{Module: relay, Input: []byte(request("time_now"))}
		if r := b.run(b.Context(), "", skill); !strings.HasPrefix(r.stdout, `{"ok":1`) {
			b.Errorf("host_call: %q, %v", r.stdout, r.err)
		}
		if r := b.run(b.Context(), "wasm.fuel=100", skill); !errors.Is(r.err, wasm.ErrFuelExhausted) {
			b.Errorf("host_call without fuel: %q, %v", r.stdout, r.err)
		}
		if r := b.run(b.Context(), "", wasm.Guest{Module: relay, Invoke: "write", Args: []string{"1", "0", "1", "16"}}); r.stdout != "hi0\n" {
			b.Errorf("fd_write: %q, %v", r.stdout, r.err)
		}
	})
}

func TestFuelIsReported(t *testing.T) {
	inBothModes(t, func(b bench) {
		for _, rules := range []string{"", "wasm.fuel=0", "wasm.fuel=229852"} {
			r := b.run(b.Context(), rules, wasm.Guest{Module: b.module("fuel/fib"), Invoke: "run", Args: []string{"20"}})
			if r.err != nil || r.stdout != "6765\n" || *r.FuelConsumed != 229852 || (r.Enforced.Seccomp == "") != b.inProcess {
				b.Errorf("%s: %q, %+v", rules, r.stdout, r.Report)
			}
		}
	})
}

func TestLogLinesAreCut(t *testing.T) {
	if r := newBench(t, true).invoke("", "log 0 100000"); len(r.stderr) != 4096 || strings.Count(r.stderr, "\n") != 1 {
		t.Errorf("%d bytes", len(r.stderr))
	}
}

func TestStdin(t *testing.T) {
	inBothModes(t, func(b bench) {
		if r := b.run(b.Context(), "", wasm.Guest{Module: b.module("unruly"), Stdin: strings.NewReader("hello")}); r.stdout != "hello" {
			b.Errorf("%+v", r)
		}
		silent, open, err := os.Pipe()
		b.must(err)
		defer silent.Close()
		defer open.Close()
		if r := b.run(b.Context(), "", wasm.Guest{Module: b.module("unruly"), Stdin: silent, Timeout: 50 * time.Millisecond}); !errors.Is(r.err, wasm.ErrTimeout) {
			b.Errorf("%+v", r)
		}
	})
}

func TestADeadlineTouchesNoOtherGuest(t *testing.T) {
	b := newBench(t, true)
	stdin, feed := io.Pipe()
	patient := make(chan result)
	go func() { patient <- b.run(b.Context(), "", wasm.Guest{Module: b.module("unruly"), Stdin: stdin}) }()
	if r := b.invoke("wasm.fuel=0 wasm.timeout=20ms", "spin"); !errors.Is(r.err, wasm.ErrTimeout) {
		t.Error(r.err)
	}
	_, _ = io.WriteString(feed, "still here")
	if r := <-patient; r.err != nil || r.stdout != "still here" {
		t.Errorf("%+v", r)
	}
}

func TestContextEndsAGuest(t *testing.T) {
	inBothModes(t, func(b bench) {
		ctx, cancel := context.WithCancel(b.Context())
		time.AfterFunc(100*time.Millisecond, cancel)
		r := b.run(ctx, "wasm.fuel=0 wasm.timeout=0", wasm.Guest{Module: b.module("unruly"), Invoke: "spin"})
		if !errors.Is(r.err, context.Canceled) {
			b.Errorf("%v, %+v", r.err, r.Report)
		}
	})
}

func TestInProcessRefusesWhatItCannotEnforce(t *testing.T) {
	for _, rule := range []string{"limits.memory=1g", "limits.output=1k", "sandbox.writes=discard"} {
		if r := newBench(t, true).invoke(rule, "exit 0"); r.ExitCode != 125 || !strings.Contains(r.Error, "cannot be enforced") {
			t.Errorf("%s: %+v", rule, r.Report)
		}
	}
}
