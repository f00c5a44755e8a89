package mediate

import (
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/seccomp"
)

// A rule answers some calls. The first rule that matches a call is the one that answers.
type rule struct {
	calls  []seccomp.Notified
	answer answer
	// needless is set where Landlock is enough, and the calls need not be handed over.
	needless bool
}

// From linux/fs.h and asm-generic/sockios.h.
const (
	fsSetAttributes, fsAttributesSize = 0x401c5820, 28
	fileSetOwner                      = 0x8901
)

// rules lists every call that is handed over. What is always refused is in the guard's
// table, seccomp/internal/profile/sharedhost.go.
func rules(c Config) []rule {
	k, hostsShm := c.Kernel, slices.ContainsFunc(c.Readable, func(tree string) bool { return hostpath.Within(tree, shmFolder) })
	const openMode = unix.O_PATH | unix.O_ACCMODE
	return []rule{
		// A file's metadata changes only in the writable trees.
		{calls: all(sysChmod), answer: changing(byPath, chmod(1))},
		{calls: all(unix.SYS_FCHMOD), answer: changing(byDescriptor, chmod(1))},
		{calls: all(unix.SYS_FCHMODAT), answer: changing(at(noArg), chmod(2))},
		{calls: all(unix.SYS_FCHMODAT2), answer: changing(at(3), chmod(2))},
		{calls: all(sysChown), answer: changing(byPath, chown(1))},
		{calls: all(sysLchown), answer: changing(byLink, chown(1))},
		{calls: all(unix.SYS_FCHOWN), answer: changing(byDescriptor, chown(1))},
		{calls: all(unix.SYS_FCHOWNAT), answer: changing(at(4), chown(2))},
		{calls: all(sysUtime), answer: touching(byPath, 1, seconds)},
		{calls: all(sysUtimes), answer: touching(byPath, 1, microseconds)},
		{calls: all(sysFutimesat), answer: touching(atOrDescriptor(noArg), 2, microseconds)},
		{calls: all(unix.SYS_UTIMENSAT), answer: touching(atOrDescriptor(3), 2, nanoseconds)},
		{calls: all(unix.SYS_SETXATTR), answer: changing(byPath, setAttribute)},
		{calls: all(unix.SYS_LSETXATTR), answer: changing(byLink, setAttribute)},
		{calls: all(unix.SYS_FSETXATTR), answer: changing(byDescriptor, setAttribute)},
		{calls: all(unix.SYS_SETXATTRAT), answer: changing(at(2), setAttributeAt)},
		{calls: all(unix.SYS_REMOVEXATTR), answer: changing(byPath, removeAttribute(1))},
		{calls: all(unix.SYS_LREMOVEXATTR), answer: changing(byLink, removeAttribute(1))},
		{calls: all(unix.SYS_FREMOVEXATTR), answer: changing(byDescriptor, removeAttribute(1))},
		{calls: all(unix.SYS_REMOVEXATTRAT), answer: changing(at(2), removeAttribute(3))},
		{calls: all(unix.SYS_FILE_SETATTR), answer: changing(at(4), setFileAttributes)},
		{calls: where(unix.SYS_IOCTL, 1, unix.FS_IOC_SETFLAGS), answer: changing(byDescriptor, setInodeFlags(4))},
		{calls: where(unix.SYS_IOCTL, 1, fsSetAttributes), answer: changing(byDescriptor, setInodeFlags(fsAttributesSize))},

		// Landlock does not check an open that asks neither to read nor to write, though
		// its descriptor serves for ioctls on any device.
		{calls: opens(openMode, unix.O_ACCMODE), answer: refuse(unix.EACCES)},
		{calls: all(unix.SYS_TRUNCATE), answer: changing(byPath, truncate), needless: k.Truncation},
		{calls: opens(openMode|unix.O_TRUNC, unix.O_RDONLY|unix.O_TRUNC), answer: carriedOut(openTruncating), needless: k.Truncation},

		// Landlock checks neither the values of extended attributes nor watches, which tell
		// the names in a folder.
		{calls: all(unix.SYS_GETXATTR), answer: carriedOut(getAttribute(byPath))},
		{calls: all(unix.SYS_LGETXATTR), answer: carriedOut(getAttribute(byLink))},
		{calls: all(unix.SYS_GETXATTRAT), answer: refuse(unix.ENOSYS)}, // callers fall back on the others
		{calls: all(sysInotifyInit, unix.SYS_INOTIFY_INIT1), answer: carriedOut(newWatcher)},
		{calls: all(unix.SYS_INOTIFY_ADD_WATCH), answer: carriedOut(addWatch)},

		// /dev/pts has the user's other terminals, so a command is handed only those that it made.
		{calls: where(unix.SYS_IOCTL, 1, unix.TIOCGPTPEER), answer: carriedOut(openPeerTerminal)},
		{calls: opens(openMode|unix.O_NOCTTY, unix.O_RDWR|unix.O_NOCTTY), answer: carriedOut(openTerminalByName)},

		// POSIX shared memory and semaphores are the sandbox's own, unless the host's were granted.
		{calls: sharedOpens(sysOpen, 1), answer: inSharedFolder(0, openShared(1)), needless: hostsShm},
		{calls: sharedOpens(unix.SYS_OPENAT, 2), answer: inSharedFolder(1, openShared(2)), needless: hostsShm},
		{calls: all(sysLink), answer: inSharedFolder(0, linkShared(1)), needless: hostsShm},
		{calls: all(sharedLinkat), answer: inSharedFolder(1, linkShared(3)), needless: hostsShm},
		{calls: all(sysUnlink), answer: inSharedFolder(0, unlinkShared), needless: hostsShm},
		{calls: all(sharedUnlinkat), answer: inSharedFolder(1, unlinkShared), needless: hostsShm},

		// Signals go only to the sandbox's processes.
		{calls: all(unix.SYS_KILL), answer: carriedOut(kill), needless: k.Signals},
		{calls: all(unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO), answer: ifOwnProcess(0), needless: k.Signals},
		{calls: all(unix.SYS_PIDFD_SEND_SIGNAL), answer: carriedOut(signalByDescriptor), needless: k.Signals},
		{calls: where(unix.SYS_FCNTL, 1, unix.F_SETOWN), answer: setOwner, needless: k.Signals},
		// These name the receiver of SIGIO in memory. F_SETOWN does the same in a register.
		{calls: where(unix.SYS_FCNTL, 1, unix.F_SETOWN_EX), answer: refuse(unix.EPERM), needless: k.Signals},
		{calls: where(unix.SYS_IOCTL, 1, fileSetOwner, unix.SIOCSPGRP), answer: refuse(unix.EPERM), needless: k.Signals},

		// So do changes of scheduling. The guard refuses to set another process's limits.
		{calls: notZero(0, unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETATTR), answer: ifOwnProcess(0)},
		{calls: all(unix.SYS_SETPRIORITY), answer: setPriority(unix.PRIO_PROCESS, unix.PRIO_PGRP)},
		{calls: all(unix.SYS_IOPRIO_SET), answer: setPriority(ioPriorityOfProcess, ioPriorityOfGroup)},

		// System V IPC has keys and objects of the sandbox's own.
		{calls: all(unix.SYS_SHMGET), answer: carriedOut(sharedMemory.get)},
		{calls: all(unix.SYS_SHMAT, unix.SYS_SHMCTL), answer: sharedMemory.use},
		{calls: all(unix.SYS_SEMGET), answer: carriedOut(semaphores.get)},
		{calls: all(unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL), answer: semaphores.use},
		{calls: all(unix.SYS_MSGGET), answer: carriedOut(messageQueues.get)},
		{calls: all(unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL), answer: messageQueues.use},

		// Sockets are made here, so that they can be connected here; see sockets.go.
		{calls: where(unix.SYS_SOCKET, 0, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6), answer: carriedOut(newSocket)},
		{calls: datagramPairs(), answer: carriedOut(newDatagramPair)},
		{calls: where(unix.SYS_SETSOCKOPT, 2, unix.SO_REUSEADDR, unix.SO_REUSEPORT), answer: sharePort},
		{calls: all(unix.SYS_BIND), answer: beforeBind},
		{calls: all(unix.SYS_LISTEN), answer: carriedOut(listen)},
		{calls: all(unix.SYS_CONNECT), answer: carriedOut(connect)},

		// Datagram sockets cannot send by themselves; see datagrams.go. A command's first
		// call sends its listener, and has MSG_EOR so that it does not wait for that listener.
		{calls: []seccomp.Notified{{Number: unix.SYS_SENDTO, Arg: 4, AnyOf: math.MaxUint64}}, answer: onDatagramSocket(sendTo)},
		{calls: []seccomp.Notified{{Number: unix.SYS_SENDMSG, Arg: 2, Mask: unix.MSG_EOR}}, answer: onDatagramSocket(sendMessage)},
		{calls: all(unix.SYS_SENDMMSG), answer: onDatagramSocket(sendMessages)},
		{calls: all(unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME), answer: onDatagramSocket(tellName)},
	}
}

