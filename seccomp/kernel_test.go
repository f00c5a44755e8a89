package seccomp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp/internal/profile"
)

const childEnv = "SECCOMP_TEST_CHILD"

// child runs this test again in a process of its own, since a filter cannot be removed.
func child(t *testing.T) *exec.Cmd {
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	cmd.Env = append(os.Environ(), childEnv+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// inChild reports whether this is the child. If not, it runs the child to its end.
func inChild(t *testing.T) bool {
	if os.Getenv(childEnv) != "" {
		return true
	}
	if out, err := child(t).CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

func mustLoad(t testing.TB, programs ...Program) {
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	for _, p := range programs {
		if err := p.LoadAllThreads(); err != nil {
			t.Fatal(err)
		}
	}
}

// embeddedStack gets a stack the way that the product does.
func embeddedStack(t testing.TB, stack string) []Program {
	name := stack
	switch stack {
	case "execnotify":
		return []Program{ExecNotify()}
	case "guardmodes":
		return []Program{Guard(GuardOptions{NotifyModes: true})}
	case "guardexec":
		return []Program{Guard(GuardOptions{Notify: []Notified{{Number: unix.SYS_EXECVE}, {Number: unix.SYS_EXECVEAT}}})}
	case "init", "guard":
		name = "default"
	}
	filters, err := Builtin(name)
	if err != nil {
		t.Fatal(err)
	}
	switch stack {
	case "init":
		return []Program{filters.Init}
	case "guard":
		return filters.Command
	}
	return append([]Program{filters.Init}, filters.Command...)
}

const (
	dryRunMark  = 0x5ecc0b9f
	dryRunErrno = 1000
)

// dryRun fails any call that has the mark as its sixth argument. Loaded first,
// it yields to the errors of later filters, and keeps what they allow from running.
func dryRun(t *testing.T) Program {
	program, err := binary.Append(nil, binary.NativeEndian, []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 16 + 5*8},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: dryRunMark, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | dryRunErrno},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	})
	if err != nil {
		t.Fatal(err)
	}
	return program
}

func kernelVerdict(nr uint32, a args) profile.Verdict {
	_, _, errno := syscall.RawSyscall6(uintptr(nr), uintptr(a[0]), uintptr(a[1]), uintptr(a[2]), uintptr(a[3]), uintptr(a[4]), dryRunMark)
	if errno == dryRunErrno {
		return allow
	}
	return profile.Errno | profile.Verdict(errno)
}

func TestKernelVerdicts(t *testing.T) {
	arch, err := profile.FindArch(runtime.GOARCH)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range strings.Fields(guarded + " init") {
		t.Run(name, func(t *testing.T) {
			if !inChild(t) {
				return
			}
			mustLoad(t, dryRun(t))
			if got := kernelVerdict(unix.SYS_GETPID, args{}); got != allow {
				t.Fatalf("a marked call ran: %#x", got)
			}
			eachVerdict(t, name, arch, func(call string, nr uint32, a args, _ profile.Verdict) {
				if got := kernelVerdict(nr, a); got != allow {
					t.Fatalf("control: %s is already refused: %#x", call, got)
				}
			})
			mustLoad(t, embeddedStack(t, name)...)
			eachVerdict(t, name, arch, func(call string, nr uint32, a args, want profile.Verdict) {
				if want == profile.Notify {
					want = allow // the dry run's error outranks a notification
				}
				if got := kernelVerdict(nr, a); got != want {
					t.Errorf("%s (%d) %#x: got %#x, want %#x", call, nr, a, got, want)
				}
			})
		})
	}
}

func TestNoSetuidFileFromAnyThread(t *testing.T) {
	if !inChild(t) {
		return
	}
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	modes, results := make(chan uint32), make(chan error)
	go func() {
		runtime.LockOSThread()
		for mode := range modes {
			results <- unix.Chmod(file, mode)
		}
	}()
	defer close(modes)
	chmod := func(mode uint32) error { modes <- mode; return <-results }

	if err := chmod(0o4600); err != nil {
		t.Fatalf("control: %v", err)
	}
	mustLoad(t, embeddedStack(t, "default")...)
	if err := chmod(0o640); err != nil {
		t.Fatalf("a plain mode: %v", err)
	}
	if err := chmod(0o4600); !errors.Is(err, unix.EPERM) {
		t.Errorf("got %v, want EPERM", err)
	}
	if info, err := os.Stat(file); err != nil || info.Mode() != 0o640 {
		t.Errorf("the file changed: %v, %v", info, err)
	}
}

func TestExecNotifyStopsExec(t *testing.T) {
	if !inChild(t) {
		return
	}
	if err := exec.Command("/bin/true").Run(); err != nil {
		t.Fatalf("control: %v", err)
	}
	mustLoad(t, ExecNotify())
	// With no listener, the kernel answers ENOSYS.
	if err := exec.Command("/bin/true").Run(); !errors.Is(err, unix.ENOSYS) {
		t.Errorf("got %v, want ENOSYS", err)
	}
}

func loadThisThread(p Program) error {
	prog := unix.SockFprog{Len: uint16(len(p) / unix.SizeofSockFilter), Filter: (*unix.SockFilter)(unsafe.Pointer(&p[0]))}
	if _, _, errno := syscall.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&prog))); errno != 0 {
		return errno
	}
	return nil
}

// onNewThread runs f with no_new_privs on a thread that ends when f does.
func onNewThread(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			result <- err
			return
		}
		result <- f()
	}()
	return result
}

func TestLoadFailsIfAThreadCannotFollow(t *testing.T) {
	if !inChild(t) {
		return
	}
	program := ExecNotify()
	err := <-onNewThread(func() error {
		if err := loadThisThread(program); err != nil {
			return fmt.Errorf("set-up: %w", err)
		}
		return <-onNewThread(program.LoadAllThreads)
	})
	if !errors.Is(err, unix.ESRCH) {
		t.Errorf("got %v, want ESRCH", err)
	}
}

// BenchmarkLoad reports the median time of loading each program, on top of
// those that come before it.
func BenchmarkLoad(b *testing.B) {
	for _, c := range []struct {
		name     string
		programs []Program
	}{
		{"default", embeddedStack(b, "default")[:1]},
		{"debug", embeddedStack(b, "debug")[:1]},
		{"nested", embeddedStack(b, "nested")[:1]},
		{"guard", embeddedStack(b, "default")},
		{"execnotify", append(embeddedStack(b, "default"), ExecNotify())},
	} {
		b.Run(c.name, func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				err := <-onNewThread(func() error {
					var last time.Duration
					for _, p := range c.programs {
						start := time.Now()
						if err := loadThisThread(p); err != nil {
							return err
						}
						last = time.Since(start)
					}
					times = append(times, last)
					return nil
				})
				if err != nil {
					b.Fatal(err)
				}
			}
			slices.Sort(times)
			b.ReportMetric(float64(times[len(times)/2]), "ns/op")
		})
	}
}
