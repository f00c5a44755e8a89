package intercept

import (
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp"
)

// strictest runs the filters with another interpreter than ours, and combines their verdicts as the kernel does.
func strictest(t *testing.T, c *Call, filters ...*bpf.VM) (verdict uint32) {
	t.Helper()
	// That interpreter reads words big endian.
	data := binary.BigEndian.AppendUint64(nil, uint64(c.Number)<<32|uint64(c.arch))
	for _, arg := range append([]uint64{0}, c.Args[:]...) {
		data = binary.BigEndian.AppendUint64(data, arg<<32|arg>>32)
	}
	verdict = unix.SECCOMP_RET_ALLOW
	for _, vm := range filters {
		result, err := vm.Run(data)
		if err != nil {
			t.Fatal(err)
		}
		if int32(uint32(result)&unix.SECCOMP_RET_ACTION_FULL) <= int32(verdict&unix.SECCOMP_RET_ACTION_FULL) {
			verdict = uint32(result)
		}
	}
	return verdict
}

func newVM(t *testing.T, p seccomp.Program) *bpf.VM {
	t.Helper()
	var instructions []bpf.Instruction
	for _, in := range decode(p) {
		instructions = append(instructions, bpf.RawInstruction{Op: in.Code, Jt: in.Jt, Jf: in.Jf, K: in.K}.Disassemble())
	}
	vm, err := bpf.NewVM(instructions)
	if err != nil {
		t.Fatal(err)
	}
	return vm
}

func TestShowingRefusalsChangesNoAnswer(t *testing.T) {
	arch := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	values := []uint64{
		0, 1, 2, 5, 1000, 0o4755, 1 << 40, 0xffffffff, unix.AF_NETLINK, unix.AF_VSOCK, unix.O_CREAT, unix.TIOCSTI,
		unix.CLONE_NEWUSER, unix.CLONE_NEWCGROUP, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER,
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, name := range []string{"default", "debug", "nested"} {
		filters, err := seccomp.Builtin(name)
		if err != nil {
			t.Fatal(err)
		}
		told := 0
		handlers := []Handler{{Calls: []seccomp.Notified{{Number: unix.SYS_OPENAT}}, Refused: func(*Call, unix.Errno) { told++ }, Profile: filters.Init}}
		guard := seccomp.Guard(seccomp.GuardOptions{Notify: Calls(handlers), AnswerChown: true, UID: 1000, GID: 1000, Groups: []int{5}})
		shown, handlers := ShowRefusals(guard, handlers)
		before := []*bpf.VM{newVM(t, filters.Init), newVM(t, guard)}
		after := []*bpf.VM{newVM(t, Deferring(filters.Init)), newVM(t, shown)}
		for i := range 500 * 100 {
			c := &Call{Number: i % 500, arch: arch}
			for i := range c.Args {
				c.Args[i] = values[random.IntN(len(values))]
			}
			want, got := strictest(t, c, before...), strictest(t, c, after...)
			if got == unix.SECCOMP_RET_USER_NOTIF && strictest(t, c, after[1]) != got {
				t.Fatalf("%s: call %d %#x goes to no listener", name, c.Number, c.Args)
			}
			if got == unix.SECCOMP_RET_USER_NOTIF && handlers[0].wants(c) {
				got = unix.SECCOMP_RET_ERRNO | uint32(handlers[0].Handle(c).errno)
			}
			if got != want {
				t.Fatalf("%s: call %d %#x got %#x, want %#x", name, c.Number, c.Args, got, want)
			}
		}
		if told == 0 {
			t.Errorf("%s: no refusal was told", name)
		}
	}
}
