package intercept

import (
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

var availability struct {
	sync.Once
	ok bool
}

// Available reports whether a command can be given a listener. It cannot if this process
// is under a filter that has one already, as in WSL2, in some containers and in a sandbox.
func Available() bool {
	availability.Do(func() {
		mode, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
		if err == nil && mode == unix.SECCOMP_MODE_DISABLED {
			availability.ok = true
			return
		}
		result := make(chan bool)
		go func() {
			runtime.LockOSThread() // and never unlocked, so that the thread is not used again
			result <- tryListener()
		}()
		availability.ok = <-result
	})
	return availability.ok
}

// tryListener puts the calling thread under a filter that has a listener and allows all.
func tryListener() bool {
	if unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != nil {
		return false
	}
	program := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno == 0 {
		unix.Close(int(fd))
	}
	return errno == 0
}
