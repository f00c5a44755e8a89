package mediate

import "golang.org/x/sys/unix"

// The older calls, which arm64 lacks.
const (
	sysOpen        = unix.SYS_OPEN
	sysChmod       = unix.SYS_CHMOD
	sysChown       = unix.SYS_CHOWN
	sysLchown      = unix.SYS_LCHOWN
	sysUtime       = unix.SYS_UTIME
	sysUtimes      = unix.SYS_UTIMES
	sysFutimesat   = unix.SYS_FUTIMESAT
	sysInotifyInit = unix.SYS_INOTIFY_INIT
	sysLink        = unix.SYS_LINK
	sysUnlink      = unix.SYS_UNLINK
)

// The C library uses these for shared memory only where it lacks the older calls.
const sharedLinkat, sharedUnlinkat = -1, -1
