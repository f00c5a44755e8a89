package serve

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/vfork"
)

// Conceal keeps commands, which have the same uid, out of this process's folder in /proc.
// It also gives the process its name.
func Conceal(title string) error {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("become undumpable: %w", err)
	}
	name, _ := unix.BytePtrFromString(title)
	if err := unix.Prctl(unix.PR_SET_NAME, uintptr(unsafe.Pointer(name)), 0, 0, 0); err != nil {
		return fmt.Errorf("set the process name: %w", err)
	}
	runtime.KeepAlive(name)
	return nil
}

// ignoreSignals removes the Go runtime's handlers. The kernel shields PID 1 only
// from signals that have none, and a kill -SEGV would otherwise crash it. The
// default action will not do: the shield is off while a thread blocks the signal.
func ignoreSignals() error {
	for sig := unix.Signal(1); sig <= vfork.LastSignal; sig++ {
		action := vfork.Sigaction{Handler: vfork.SignalIgnore}
		switch sig {
		case unix.SIGKILL, unix.SIGSTOP, unix.SIGURG: // the runtime preempts with SIGURG
			continue
		case unix.SIGCHLD: // ignoring it would discard exit statuses
			action.Handler = vfork.SignalDefault
		}
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&action)), 0, vfork.SigsetSize, 0, 0)
		if errno != 0 {
			return fmt.Errorf("ignore signal %d: %w", sig, errno)
		}
	}
	return nil
}
