package profile

import (
	"slices"

	"golang.org/x/sys/unix"
)

const (
	succeed      = Errno // with an errno of 0, the call does nothing and returns 0
	noIoctl      = Errno | Verdict(unix.ENOTTY)
	noOption     = Errno | Verdict(unix.ENOPROTOOPT)
	noDevice     = Errno | Verdict(unix.ENODEV)
	notSupported = Errno | Verdict(unix.EOPNOTSUPP)

	// From linux/fs.h and linux/fiemap.h.
	fsGetAttributes = 0x801c581f
	fsSetAttributes = 0x401c5820
	fsGetVersion    = 0x80087601
	fsExtentMap     = 0xc020660b

	// ioctlType is the byte of a request that says whose it is.
	ioctlType = 0xff00
)

// fileSystemIoctls are the types of request that file systems define: the generic ones and
// ext4's, XFS's, FAT's, NILFS's, OCFS2's, Btrfs's, Ceph's, ZFS's, bcachefs's, SMB's and F2FS's.
var fileSystemIoctls = []uint32{'f' << 8, 'v' << 8, 'X' << 8, 'r' << 8, 'n' << 8, 'o' << 8, 0x9400, 0x9700, 0x8300, 0xbc00, 0xcf00, 0xf500}

// guardSharedHost is the guard of a command that has no namespace of its own. It refuses
// what reaches the host's files, processes or network, and is neither checked by Landlock
// nor carried out by the listener.
//
// Warning: it is half of the protection. The other half is the list of calls that are
// handed to the listener, in launcher/internal/mediate.
var guardSharedHost = Profile{Name: "guardsharedhost", Otherwise: Allow, Rules: slices.Concat(guardModes.Rules, []Rule{
	// The listener takes a command's paths and process ids to mean what its own do.
	{Calls: "clone", Verdict: Allow, Except: []Case{when(Refuse, hasAny(0, newNamespace))}},
	{Calls: "unshare", Verdict: Allow, Except: []Case{when(Refuse, hasAny(0, newNamespace|unix.CLONE_NEWTIME))}},
	{Calls: mountCalls, Verdict: Refuse},
	// The listener cannot read the arguments of a process that is not dumpable, as ssh-agent asks to be.
	{Calls: "prctl", Verdict: Allow, Except: []Case{when(succeed, is(0, unix.PR_SET_DUMPABLE), is(1, 0))}},

	// The supervisor and the listener know a command's processes by this limit, which Linux does not use.
	{Calls: "setrlimit", Verdict: Allow, Except: []Case{when(Refuse, is(0, unix.RLIMIT_LOCKS))}},
	{Calls: "prlimit64", Verdict: Allow, Except: []Case{othersLimits, when(Refuse, is(1, unix.RLIMIT_LOCKS), notNull(2))}},

	// These name the user's keys, queues and files in ways that Landlock does not see.
	{Calls: "add_key request_key keyctl fanotify_init fanotify_mark open_by_handle_at bpf", Verdict: Refuse},
	{Calls: "mq_open mq_unlink", Verdict: Absent},

	// With a descriptor that was opened for reading, a file system's requests can seal a
	// file, or make and remove subvolumes. Those that are allowed read, need a descriptor
	// that was opened for writing, or go to the listener.
	{Calls: "ioctl", Verdict: Allow, Except: []Case{
		terminalTakeover,
		when(Allow, is(1, unix.FS_IOC_GETFLAGS, fsGetAttributes, fsGetVersion, fsExtentMap,
			unix.FICLONE, unix.FICLONERANGE, unix.FS_IOC_SETFLAGS, fsSetAttributes)),
		when(noIoctl, Word{1, ioctlType, fileSystemIoctls}),
	}},

	// The listener makes these sockets. Of netlink, getifaddrs needs the routing tables,
	// and the other protocols tell of the host's connections and devices.
	{Calls: "socket", Verdict: NoFamily, Except: []Case{
		when(Allow, is(0, unix.AF_UNIX)),
		when(Allow, is(0, unix.AF_INET, unix.AF_INET6), isSocketType(unix.SOCK_STREAM), is(2, 0, unix.IPPROTO_TCP)),
		when(Allow, is(0, unix.AF_INET, unix.AF_INET6), isSocketType(unix.SOCK_DGRAM), is(2, 0, unix.IPPROTO_UDP)),
		when(Allow, is(0, unix.AF_NETLINK), is(2, unix.NETLINK_ROUTE)),
		when(NoProtocol, is(0, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK)),
	}},
	{Calls: "socketpair", Verdict: NoFamily, Except: []Case{when(Allow, is(0, unix.AF_UNIX))}},
	// TCP Fast Open connects without a call to connect.
	{Calls: "sendto sendmmsg", Verdict: Allow, Except: []Case{when(notSupported, hasAny(3, unix.MSG_FASTOPEN))}},
	{Calls: "sendmsg", Verdict: Allow, Except: []Case{when(notSupported, hasAny(2, unix.MSG_FASTOPEN))}},
	{Calls: "setsockopt", Verdict: Allow, Except: []Case{
		// Joining a group makes the kernel announce it on the network.
		when(noDevice, is(1, unix.SOL_IP), is(2, unix.IP_ADD_MEMBERSHIP, unix.IP_ADD_SOURCE_MEMBERSHIP, unix.MCAST_JOIN_GROUP, unix.MCAST_JOIN_SOURCE_GROUP)),
		when(noDevice, is(1, unix.SOL_IPV6), is(2, unix.IPV6_JOIN_GROUP, unix.IPV6_JOIN_ANYCAST, unix.MCAST_JOIN_GROUP, unix.MCAST_JOIN_SOURCE_GROUP)),
		// These send a connection by another way than to its address, or later, or by another protocol.
		when(noOption, is(1, unix.SOL_IP), is(2, unix.IP_OPTIONS)),
		when(noOption, is(1, unix.SOL_IPV6), is(2, unix.IPV6_RTHDR, unix.IPV6_2292RTHDR, unix.IPV6_2292PKTOPTIONS, unix.IPV6_ADDRFORM)),
		when(noOption, is(1, unix.SOL_TCP), is(2, unix.TCP_FASTOPEN_CONNECT, unix.TCP_ULP)),
	}},
})}

func isSocketType(kind uint32) Test {
	return Word{1, allBits &^ (unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK), []uint32{kind}}
}
