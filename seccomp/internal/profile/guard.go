package profile

import "golang.org/x/sys/unix"

const (
	setID = unix.S_ISUID | unix.S_ISGID

	// O_CREAT and __O_TMPFILE, the same on every architecture here. The whole
	// of O_TMPFILE includes O_DIRECTORY, which creates nothing and does differ.
	creates = 0o100 | 0o20000000
)

// terminalTakeover is an ioctl that types into the caller's terminal, or takes it over.
var terminalTakeover = when(Refuse, is(1, unix.TIOCSTI, unix.TIOCLINUX, unix.TIOCSETD, unix.TIOCCONS))

// othersLimits is a prlimit64 that sets a limit of any process but the caller.
var othersLimits = when(Refuse, hasAny(0, allBits), notNull(2))

// guard holds whatever the profile. Each command loads it, so keep it small.
var guard = Profile{Name: "guard", Otherwise: Allow, Rules: []Rule{
	{Calls: "ioctl", Verdict: Allow, Except: []Case{terminalTakeover}},

	// A setuid file in the workspace is the caller's, and is live on the host.
	// mkdir is not here because the kernel drops these bits from its mode.
	{Calls: "chmod fchmod creat mknod", Verdict: Allow, Except: []Case{when(Refuse, hasAny(1, setID))}},
	{Calls: "fchmodat fchmodat2 mknodat", Verdict: Allow, Except: []Case{when(Refuse, hasAny(2, setID))}},
	{Calls: "open", Verdict: Allow, Except: []Case{when(Refuse, hasAny(1, creates), hasAny(2, setID))}},
	{Calls: "openat", Verdict: Allow, Except: []Case{when(Refuse, hasAny(2, creates), hasAny(3, setID))}},

	// These keep their arguments in memory, where a filter cannot read them.
	// On ENOSYS, callers fall back to clone and openat.
	{Calls: "clone3 openat2", Verdict: Absent},
	{Calls: "io_uring_setup io_uring_enter io_uring_register", Verdict: Refuse},

	// Lowering PID 1's RLIMIT_CPU would kill it. The id of any of its threads
	// would do, so no pid but 0 is safe.
	{Calls: "prlimit64", Verdict: Allow, Except: []Case{othersLimits}},

	// The owner of a cgroup namespace can mount its cgroup and lift its limits.
	{Calls: "clone unshare", Verdict: Allow, Except: []Case{when(Refuse, hasAny(0, unix.CLONE_NEWCGROUP))}},
}}

// execNotify lets a supervisor judge each program before it starts.
var execNotify = Profile{Name: "execnotify", Otherwise: Allow, Rules: []Rule{
	{Calls: "execve execveat", Verdict: Notify},
}}
