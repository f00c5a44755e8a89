package intercept

import (
	"context"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Call is a system call that is waiting for its answer.
type Call struct {
	Number int
	Args   [6]uint64
	// PID is the calling thread's id, as this process sees it.
	PID int
	// Context ends when the command has no process left.
	Context context.Context

	id         uint64
	arch       uint32
	listener   uintptr
	afterwards []func(delivered bool)
}

// Proc returns the path of name in the calling thread's folder in /proc.
func (c *Call) Proc(name string) string { return "/proc/" + strconv.Itoa(c.PID) + "/" + name }

// Waiting reports whether the call is still waiting. If it is not, what was read by its
// process id may be another process's.
func (c *Call) Waiting() bool {
	return ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.id)) == 0
}

// Afterwards has f called once the answer is sent. It was not delivered if the process
// was killed, or if a signal interrupted the call, which may then be made again.
func (c *Call) Afterwards(f func(delivered bool)) { c.afterwards = append(c.afterwards, f) }

// Install gives the call's process a copy of fd, and returns its number there. The copy
// takes the place of the descriptor target, unless that is negative.
//
// It does not answer the call in the same step, as SECCOMP_ADDFD_FLAG_SEND would: if a signal
// to this process interrupts that, the call returns 0 and no descriptor.
func (c *Call) Install(fd, target int, closeOnExec bool) (int, unix.Errno) {
	add := addition{id: c.id, source: uint32(fd)}
	if target >= 0 {
		add.flags, add.target = unix.SECCOMP_ADDFD_FLAG_SETFD, uint32(target)
	}
	if closeOnExec {
		add.targetFlags = unix.O_CLOEXEC
	}
	for {
		number, _, errno := unix.Syscall(unix.SYS_IOCTL, c.listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, uintptr(unsafe.Pointer(&add)))
		if errno != unix.EINTR {
			return int(number), errno
		}
	}
}

// An Answer is what a [Handler] says to a call.
type Answer struct {
	kind  answerKind
	value int64
	errno unix.Errno
	later func() Answer
}

type answerKind uint8

const (
	pass answerKind = iota
	result
	later
)

// Pass leaves the call to the next handler, and after the last to the kernel.
var Pass Answer

// Fail makes the call fail with errno. With 0, it returns 0. The kernel does not carry it out.
func Fail(errno unix.Errno) Answer { return Answer{kind: result, errno: errno} }

// Return makes the call return value. The kernel does not carry it out.
func Return(value int64) Answer { return Answer{kind: result, value: value} }

// Later has f find the answer. Other calls are served meanwhile, unless it is quick. f
// must return soon after [Call.Context] has ended. If too many calls wait like this, f is
// not called and the call fails with EAGAIN.
func Later(f func() Answer) Answer { return Answer{kind: later, later: f} }

// These are the kernel's struct seccomp_notif, seccomp_notif_resp and seccomp_notif_addfd.
type (
	notification struct {
		id         uint64
		pid, flags uint32
		number     int32
		arch       uint32
		pc         uint64
		args       [6]uint64
	}
	response struct {
		id    uint64
		value int64
		errno int32
		flags uint32
	}
	addition struct {
		id                                 uint64
		flags, source, target, targetFlags uint32
	}
)

func (c *Call) send(a Answer) {
	delivered := c.deliver(a)
	for _, f := range c.afterwards {
		f(delivered)
	}
}

func (c *Call) deliver(a Answer) bool {
	r := response{id: c.id, value: a.value, errno: -int32(a.errno)}
	if a.kind == pass {
		r.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	}
	return ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&r)) == 0
}

func ioctl(fd, request uintptr, argument unsafe.Pointer) unix.Errno {
	for {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(argument)); errno != unix.EINTR {
			return errno
		}
	}
}