// all selects calls whatever their arguments.
func all(numbers ...int) (calls []seccomp.Notified) {
	for _, number := range numbers {
		calls = append(calls, seccomp.Notified{Number: number})
	}
	return calls
}

// where selects a call when an argument is one of values.
func where(number, arg int, values ...uint32) (calls []seccomp.Notified) {
	for _, value := range values {
		calls = append(calls, seccomp.Notified{Number: number, Arg: arg, Mask: math.MaxUint32, Value: value})
	}
	return calls
}

// notZero selects calls when an argument is not 0.
func notZero(arg int, numbers ...int) (calls []seccomp.Notified) {
	for _, number := range numbers {
		calls = append(calls, seccomp.Notified{Number: number, Arg: arg, AnyOf: math.MaxUint32})
	}
	return calls
}

// opens selects open and openat when the flags under mask are as given.
func opens(mask, flags uint32) []seccomp.Notified {
	return []seccomp.Notified{{Number: sysOpen, Arg: 1, Mask: mask, Value: flags}, {Number: unix.SYS_OPENAT, Arg: 2, Mask: mask, Value: flags}}
}

// sharedOpens selects an open that has the flags of shm_open or sem_open, as few others do.
func sharedOpens(number, flagsArg int) []seccomp.Notified {
	const mode, fresh = unix.O_ACCMODE | unix.O_PATH | unix.O_DIRECTORY, unix.O_CREAT | unix.O_EXCL
	const guarded = unix.O_NOFOLLOW | unix.O_CLOEXEC
	return []seccomp.Notified{
		{Number: number, Arg: flagsArg, Mask: mode | unix.O_NOFOLLOW, Value: unix.O_RDWR | unix.O_NOFOLLOW},
		{Number: number, Arg: flagsArg, Mask: mode | fresh, Value: unix.O_RDWR | fresh},
		{Number: number, Arg: flagsArg, Mask: mode | guarded | unix.O_NOCTTY, Value: unix.O_RDONLY | guarded},
	}
}

// datagramPairs selects socketpair for datagrams, which SOCK_RAW also stands for.
func datagramPairs() []seccomp.Notified {
	calls := where(unix.SYS_SOCKETPAIR, 1, unix.SOCK_DGRAM, unix.SOCK_RAW)
	for i := range calls {
		calls[i].Mask = socketKindMask
	}
	return calls
}

func refuse(errno unix.Errno) answer {
	return func(request) intercept.Answer { return intercept.Fail(errno) }
}
