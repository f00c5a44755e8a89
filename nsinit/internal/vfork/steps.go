package vfork

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// CWD is AT_FDCWD as an argument.
const CWD = ^uintptr(-unix.AT_FDCWD - 1)

// LastSignal is the highest signal number.
const LastSignal = 64

// Sigaction is the kernel's struct sigaction, for the two dispositions that need
// no handler.
type Sigaction struct {
	Handler uintptr
	_       [3]uint64
}

// The values of [Sigaction.Handler].
const (
	SignalDefault = 0
	SignalIgnore  = 1
)

// SigsetSize is the size of the kernel's signal set.
const SigsetSize = 8

// ResetSignals gives every signal its default action, but for those whose bit
// (1<<(N-1) for signal N) is set in ignored, and then unblocks them all.
func (s *Script) ResetSignals(ignored uint64) {
	actions := [...]uintptr{
		Pointer(s, &Sigaction{Handler: SignalDefault}),
		Pointer(s, &Sigaction{Handler: SignalIgnore}),
	}
	for sig := unix.Signal(1); sig <= LastSignal; sig++ {
		if sig != unix.SIGKILL && sig != unix.SIGSTOP {
			s.Add("reset signals", unix.SYS_RT_SIGACTION, uintptr(sig), actions[ignored>>(sig-1)&1], 0, SigsetSize)
		}
	}
	s.Add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, Pointer(s, new(uint64)), 0, SigsetSize)
}

// Descriptors makes fds the child's descriptors 0, 1, 2 and so on, and closes
// every other. Closing them only at execve would be too late: until then a path
// through /proc/self/fd, as the current folder or the program, would reach them.
//
// It returns the calls that take each descriptor as their first argument, for one
// that an earlier call yields to be fed in.
func (s *Script) Descriptors(fds ...int) []*Call {
	// Copy them out of the way first: one may sit where another has to go.
	copies := make([]*Call, len(fds))
	for i, fd := range fds {
		copies[i] = s.Add("copy a descriptor", unix.SYS_FCNTL, uintptr(fd), unix.F_DUPFD_CLOEXEC, uintptr(len(fds)))
	}
	for i, copied := range copies {
		copied.Feed(s.Add("place a descriptor", unix.SYS_DUP3, 0, uintptr(i)), 0)
	}
	s.Add("close descriptors", unix.SYS_CLOSE_RANGE, uintptr(len(fds)), uintptr(^uint32(0)))
	return copies
}

// Feed makes the call's result the argument at index of a later call.
func (c *Call) Feed(later *Call, index int) {
	// Both architectures are little-endian.
	c.StoreIn((*int32)(unsafe.Pointer(&later.args[index])))
}

// WriteFile writes text to the existing file at path.
func (s *Script) WriteFile(step, path, text string) {
	opened := s.Add(step, unix.SYS_OPENAT, CWD, s.String(path), unix.O_WRONLY|unix.O_CLOEXEC)
	opened.Feed(s.Add(step, unix.SYS_WRITE, 0, s.String(text), uintptr(len(text))), 0)
}

// Capabilities are the three sets of capset(2), a bit for each capability.
type Capabilities struct{ Effective, Permitted, Inheritable uint64 }

// Args returns the arguments of capset(2).
func (c Capabilities) Args() (*unix.CapUserHeader, *[2]unix.CapUserData) {
	return &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &[2]unix.CapUserData{
		{Effective: uint32(c.Effective), Permitted: uint32(c.Permitted), Inheritable: uint32(c.Inheritable)},
		{Effective: uint32(c.Effective >> 32), Permitted: uint32(c.Permitted >> 32), Inheritable: uint32(c.Inheritable >> 32)},
	}
}

// SetCapabilities sets the child's capabilities.
func (s *Script) SetCapabilities(c Capabilities) {
	header, data := c.Args()
	s.Add("set capabilities", unix.SYS_CAPSET, Pointer(s, header), Pointer(s, data))
}
