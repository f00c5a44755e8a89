package mediate

import "golang.org/x/sys/unix"

// The older calls, which only amd64 has.
const (
	sysOpen        = -1
	sysChmod       = -1
	sysChown       = -1
	sysLchown      = -1
	sysUtime       = -1
	sysUtimes      = -1
	sysFutimesat   = -1
	sysInotifyInit = -1
	sysLink        = -1
	sysUnlink      = -1
)

// The C library uses these for shared memory only where it lacks the older calls.
const sharedLinkat, sharedUnlinkat = unix.SYS_LINKAT, unix.SYS_UNLINKAT
