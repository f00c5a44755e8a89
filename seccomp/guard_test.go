package seccomp

import (
	"math"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp/internal/bpftest"
	"github.com/isolate/isolate/seccomp/internal/profile"
)

func TestChownIsAnsweredAsOnTheHost(t *testing.T) {
	arch, err := profile.FindArch(runtime.GOARCH)
	if err != nil {
		t.Fatal(err)
	}
	const same, succeed = math.MaxUint32, profile.Errno
	root := GuardOptions{AnswerChown: true}
	user := GuardOptions{AnswerChown: true, UID: 1000, GID: 100, Groups: []int{20, 30}}
	crowded := GuardOptions{AnswerChown: true, UID: 1000, GID: 100, Groups: make([]int, 65536)}
	for _, c := range []struct {
		options      GuardOptions
		owner, group uint64
		want         profile.Verdict
	}{
		{GuardOptions{}, 7, 7, allow},
		{root, 0, 0, allow},
		{root, same, same, allow},
		{root, 7, 0, succeed},
		{root, same, 7, succeed},
		{user, 1000, 100, allow},
		{user, junk | 1000, junk | same, allow},
		{user, 1000, 20, succeed},
		{user, same, 30, succeed},
		{user, same, 40, refuse},
		{user, 0, 100, refuse},
		{user, 0, 20, refuse},
		{crowded, same, 40, succeed},
		{crowded, 0, same, refuse},
	} {
		stack := bpftest.Load(t, Guard(c.options))
		plain := args{9, c.owner, c.group}
		for call, a := range map[string]args{"chown": plain, "fchown": plain, "lchown": plain, "fchownat": {9, 9, c.owner, c.group}} {
			if nr, ok := arch.Numbers[call]; ok {
				if got := stack.Judge(arch.Audit, nr, a); got != c.want {
					t.Errorf("uid %d: %s to %d:%d: got %#x, want %#x", c.options.UID, call, c.owner, c.group, got, c.want)
				}
			}
		}
	}
}

func TestAnsweringChownLeavesTheGuardWhole(t *testing.T) {
	arch, err := profile.FindArch(runtime.GOARCH)
	if err != nil {
		t.Fatal(err)
	}
	for name, o := range map[string]GuardOptions{"guard": {}, "guardmodes": {NotifyModes: true}, "guardexec": {NotifyExec: true}} {
		o.AnswerChown, o.UID, o.Groups = true, 1000, []int{20}
		stack := bpftest.Load(t, Guard(o))
		eachVerdict(t, name, arch, func(call string, nr uint32, a args, want profile.Verdict) {
			if got := stack.Judge(arch.Audit, nr, a); got != want {
				t.Errorf("%s: %s %#x: got %#x, want %#x", name, call, a, got, want)
			}
		})
		if got := stack.Judge(unix.AUDIT_ARCH_I386, arch.Numbers["fchown"], args{0, 7, 7}); got != profile.Kill {
			t.Errorf("%s: a foreign ABI got %#x", name, got)
		}
	}
}
