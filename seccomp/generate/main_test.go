//go:build libseccomp

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/isolate/isolate/seccomp/internal/bpffile"
	"github.com/isolate/isolate/seccomp/internal/bpftest"
	"github.com/isolate/isolate/seccomp/internal/profile"
)

func TestEmbeddedIsWhatTheTablesCompileTo(t *testing.T) {
	dir := t.TempDir()
	if err := run([]string{"-builtin", dir}, io.Discard); err != nil {
		t.Fatal(err)
	}
	for _, arch := range profile.Arches() {
		for _, p := range profile.All() {
			name := filepath.Join(arch.Name, p.Name+".bpf")
			want, wantErr := os.ReadFile(filepath.Join(dir, name))
			got, gotErr := os.ReadFile(filepath.Join("../bpf", name))
			if err := errors.Join(wantErr, gotErr); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%s is stale (%v): run go generate ./seccomp", name, err)
			}
		}
	}
}

func TestNumbersAgreeWithLibseccomp(t *testing.T) {
	for _, arch := range profile.Arches() {
		token, err := libseccomp.GetArchFromString(arch.Name)
		if err != nil {
			t.Fatal(err)
		}
		compared := 0
		for nr := range slices.Max(slices.Collect(maps.Values(arch.Numbers))) {
			name, err := libseccomp.ScmpSyscall(nr).GetNameByArch(token)
			if err != nil {
				continue
			}
			if compared++; arch.Numbers[name] != nr {
				t.Errorf("%s: %s is %d, and libseccomp says %d", arch.Name, name, arch.Numbers[name], nr)
			}
		}
		if compared < 290 {
			t.Errorf("%s: only %d calls compared", arch.Name, compared)
		}
	}
}

