package seccomp

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp/internal/bpftest"
	"github.com/isolate/isolate/seccomp/internal/profile"
)

type args = bpftest.Args

const (
	allow, refuse, absent = profile.Allow, profile.Refuse, profile.Absent
	noFamily, noProtocol  = profile.NoFamily, profile.NoProtocol

	junk = 0xdead << 32 // in the half of a register that the kernel drops

	commands = "default debug nested"
	// refusing have no listener, and listening have one.
	refusing  = "default debug nested guard"
	listening = "guardmodes guardexec"
	guarded   = refusing + " " + listening
)

// stacks names the programs under which each kind of process runs. "guardexec" is not
// here, as [Guard] puts it together.
var stacks = map[string][]string{
	"default":    {"default", "guard"},
	"debug":      {"debug", "guard"},
	"nested":     {"nested", "guard"},
	"guard":      {"guard"},
	"guardmodes": {"guardmodes"},
	"init":       {"default"},
	"execnotify": {"execnotify"},
}

var verdicts = []struct {
	stacks, calls string
	args          args
	want          profile.Verdict
}{
	{commands, "read write mmap futex execve wait4 fork getrandom rseq statx seccomp landlock_restrict_self mbind", args{}, allow},
	{commands, "cachestat futex_wake futex_wait futex_requeue mseal setxattrat getxattrat listxattrat removexattrat map_shadow_stack", args{}, allow},
	{commands, "bpf userfaultfd keyctl add_key request_key init_module finit_module delete_module kexec_load open_by_handle_at", args{}, refuse},
	{commands, "memfd_secret uselib nfsservctl lookup_dcookie", args{}, absent},
	{guarded, "io_uring_setup io_uring_enter io_uring_register", args{}, refuse},
	{guarded, "clone3 openat2", args{}, absent},
	{"init", "clone3 openat2 pidfd_open pidfd_send_signal waitid capset prctl sendmsg close_range", args{}, allow},

	{"default nested", "ptrace process_vm_readv process_vm_writev perf_event_open pidfd_getfd kcmp", args{}, refuse},
	{"debug", "ptrace process_vm_readv process_vm_writev perf_event_open pidfd_getfd kcmp", args{}, allow},
	{commands, "personality", args{0xffffffff}, allow},
	{commands, "personality", args{0x0040000}, allow},          // ADDR_NO_RANDOMIZE
	{"default nested", "personality", args{0x0400000}, refuse}, // READ_IMPLIES_EXEC
	{"debug", "personality", args{0x0400000}, allow},

	{"default debug", "mount umount2 pivot_root chroot setns fsopen fsmount move_mount open_tree open_tree_attr mount_setattr", args{}, refuse},
	{"nested", "mount umount2 pivot_root chroot setns fsopen fsmount move_mount open_tree open_tree_attr mount_setattr", args{}, allow},
	{commands, "clone", args{unix.CLONE_VM | unix.CLONE_THREAD | unix.CLONE_SIGHAND}, allow},
	{commands, "unshare", args{unix.CLONE_FS | unix.CLONE_FILES}, allow},
	{"default debug init", "clone unshare", args{unix.CLONE_NEWUSER}, refuse},
	{"default debug init", "clone unshare", args{junk | unix.CLONE_NEWNS}, refuse},
	{"default debug init", "clone unshare", args{unix.CLONE_NEWNET}, refuse},
	{"default debug init", "clone unshare", args{unix.CLONE_NEWPID}, refuse},
	{"default debug init", "clone unshare", args{unix.CLONE_NEWIPC}, refuse},
	{"default debug init", "clone unshare", args{unix.CLONE_NEWUTS}, refuse},
	{"default debug init", "unshare", args{unix.CLONE_NEWTIME}, refuse},
	{"nested", "clone unshare", args{unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET}, allow},
	{"init", "unshare", args{unix.CLONE_NEWCGROUP}, allow},
	{guarded, "clone unshare", args{unix.CLONE_NEWCGROUP}, refuse},
	{guarded + " init", "clone unshare", args{unix.CLONE_NEWCGROUP | unix.CLONE_NEWUSER}, refuse},

	{commands, "socket socketpair", args{unix.AF_UNIX, unix.SOCK_SEQPACKET}, allow},
	{commands, "socket", args{unix.AF_INET, unix.SOCK_STREAM | unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK}, allow},
	{commands, "socket", args{unix.AF_INET6, unix.SOCK_DGRAM, unix.IPPROTO_ICMPV6}, allow},
	{commands, "socket", args{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE}, allow},
	{commands, "socket", args{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER}, noProtocol},
	{commands, "socket", args{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_XFRM}, noProtocol},
	{commands, "socket", args{unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP}, noProtocol},
	{commands, "socket", args{unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP}, noProtocol},
	{commands, "socket", args{unix.AF_INET, unix.SOCK_SEQPACKET}, noProtocol},
	{commands, "socket", args{unix.AF_INET, unix.SOCK_PACKET}, noProtocol},
	{commands, "socket socketpair", args{unix.AF_VSOCK, unix.SOCK_STREAM}, noFamily},
	{commands, "socket socketpair", args{junk | unix.AF_VSOCK, unix.SOCK_STREAM}, noFamily},
	{commands, "socket socketpair", args{unix.AF_ALG, unix.SOCK_SEQPACKET}, noFamily},
	{commands, "socket socketpair", args{unix.AF_PACKET, unix.SOCK_RAW}, noFamily},
	{commands, "socket socketpair", args{unix.AF_TIPC, unix.SOCK_STREAM}, noFamily},

	{guarded, "ioctl", args{0, unix.TIOCGWINSZ}, allow},
	{guarded, "ioctl", args{0, unix.TIOCSTI}, refuse},
	{guarded, "ioctl", args{0, junk | unix.TIOCSTI}, refuse},
	{guarded, "ioctl", args{0, unix.TIOCLINUX}, refuse},
	{guarded, "ioctl", args{0, unix.TIOCSETD}, refuse},
	{guarded, "ioctl", args{0, unix.TIOCCONS}, refuse},

	{guarded, "chmod fchmod creat mknod", args{0o6000, 0o1777, 0o6000}, allow},
	{guarded, "creat mknod", args{0, 0o4755}, refuse},
	{refusing, "chmod fchmod", args{0, 0o4755}, refuse},
	{listening, "chmod fchmod", args{0, 0o4755}, profile.Notify},
	{guarded, "creat mknod", args{0, junk | 0o2755}, refuse},
	{refusing, "chmod fchmod", args{0, junk | 0o2755}, refuse},
	{listening, "chmod fchmod", args{0, junk | 0o2755}, profile.Notify},
	{guarded, "fchmodat fchmodat2 mknodat", args{0, 0o6000, unix.S_IFIFO | 0o1777, 0o6000}, allow},
	{guarded, "mknodat", args{0, 0, 0o4755}, refuse},
	{refusing, "fchmodat fchmodat2", args{0, 0, 0o4755}, refuse},
	{listening, "fchmodat fchmodat2", args{0, 0, 0o4755}, profile.Notify},
	{guarded, "mknodat", args{0, 0, 0o2755}, refuse},
	{refusing, "fchmodat fchmodat2", args{0, 0, 0o2755}, refuse},
	{listening, "fchmodat fchmodat2", args{0, 0, 0o2755}, profile.Notify},
	{guarded, "open", args{0, unix.O_CREAT, 0o666}, allow},
	{guarded, "open", args{0, unix.O_DIRECTORY, 0o6755}, allow}, // the mode is not read, and may be anything
	{guarded, "open", args{0, unix.O_CREAT, 0o4755}, refuse},
	{guarded, "open", args{0, unix.O_TMPFILE, 0o2755}, refuse},
	{guarded, "openat", args{0, 0, unix.O_CREAT, 0o666}, allow},
	{guarded, "openat", args{0, 0, unix.O_DIRECTORY, 0o6755}, allow},
	{guarded, "openat", args{0, 0, unix.O_CREAT, 0o2755}, refuse},
	{guarded, "openat", args{0, 0, unix.O_TMPFILE, 0o4755}, refuse},

	{guarded, "prlimit64", args{0, unix.RLIMIT_CPU, 8}, allow},
	{guarded, "prlimit64", args{1, unix.RLIMIT_CPU, 0, 8}, allow},
	{guarded, "prlimit64", args{1, unix.RLIMIT_CPU, 8}, refuse},
	{guarded, "prlimit64", args{2, unix.RLIMIT_CPU, 1 << 32}, refuse},
	{"init", "prlimit64", args{2, unix.RLIMIT_CPU, 8}, allow},

	{"guard", "ptrace mount bpf", args{}, allow},
	{"execnotify", "read clone3 mount", args{}, allow},
	{"execnotify guardexec", "execve execveat", args{}, profile.Notify},
	{"guardmodes", "execve execveat", args{}, allow},
	{guarded, "seccomp", args{unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC}, allow},
	{refusing, "seccomp", args{unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER}, allow},
	{listening, "seccomp", args{junk | unix.SECCOMP_SET_MODE_FILTER, junk | unix.SECCOMP_FILTER_FLAG_NEW_LISTENER}, profile.Errno | profile.Verdict(unix.EBUSY)},
}

