package seccomp

import (
	"math"
	"runtime"
	"slices"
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
	for name, o := range map[string]GuardOptions{"guard": {}, "guardmodes": {NotifyModes: true}, "guardexec": {Notify: []Notified{{Number: unix.SYS_EXECVE}, {Number: unix.SYS_EXECVEAT}}}} {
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

func TestNotifiedCallsAreHandedOverUnlessRefused(t *testing.T) {
	calls := []Notified{
		{Number: -1}, {Number: unix.SYS_OPENAT}, {Number: unix.SYS_SENDTO, Arg: 4, AnyOf: math.MaxUint64},
		{Number: unix.SYS_SENDTO, Arg: 3, AnyOf: unix.MSG_FASTOPEN}, {Number: unix.SYS_KILL},
		{Number: unix.SYS_FCNTL, Arg: 1, Mask: 0xff, Value: unix.F_SETOWN},
	}
	stack := bpftest.Load(t, Guard(GuardOptions{Notify: calls}))
	for _, c := range []struct {
		number uint32
		args   args
		want   profile.Verdict
	}{
		{unix.SYS_OPENAT, args{}, profile.Notify},
		{unix.SYS_OPENAT, args{2: unix.O_CREAT, 3: 0o4755}, refuse},
		{unix.SYS_SENDTO, args{}, allow},
		{unix.SYS_SENDTO, args{3: unix.MSG_NOSIGNAL}, allow},
		{unix.SYS_SENDTO, args{3: unix.MSG_FASTOPEN}, profile.Notify},
		{unix.SYS_SENDTO, args{4: 8}, profile.Notify},
		{unix.SYS_SENDTO, args{4: 1 << 40}, profile.Notify},
		{unix.SYS_KILL, args{}, profile.Notify},
		{unix.SYS_READ, args{}, allow},
		{unix.SYS_FCNTL, args{1: junk | 0x100 | unix.F_SETOWN}, profile.Notify},
		{unix.SYS_FCNTL, args{1: unix.F_GETOWN}, allow},
	} {
		got := stack.Judge(nativeABI, c.number, c.args)
		matched := slices.ContainsFunc(calls, func(n Notified) bool { return n.Matches(int(c.number), c.args) })
		if got != c.want || matched != (got != allow) {
			t.Errorf("call %d %#x: got %#x and a match of %t, want %#x", c.number, c.args, got, matched, c.want)
		}
	}
}
