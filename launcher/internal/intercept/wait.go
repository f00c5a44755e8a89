package intercept

import (
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A build makes calls some microseconds apart. When the Go runtime is told of each wait
// between them, it hands this thread's turn to another thread and back, which costs more
// than the calls do. So one listener at a time waits a moment without telling it.

// briefWait is how long that listener keeps its turn. The runtime's signals end it early.
const briefWait = 5 * time.Millisecond

// waitingBriefly is set while a listener does so.
var waitingBriefly atomic.Bool

// A waiter waits for the calls on one listener.
type waiter struct {
	listener int
	// hasSpareTurn is set if other goroutines can run while this one keeps its turn.
	hasSpareTurn bool
}

func newWaiter(listener int) waiter {
	// The caller sleeps while it is served, so the two can share one processor. That takes a
	// thread that waits in the kernel itself, and not through the runtime's poller.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP) // before Linux 6.6 it is only slower
	return waiter{listener, runtime.GOMAXPROCS(0) > 1}
}

// await returns true when a call can be received, and false when no process is left. On
// older kernels, receiving alone would go on waiting then.
func (w waiter) await() bool {
	ready := [1]unix.PollFd{{Fd: int32(w.listener), Events: unix.POLLIN}}
	if w.hasSpareTurn && waitingBriefly.CompareAndSwap(false, true) {
		limit := unix.NsecToTimespec(int64(briefWait))
		_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&ready)), 1, uintptr(unsafe.Pointer(&limit)), 0, 0, 0) // Revents tells
		waitingBriefly.Store(false)
	}
	for ready[0].Revents&(unix.POLLIN|unix.POLLHUP|unix.POLLNVAL) == 0 {
		_, _ = unix.Poll(ready[:], -1) // it fails only when it is interrupted
	}
	return ready[0].Revents&unix.POLLIN != 0
}
