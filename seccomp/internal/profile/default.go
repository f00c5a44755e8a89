package profile

import "golang.org/x/sys/unix"

const (
	newNamespace = unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC |
		unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET

	// From linux/personality.h.
	perLinux32      = 0x0008
	uname26         = 0x0020000
	addrNoRandomize = 0x0040000
	askPersonality  = 0xffffffff
)

// standard is the profile "default". PID 1 runs under it too, so it lets
// through a few calls that the guard then takes from commands.
var standard = Profile{Name: "default", Otherwise: Absent, Rules: []Rule{
	// Descriptors.
	{Verdict: Allow, Calls: `read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2
		lseek close close_range dup dup2 dup3 fcntl flock ioctl pipe pipe2
		sendfile splice tee vmsplice copy_file_range
		fsync fdatasync sync syncfs sync_file_range fallocate fadvise64 readahead cachestat
		io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents`},
	// Files.
	{Verdict: Allow, Calls: `open openat creat mknod mknodat mkdir mkdirat rmdir
		link linkat symlink symlinkat readlink readlinkat unlink unlinkat rename renameat renameat2
		truncate ftruncate getdents getdents64 getcwd chdir fchdir umask name_to_handle_at
		stat fstat lstat newfstatat statx statfs fstatfs statmount listmount access faccessat faccessat2
		chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat
		getxattr lgetxattr fgetxattr getxattrat setxattr lsetxattr fsetxattr setxattrat
		listxattr llistxattr flistxattr listxattrat removexattr lremovexattr fremovexattr removexattrat
		file_getattr file_setattr`},
	// Waiting for events.
	{Verdict: Allow, Calls: `poll ppoll select pselect6 eventfd eventfd2
		epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
		inotify_init inotify_init1 inotify_add_watch inotify_rm_watch`},
	// Memory. Java, databases and OpenMP set NUMA policies.
	{Verdict: Allow, Calls: `brk mmap munmap mremap mprotect msync mincore madvise process_madvise process_mrelease
		mlock mlock2 munlock mlockall munlockall mseal memfd_create membarrier remap_file_pages
		pkey_alloc pkey_free pkey_mprotect map_shadow_stack
		mbind get_mempolicy set_mempolicy set_mempolicy_home_node`},
	// Processes and threads.
	{Verdict: Allow, Calls: `fork vfork execve execveat exit exit_group wait4 waitid pidfd_open
		getpid getppid gettid getpgid getpgrp setpgid getsid setsid prctl arch_prctl
		set_tid_address set_thread_area get_thread_area set_robust_list get_robust_list rseq rseq_slice_yield
		futex futex_wait futex_waitv futex_wake futex_requeue getrlimit setrlimit prlimit64 getrusage times`},
	// Scheduling.
	{Verdict: Allow, Calls: `sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam
		sched_getscheduler sched_setscheduler sched_getattr sched_setattr sched_rr_get_interval
		sched_get_priority_min sched_get_priority_max getpriority setpriority ioprio_get ioprio_set getcpu`},
	// Identity: without a capability, these can only give things up.
	{Verdict: Allow, Calls: `getuid geteuid getresuid getgid getegid getresgid getgroups capget capset
		setuid setreuid setresuid setfsuid setgid setregid setresgid setfsgid setgroups`},
	// Signals.
	{Verdict: Allow, Calls: `kill tkill tgkill pidfd_send_signal rt_sigqueueinfo rt_tgsigqueueinfo
		rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait
		sigaltstack signalfd signalfd4 pause restart_syscall`},
	// Time. Without a capability, adjtimex and clock_adjtime only read.
	{Verdict: Allow, Calls: `time gettimeofday clock_gettime clock_getres adjtimex clock_adjtime
		nanosleep clock_nanosleep alarm getitimer setitimer timerfd_create timerfd_gettime timerfd_settime
		timer_create timer_delete timer_gettime timer_settime timer_getoverrun`},
	// System V and POSIX IPC, which stay in the IPC namespace.
	{Verdict: Allow, Calls: `shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
		mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr`},
	// Sockets, once made.
	{Verdict: Allow, Calls: `bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt
		sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg`},
	// Facts about the system.
	{Verdict: Allow, Calls: `uname sysinfo getrandom lsm_get_self_attr lsm_list_modules`},
	// Programs that confine themselves further.
	{Verdict: Allow, Calls: `seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self`},
	// The kernel makes a process call these when the host has a probe on it.
	{Verdict: Allow, Calls: `uprobe uretprobe`},
	// For PID 1 alone.
	{Verdict: Allow, Calls: `clone3 openat2`},

	{Calls: "clone", Verdict: Allow, Except: []Case{when(Refuse, hasAny(0, newNamespace))}},
	{Calls: "unshare", Verdict: Allow, Except: []Case{
		when(Allow, is(0, unix.CLONE_NEWCGROUP)), // each command, before it loads the guard
		when(Refuse, hasAny(0, newNamespace|unix.CLONE_NEWTIME)),
	}},
	// ThreadSanitizer and MemorySanitizer start again without address randomisation.
	{Calls: "personality", Verdict: Refuse, Except: []Case{
		when(Allow, is(0, askPersonality)),
		when(Allow, Word{0, allBits &^ (uname26 | addrNoRandomize), []uint32{0, perLinux32}}),
	}},
	// Asking for a rare family or protocol loads its module, and AF_VSOCK
	// reaches past the network namespace. The errors are those of a kernel
	// built without them, which programs already handle.
	{Calls: "socket", Verdict: NoFamily, Except: []Case{
		when(Allow, is(0, unix.AF_UNIX)),
		when(Allow, is(0, unix.AF_INET, unix.AF_INET6),
			// With protocol 0, the other types select SCTP, DCCP and AF_PACKET.
			Word{1, allBits &^ (unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK), []uint32{unix.SOCK_STREAM, unix.SOCK_DGRAM, unix.SOCK_RAW}},
			is(2, 0, unix.IPPROTO_TCP, unix.IPPROTO_UDP, unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6)),
		// For getifaddrs, ss and libudev.
		when(Allow, is(0, unix.AF_NETLINK), is(2, unix.NETLINK_ROUTE, unix.NETLINK_SOCK_DIAG, unix.NETLINK_KOBJECT_UEVENT)),
		when(NoProtocol, is(0, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK)),
	}},
	{Calls: "socketpair", Verdict: NoFamily, Except: []Case{when(Allow, is(0, unix.AF_UNIX))}},

	{Verdict: Refuse, Calls: mountCalls},
	{Verdict: Refuse, Calls: tracingCalls},
	// Large or much-exploited parts of the kernel that need no privilege.
	{Verdict: Refuse, Calls: `bpf userfaultfd io_uring_setup io_uring_enter io_uring_register
		add_key request_key keyctl modify_ldt fanotify_init fanotify_mark move_pages migrate_pages lsm_set_self_attr`},
	// Running the machine.
	{Verdict: Refuse, Calls: `init_module finit_module delete_module kexec_load kexec_file_load reboot
		swapon swapoff acct quotactl quotactl_fd syslog settimeofday clock_settime iopl ioperm vhangup open_by_handle_at`},
}}
