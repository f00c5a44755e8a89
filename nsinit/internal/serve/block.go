package serve

import (
	"syscall"
	_ "unsafe" // for linkname
)

// This process runs with one P, which starts fastest. A system call that may block for
// long must hand that P on at once: the runtime would take milliseconds to notice.
// The runtime keeps these two functions for such use; see go.dev/issue/67401.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// BlockingCall is syscall.Syscall6 for a call that is expected to block.
//
//go:uintptrescapes
//go:nosplit
//go:norace
func BlockingCall(number, a1, a2, a3, a4 uintptr) (uintptr, syscall.Errno) {
	entersyscallblock()
	result, _, errno := syscall.RawSyscall6(number, a1, a2, a3, a4, 0, 0)
	exitsyscall()
	return result, errno
}