// generate runs the command on text, and returns the program and the warnings.
func generate(t *testing.T, text, arch string) ([]byte, string, error) {
	input, output := filepath.Join(t.TempDir(), "in.json"), filepath.Join(t.TempDir(), "out.bpf")
	if err := os.WriteFile(input, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	var stderr strings.Builder
	err := run([]string{"-arch", arch, "-o", output, input}, &stderr)
	file, readErr := os.ReadFile(output)
	if err != nil {
		if !errors.Is(readErr, fs.ErrNotExist) {
			t.Errorf("a failure left an output file: %v", err)
		}
		return nil, "", err
	}
	program, err := bpffile.Decode(file, arch)
	return program, stderr.String(), err
}

const dockerStyle = "\ufeff" + `{
	"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": 13,
	"archMap": [{"architecture": "SCMP_ARCH_X86_64", "subArchitectures": ["SCMP_ARCH_X86"]}],
	"syscalls": [
		{"names": ["execve", "ioctl", "chown32", "fchmodat2", "no_such_call", "getuid"], "action": "SCMP_ACT_ALLOW", "comment": "", "includes": {}},
		{"name": "read", "action": "SCMP_ACT_ALLOW", "args": null},
		{"names": ["ioctl"], "action": "SCMP_ACT_ERRNO", "errnoRet": 13, "args": [{"index": 1, "value": 7, "op": "SCMP_CMP_EQ"}]},
		{"names": ["dup"], "action": "SCMP_ACT_ALLOW", "args": [{"index": 0, "value": 1, "op": "SCMP_CMP_EQ"}, {"index": 0, "value": 2, "op": "SCMP_CMP_EQ"}]},
		{"names": ["mount"], "action": "SCMP_ACT_ALLOW", "includes": {"caps": ["CAP_SYS_ADMIN"]}},
		{"names": ["clone"], "action": "SCMP_ACT_ALLOW", "excludes": {"caps": ["CAP_SYS_ADMIN"]}},
		{"names": ["write"], "action": "SCMP_ACT_ALLOW", "includes": {"arches": ["amd64", "arm64"]}},
		{"names": ["sync"], "action": "SCMP_ACT_ALLOW", "includes": {"arches": ["s390x"]}},
		{"names": ["fsync"], "action": "SCMP_ACT_ALLOW", "excludes": {"arches": ["amd64", "arm64"]}},
		{"names": ["ptrace"], "action": "SCMP_ACT_ALLOW", "includes": {"minKernel": "4.8"}},
		{"names": ["kcmp"], "action": "SCMP_ACT_ALLOW", "excludes": {"minKernel": "5.15"}},
		{"names": ["bpf"], "action": "SCMP_ACT_ALLOW", "includes": {"minKernel": "5.16"}},
		{"names": ["getuid"], "action": "SCMP_ACT_ERRNO", "errno": "EINVAL", "includes": {"minKernel": "6.1"}},
		{"names": ["reboot"], "action": "SCMP_ACT_KILL_PROCESS"}
	]}`

func TestDockerProfile(t *testing.T) {
	const denied = profile.Errno | 13
	for _, arch := range profile.Arches() {
		program, warnings, err := generate(t, dockerStyle, arch.Name)
		if err != nil {
			t.Fatal(err)
		}
		for _, want := range []string{`"no_such_call"`, "syscalls[3]: tests one argument twice", "syscalls[11]: depends", "syscalls[12]: depends"} {
			if !strings.Contains(warnings, want) || strings.Count(warnings, "\n") != 4 {
				t.Errorf("want 4 warnings, with %q:\n%s", want, warnings)
			}
		}
		stack := bpftest.Load(t, program)
		for _, c := range []struct {
			calls string
			args  bpftest.Args
			want  profile.Verdict
		}{
			{"execve ioctl fchmodat2 read clone write ptrace", bpftest.Args{}, profile.Allow},
			{"dup mount sync fsync kcmp bpf getpid cachestat", bpftest.Args{}, denied},
			{"ioctl", bpftest.Args{0, 7}, denied},
			{"dup", bpftest.Args{2}, profile.Allow},
			{"getuid", bpftest.Args{}, profile.Errno | profile.Verdict(unix.EINVAL)},
			{"reboot", bpftest.Args{}, profile.Kill},
			{"clone3 openat2 mseal", bpftest.Args{}, profile.Absent},
		} {
			for call := range strings.FieldsSeq(c.calls) {
				if got := stack.Judge(arch.Audit, arch.Numbers[call], c.args); got != c.want {
					t.Errorf("%s: %s %v: got %#x, want %#x", arch.Name, call, c.args, got, c.want)
				}
			}
		}
		if got := stack.Judge(unix.AUDIT_ARCH_I386, 3, bpftest.Args{}); got != profile.Kill {
			t.Errorf("%s: i386: got %#x", arch.Name, got)
		}
	}
}

func TestBadProfiles(t *testing.T) {
	with := func(rule string) string { return `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{` + rule + `}]}` }
	const deny = `"names": ["read"], "action": "SCMP_ACT_ERRNO", `
	for _, c := range []struct{ text, want string }{
		{"", "not a seccomp profile"},
		{"{}", "defaultAction"},
		{"{\n\n,}", "line 3"},
		{`{"defaultAction": "SCMP_ACT_ALLOW"} {}`, "more text"},
		{`{"defaultAction": "SCMP_ACT_NOTIFY"}`, "SCMP_ACT_NOTIFY"},
		{`{"defaultAction": "SCMP_ACT_ERRNO"}`, "execve"},
		{with(`"names": ["read"], "action": "SCMP_ACT_NOTIFY"`), "syscalls[0]: SCMP_ACT_NOTIFY"},
		{with(`"names": ["read"], "action": "DENY"`), "DENY"},
		{with(`"names": ["ptarce"], "action": "SCMP_ACT_ERRNO"`), "ptarce"},
		{with(`"action": "SCMP_ACT_ERRNO"`), "names no"},
		{with(deny + `"arg": []`), `"arg"`},
		{with(deny + `"errnoRet": 65536`), "65536"},
		{with(deny + `"errno": "EWHAT"`), "EWHAT"},
		{with(deny + `"args": [{"index": 6, "op": "SCMP_CMP_EQ"}]`), "index 6"},
		{with(deny + `"args": [{"index": 0, "op": "EQUALS"}]`), "EQUALS"},
		{with(deny + `"includes": {"arches": ["x86_64"]}`), "x86_64"},
		{with(deny + `"includes": {"minKernel": "new"}`), "minKernel"},
		{with(deny + `"args": [{"op": "SCMP_CMP_EQ"}` + strings.Repeat(`, {"op": "SCMP_CMP_EQ"}`, 1000) + `]`), "the kernel takes 4096"},
	} {
		if _, _, err := generate(t, c.text, "amd64"); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.100s: got %v, want %q", c.text, err, c.want)
		}
	}
}

