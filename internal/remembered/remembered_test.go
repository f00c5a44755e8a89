package remembered

import (
	"bytes"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

func sample(t testing.TB) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/v1.json")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func runIn(dir string, flags ...policy.Setting) Run {
	return Run{Caller: site.Caller{Dir: dir}, Base: policy.Default(), Flags: flags, Warn: func(string) {}}
}

func accept(*policy.Policy) error { return nil }

func TestVersion1Opens(t *testing.T) {
	s := store{dir: t.TempDir()}
	if err := os.WriteFile(s.dir+"/"+fileOf("/made-up/app"), sample(t), 0o600); err != nil {
		t.Fatal(err)
	}
	r, err := s.read("/made-up/app")
	if err != nil {
		t.Fatal(err)
	}
	p, err := r.apply(runIn("/made-up/app/docs"))
	if err != nil {
		t.Fatal(err)
	}
	mounts, _ := p.Mounts()
	got := []any{p.Sandbox().Root, mounts, patterns(p), p.Limits().Timeout, p.Shell().Dangerous, p.Sandbox().Caches, p.Environ(nil), r.commandLine()}
	want := []any{
		"/made-up/app", []policy.Mount{{Path: "/made-up/data"}, {Path: "/made-up/out", Writable: true}}, []string{"config/key", "/svc/config/key"},
		2 * time.Minute, policy.DangerSmart, false, []string{"MODE=test"},
		"--preset ci --policy /made-up/app/policy.toml (a copy) --hide config/key --rw ../out --env MODE=… --no-caches",
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
	if name := fileOf(r.Workspace); name != "6e5d0333fa13997c48fc910a7361e8fe93f3594f82e82d5f85aca0f73a93020a.json" {
		t.Errorf("the record would be looked for in %s", name)
	}
}

func TestDamageIsRefused(t *testing.T) {
	data := bytes.TrimSpace(sample(t))
	for size := range len(data) {
		if _, err := decode(data[:size]); err == nil {
			t.Fatalf("the first %d bytes were read as a record", size)
		}
	}
	for _, change := range [][2]string{
		{`"version": 1`, `"version": 2`}, {`"version": 1,`, ``}, {`"flags"`, `"flagz"`}, {`"preset"`, `"answers"`}, {`config/key`, "\xff"},
		{`"/made-up/app/svc"`, `""`}, {`"hide"`, `"unknown"`}, {`"ci"`, `"unknown"`}, {`timeout = \"2m`, `timeuot = \"2m`}, {"\n}", "\n}{}"},
	} {
		r, err := decode(bytes.Replace(data, []byte(change[0]), []byte(change[1]), 1))
		if err == nil {
			_, err = r.apply(runIn(r.Workspace))
		}
		if err == nil {
			t.Errorf("%q in the place of %q was accepted", change[1], change[0])
		}
	}
}

func TestWritersAtOnceLoseNothing(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	dir := t.TempDir()
	var writers sync.WaitGroup
	for i := range 8 {
		writers.Go(func() {
			if _, _, err := Remember(runIn(dir, policy.Setting{Key: policy.KeyHide, Value: strconv.Itoa(i)}), accept); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if p, _, err := Load(runIn(dir)); err != nil || len(p.Rules()) != 8 {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestWhichWorkspaceARunWithinHas(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	dir := t.TempDir()
	if err := os.MkdirAll(dir+"/inner/.git", 0o700); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		remember   policy.Setting
		from, want string
	}{
		{policy.Setting{Key: "label", Value: "a"}, "/plain", dir},
		{policy.Setting{Key: "label", Value: "b"}, "/inner", ""},
		{policy.Setting{Key: policy.KeyHide, Value: "/inner/key"}, "/inner", dir},
		{policy.Setting{Key: keyRoot, Value: "none"}, "/plain", policy.RootNone},
	} {
		if _, _, err := Remember(runIn(dir, c.remember), accept); err != nil {
			t.Fatal(err)
		}
		if p, r, err := Load(runIn(dir + c.from)); err != nil || r == nil || p.Sandbox().Root != c.want {
			t.Errorf("%v from %s: got %v, %v", c.remember, c.from, p, err)
		}
	}
	if _, r, err := Load(runIn(dir + "2")); r != nil || err != nil {
		t.Errorf("a neighbour got %v, %v", r, err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(sample(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := decode(data)
		if err != nil {
			return
		}
		if lines := strings.Split(r.Summary(), "\n"); len(lines) != 2 || report.Printable(lines[0]) != lines[0] {
			t.Errorf("the summary is %q", lines)
		}
		var again bytes.Buffer
		if err := r.encode(&again); err != nil {
			t.Fatal(err)
		}
		if same, err := decode(again.Bytes()); err != nil || !slices.Equal(same.Flags, r.Flags) || !slices.Equal(same.Policy, r.Policy) {
			t.Errorf("%s is read back as %v, %v", &again, same, err)
		}
		_, _ = r.replay(policy.Default(), site.Caller{}, nil, r.Flags) // it must not crash
	})
}
