package seccomp

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp/internal/bpffile"
)

// sample is testdata/profile.json in format 1, which every release must open.
func sample(t testing.TB) []byte {
	file, err := os.ReadFile("testdata/v1-" + runtime.GOARCH + ".bpf")
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestCustomProfileHoldsBesideTheGuard(t *testing.T) {
	if !inChild(t) {
		return
	}
	filters, err := Custom(sample(t))
	if err != nil || filters.Init != nil {
		t.Fatalf("got %v, with Init %v", err, filters.Init)
	}
	dir := t.TempDir()
	if err := errors.Join(unix.Mkdir(dir+"/a", 0o700), unix.Chmod(dir+"/a", 0o4700)); err != nil {
		t.Fatalf("control: %v", err)
	}
	mustLoad(t, filters.Command...)
	if err := unix.Mkdir(dir+"/b", 0o700); !errors.Is(err, unix.EROFS) {
		t.Errorf("their rule: got %v, want EROFS", err)
	}
	if err := unix.Chmod(dir+"/a", 0o4700); !errors.Is(err, unix.EPERM) {
		t.Errorf("the guard: got %v, want EPERM", err)
	}
}

func TestCustomNamesTheFault(t *testing.T) {
	good := sample(t)
	newer := bytes.Clone(good)
	newer[8] = 2
	const compile = "JSON, and isolate takes it compiled\n  compile it, in a clone of isolate, with: go run -tags libseccomp ./seccomp/generate "
	for _, c := range []struct{ name, file, want string }{
		{"empty", "", "empty"},
		{"JSON", `{"defaultAction": "SCMP_ACT_ALLOW"}`, compile},
		{"JSON after a BOM and space", "\ufeff \r\n\t{}", compile},
		{"UTF-16 JSON", "\xff\xfe{\x00}\x00", compile},
		{"bare BPF", guardBPF, "not a seccomp profile"},
		{"newer", string(newer), "format version 2"},
		{"foreign", string(bpffile.Encode([]byte(guardBPF), "riscv64")), `"riscv64": compile it with -arch ` + runtime.GOARCH},
		{"no program", string(bpffile.Encode(nil, runtime.GOARCH)), "0 instructions"},
		{"too long", string(bpffile.Encode(make([]byte, 8*4097), runtime.GOARCH)), "4097 instructions"},
		{"trailing byte", string(good) + "\n", "damaged"},
	} {
		if _, err := Custom([]byte(c.file)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.want)
		}
	}
	for n := 1; n < len(good); n++ {
		if _, err := Custom(good[:n]); err == nil || !strings.Contains(err.Error(), "cut short") {
			t.Errorf("cut to %d bytes: got %v", n, err)
		}
	}
}

func FuzzCustom(f *testing.F) {
	f.Add(sample(f))
	f.Fuzz(func(t *testing.T, file []byte) {
		filters, err := Custom(file)
		if err == nil && !bytes.Equal(bpffile.Encode(filters.Command[1], runtime.GOARCH), file) {
			t.Error("accepted a file that the generator would not write")
		}
	})
}

func TestUnknownProfile(t *testing.T) {
	if _, err := Builtin("nonesuch\x1b"); err == nil || !strings.Contains(err.Error(), `"nonesuch\x1b": want default`) {
		t.Errorf("got %v", err)
	}
}

func TestLoadRefusesABrokenProgram(t *testing.T) {
	// The last would wrap round to one instruction in the kernel's 16-bit count.
	for _, size := range []int{0, 9, 8 * (1<<16 + 1)} {
		if err := make(Program, size).LoadAllThreads(); !errors.Is(err, unix.EINVAL) {
			t.Errorf("%d bytes: got %v, want EINVAL", size, err)
		}
	}
}

// Load time grows with length, and each start pays it.
func TestProgramsStaySmall(t *testing.T) {
	for _, c := range []struct {
		name, program string
		budget        int
	}{{"guard", guardBPF, 100}, {"default", defaultBPF, 200}} {
		if n := len(c.program) / unix.SizeofSockFilter; n > c.budget {
			t.Errorf("%s has %d instructions, over its budget of %d", c.name, n, c.budget)
		}
	}
}
