package seccomp

import (
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp/internal/bpftest"
	"github.com/isolate/isolate/seccomp/internal/profile"
)

func TestTheGuardOfACommandWithoutNamespaces(t *testing.T) {
	arch, err := profile.FindArch(runtime.GOARCH)
	if err != nil {
		t.Fatal(err)
	}
	fails := func(errno unix.Errno) profile.Verdict { return profile.Errno | profile.Verdict(errno) }
	const btrfsRemoveSubvolume, ext4SetVersion = 0x5000940f, 0x40086604
	stack := bpftest.Load(t, Guard(GuardOptions{SharedHost: true}))
	for _, c := range []struct {
		calls string
		args  args
		want  profile.Verdict
	}{
		{"read openat execve clone unshare ptrace", args{}, allow},
		{"clone unshare", args{unix.CLONE_NEWUSER}, refuse},
		{"mount open_tree setns chroot keyctl add_key request_key fanotify_mark open_by_handle_at io_uring_setup", args{}, refuse},
		{"mq_open mq_unlink openat2 clone3", args{}, absent},
		{"prctl", args{unix.PR_SET_DUMPABLE, 0}, fails(0)},
		{"prctl", args{unix.PR_SET_NAME, 0}, allow},
		{"setrlimit", args{unix.RLIMIT_LOCKS, 8}, refuse},
		{"setrlimit", args{unix.RLIMIT_CORE, 8}, allow},
		{"prlimit64", args{0, unix.RLIMIT_LOCKS, 8}, refuse},
		{"prlimit64", args{0, unix.RLIMIT_LOCKS, 0, 8}, allow},
		{"prlimit64", args{7, unix.RLIMIT_CORE, 8}, refuse},
		{"fchmod", args{0, 0o4755}, profile.Notify},
		{"seccomp", args{unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER}, fails(unix.EBUSY)},
		{"ioctl", args{0, unix.TIOCSTI}, refuse},
		{"ioctl", args{0, unix.TIOCGWINSZ}, allow},
		{"ioctl", args{0, unix.FICLONE}, allow},
		{"ioctl", args{0, junk | unix.FS_IOC_ENABLE_VERITY}, fails(unix.ENOTTY)},
		{"ioctl", args{0, unix.FS_IOC_SET_ENCRYPTION_POLICY}, fails(unix.ENOTTY)},
		{"ioctl", args{0, btrfsRemoveSubvolume}, fails(unix.ENOTTY)},
		{"ioctl", args{0, ext4SetVersion}, fails(unix.ENOTTY)},
		{"socket", args{unix.AF_INET6, unix.SOCK_STREAM | unix.SOCK_CLOEXEC, unix.IPPROTO_TCP}, allow},
		{"socket", args{unix.AF_INET, unix.SOCK_DGRAM, unix.IPPROTO_ICMP}, noProtocol},
		{"socket", args{unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_UDP}, noProtocol},
		{"socket", args{unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP}, noProtocol},
		{"socket", args{unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP}, noProtocol},
		{"socket", args{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE}, allow},
		{"socket", args{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_SOCK_DIAG}, noProtocol},
		{"socket socketpair", args{unix.AF_VSOCK, unix.SOCK_STREAM}, noFamily},
		{"socket socketpair", args{unix.AF_PACKET, unix.SOCK_RAW}, noFamily},
		{"sendto sendmmsg", args{3: unix.MSG_FASTOPEN}, fails(unix.EOPNOTSUPP)},
		{"sendmsg", args{2: unix.MSG_FASTOPEN | unix.MSG_EOR}, fails(unix.EOPNOTSUPP)},
		{"setsockopt", args{0, unix.SOL_TCP, unix.TCP_NODELAY}, allow},
		{"setsockopt", args{0, unix.SOL_TCP, unix.TCP_FASTOPEN_CONNECT}, fails(unix.ENOPROTOOPT)},
		{"setsockopt", args{0, unix.SOL_IP, unix.IP_OPTIONS}, fails(unix.ENOPROTOOPT)},
		{"setsockopt", args{0, unix.SOL_IP, unix.IP_ADD_MEMBERSHIP}, fails(unix.ENODEV)},
		{"setsockopt", args{0, unix.SOL_IPV6, unix.IPV6_JOIN_GROUP}, fails(unix.ENODEV)},
	} {
		for call := range strings.FieldsSeq(c.calls) {
			if got := stack.Judge(arch.Audit, arch.Numbers[call], c.args); got != c.want {
				t.Errorf("%s %#x: got %#x, want %#x", call, c.args, got, c.want)
			}
		}
	}
}