func TestInputIsNotOverwritten(t *testing.T) {
	name := filepath.Join(t.TempDir(), "p.json")
	if err := os.WriteFile(name, []byte(dockerStyle), 0o600); err != nil {
		t.Fatal(err)
	}
	err := run([]string{"-o", name, name}, io.Discard)
	if text, _ := os.ReadFile(name); err == nil || string(text) != dockerStyle {
		t.Errorf("got %v, and the input is now %.20q", err, text)
	}
}

var operators = map[specs.LinuxSeccompOperator]func(x uint64, a specs.LinuxSeccompArg) bool{
	specs.OpEqualTo:      func(x uint64, a specs.LinuxSeccompArg) bool { return x == a.Value },
	specs.OpNotEqual:     func(x uint64, a specs.LinuxSeccompArg) bool { return x != a.Value },
	specs.OpLessThan:     func(x uint64, a specs.LinuxSeccompArg) bool { return x < a.Value },
	specs.OpLessEqual:    func(x uint64, a specs.LinuxSeccompArg) bool { return x <= a.Value },
	specs.OpGreaterThan:  func(x uint64, a specs.LinuxSeccompArg) bool { return x > a.Value },
	specs.OpGreaterEqual: func(x uint64, a specs.LinuxSeccompArg) bool { return x >= a.Value },
	specs.OpMaskedEqual:  func(x uint64, a specs.LinuxSeccompArg) bool { return x&a.Value == a.ValueTwo&a.Value },
}

// Trees of every size, with every operator, against a plain reading of the JSON.
func TestRandomProfilesMeanWhatTheySay(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		if err := seed.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	value := rapid.SampledFrom([]uint64{0, 1, 2, math.MaxUint32, 1 << 32, 1<<32 + 1, 2 << 32, math.MaxUint64})
	operator := rapid.SampledFrom(slices.Sorted(maps.Keys(operators)))
	rapid.Check(t, func(r *rapid.T) {
		arch := rapid.SampledFrom(profile.Arches()).Draw(r, "arch")
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(arch.Numbers)), func(name string) bool {
			return name == "execve" || name == "clone3" || name == "openat2"
		})
		doc := specs.LinuxSeccomp{DefaultAction: specs.ActAllow}
		for range rapid.IntRange(0, 8).Draw(r, "rules") {
			count := rapid.IntRange(1, 150).Draw(r, "count")
			rule := specs.LinuxSyscall{Action: specs.ActTrap, Names: rapid.Permutation(names).Draw(r, "names")[:count]}
			for _, index := range rapid.SliceOfNDistinct(rapid.UintRange(0, 5), 0, 2, rapid.ID).Draw(r, "indexes") {
				rule.Args = append(rule.Args, specs.LinuxSeccompArg{Index: index, Op: operator.Draw(r, "op"), Value: value.Draw(r, "value"), ValueTwo: value.Draw(r, "two")})
			}
			doc.Syscalls = append(doc.Syscalls, rule)
		}
		text, err := json.Marshal(doc)
		if err != nil {
			r.Fatal(err)
		}
		program, _, err := generate(t, string(text), arch.Name)
		if err != nil {
			r.Fatal(err)
		}
		stack := bpftest.Load(t, program)
		for range 3 {
			args := bpftest.Args(rapid.SliceOfN(value, 6, 6).Draw(r, "args"))
			fails := func(a specs.LinuxSeccompArg) bool { return !operators[a.Op](args[a.Index], a) }
			for _, name := range names {
				want := profile.Allow
				for _, rule := range doc.Syscalls {
					if !slices.ContainsFunc(rule.Args, fails) && slices.Contains(rule.Names, name) {
						want = unix.SECCOMP_RET_TRAP
					}
				}
				if got := stack.Judge(arch.Audit, arch.Numbers[name], args); got != want {
					r.Fatalf("%s %#x: got %#x, want %#x", name, args, got, want)
				}
			}
		}
	})
}