// unknownNumbers are no call's: a gap, x32's without and with its bit, and -1.
var unknownNumbers = []uint32{400, 423, 512, 1000, 0x40000000 | 39, 0x40000000 | 514, 0xffffffff}

// eachVerdict visits the rows for one stack and architecture.
func eachVerdict(t *testing.T, stack string, arch profile.Arch, visit func(call string, nr uint32, a args, want profile.Verdict)) {
	for _, row := range verdicts {
		if !slices.Contains(strings.Fields(row.stacks), stack) {
			continue
		}
		for call := range strings.FieldsSeq(row.calls) {
			if nr, ok := arch.Numbers[call]; ok {
				visit(call, nr, row.args, row.want)
			} else if !profile.Known(call) {
				t.Errorf("unknown call %q", call)
			}
		}
	}
	for _, nr := range unknownNumbers {
		visit("unknown", nr, args{}, absent)
	}
}

func compiledStack(t *testing.T, stack, arch string) bpftest.Stack {
	var programs [][]byte
	for _, name := range stacks[stack] {
		program, err := os.ReadFile(filepath.Join("bpf", arch, name+".bpf"))
		if err != nil {
			t.Fatal(err)
		}
		programs = append(programs, program)
	}
	return bpftest.Load(t, programs...)
}

func TestCompiledVerdicts(t *testing.T) {
	for _, arch := range profile.Arches() {
		for name := range stacks {
			t.Run(arch.Name+"/"+name, func(t *testing.T) {
				stack := compiledStack(t, name, arch.Name)
				eachVerdict(t, name, arch, func(call string, nr uint32, a args, want profile.Verdict) {
					if got := stack.Judge(arch.Audit, nr, a); got != want {
						t.Errorf("%s (%d) %#x: got %#x, want %#x", call, nr, a, got, want)
					}
				})
				for _, audit := range []uint32{unix.AUDIT_ARCH_I386, unix.AUDIT_ARCH_ARM, unix.AUDIT_ARCH_X86_64, unix.AUDIT_ARCH_AARCH64} {
					if killed := stack.Judge(audit, 0, args{}) == profile.Kill; killed == (audit == arch.Audit) {
						t.Errorf("ABI %#x: killed is %t", audit, killed)
					}
				}
			})
		}
	}
}

// The programs list what they refuse, so a number that they overlooked would run.
func TestEveryNumberGetsItsTablesVerdict(t *testing.T) {
	for _, arch := range profile.Arches() {
		for _, p := range profile.All() {
			program, err := os.ReadFile(filepath.Join("bpf", arch.Name, p.Name+".bpf"))
			if err != nil {
				t.Fatal(err)
			}
			rules, err := p.ByNumber(arch)
			if err != nil {
				t.Fatal(err)
			}
			stack := bpftest.Load(t, program)
			for nr := range uint32(1024) {
				rule, ok := rules[nr]
				if !ok {
					rule.Verdict = absent
				}
				if got := stack.Judge(arch.Audit, nr, args{}); len(rule.Except) == 0 && got != rule.Verdict {
					t.Errorf("%s/%s: call %d: got %#x, want %#x", arch.Name, p.Name, nr, got, rule.Verdict)
				}
			}
		}
	}
}
