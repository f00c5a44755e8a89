// Package seccomp holds isolate's system call filters, compiled ahead of time,
// and loads them.
//
// A filter sees a call's number and registers, never the memory that they point
// to. It narrows the kernel's attack surface; it does not decide which files or
// hosts a command can reach.
package seccomp

// This package starts before anything else in a sandbox's PID 1: keep its
// imports few, and do no work at package level.
import (
	"errors"
	"runtime"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp/internal/bpffile"
)

//go:generate go run -tags libseccomp ./generate -builtin bpf

// Program is an array of struct sock_filter in native byte order.
type Program []byte

// Filters are the programs that together enforce one profile.
type Filters struct {
	// Init is for PID 1 to load once, and for every command to inherit. It is
	// nil for a custom profile, which may forbid what PID 1 needs.
	Init Program
	// Command is for each command to load, in order, just before execve. The
	// first is the guard: the rules that hold whatever the profile.
	Command []Program
}

// Builtin returns the profile "default", "debug" (which adds tracing and
// profiling) or "nested" (which adds user namespaces and mounts in them).
func Builtin(name string) (Filters, error) {
	var allowlist string
	switch name {
	case "default":
		allowlist = defaultBPF
	case "debug":
		allowlist = debugBPF
	case "nested":
		allowlist = nestedBPF
	default:
		return Filters{}, errors.New("unknown seccomp profile " + strconv.Quote(name) + ": want default, debug or nested")
	}
	return Filters{Init: Program(allowlist), Command: []Program{Program(guardBPF)}}, nil
}

// Custom returns the profile in a file written by the generator, the command
// in this package's folder "generate".
func Custom(file []byte) (Filters, error) {
	program, err := bpffile.Decode(file, runtime.GOARCH)
	if err != nil {
		return Filters{}, err
	}
	// The guard goes first because their profile may forbid loading another.
	return Filters{Command: []Program{Program(guardBPF), program}}, nil
}

// ExecNotify returns a program that hands execve and execveat to a listener
// (SECCOMP_RET_USER_NOTIF) and allows every other native call.
func ExecNotify() Program { return Program(execNotifyBPF) }

// LoadAllThreads adds p to the filters of every thread of this process, for
// good. The calling thread must have no_new_privs set.
func (p Program) LoadAllThreads() error {
	count := len(p) / unix.SizeofSockFilter
	if count == 0 || count > unix.BPF_MAXINSNS || len(p)%unix.SizeofSockFilter != 0 {
		return loadError{syscall.EINVAL}
	}
	prog := unix.SockFprog{Len: uint16(count), Filter: (*unix.SockFilter)(unsafe.Pointer(&p[0]))}
	// Without TSYNC_ESRCH, a thread that cannot follow is reported by a
	// positive result, which reads as success.
	const flags = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	_, _, errno := syscall.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&prog)))
	if errno != 0 {
		return loadError{errno}
	}
	return nil
}

// A loadError is the kernel's refusal of a filter, worded as its likely cause.
type loadError struct{ errno syscall.Errno }

func (e loadError) Unwrap() error { return e.errno }

func (e loadError) Error() string {
	cause := e.errno.Error()
	switch e.errno {
	case syscall.EACCES:
		cause = "no_new_privs is not set"
	case syscall.ESRCH:
		cause = "another thread has a filter of its own"
	case syscall.EINVAL:
		cause = "the program is not valid, or the kernel lacks CONFIG_SECCOMP_FILTER"
	case syscall.ENOSYS:
		cause = "the kernel lacks CONFIG_SECCOMP"
	}
	return "load seccomp filter: " + cause
}
