// Package vfork starts a process that makes a prepared list of system calls.
//
// os/exec has no way to run code between fork and execve, which is where a
// sandbox joins its cgroup, drops privilege and loads its filter. Here the child
// shares the parent's memory and runs a loop in assembly that uses neither the
// stack nor the Go runtime, so the cost does not grow with the parent's size.
package vfork

import (
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Call is one system call of a [Script]. The assembly depends on its layout.
type Call struct {
	number    uintptr
	args      [6]uintptr
	results   [3]*int32
	tolerated uintptr
	step      string
}

const anyErrno = ^uintptr(0)

// Tolerate lets the script go on when the call fails with errno.
func (c *Call) Tolerate(errno unix.Errno) { c.tolerated = uintptr(errno) }

// Optional lets the script go on however the call fails.
func (c *Call) Optional() { c.tolerated = anyErrno }

// StoreIn saves the call's result, where the parent or a later call can use it.
// A result can go to three places at most.
func (c *Call) StoreIn(result *int32) { c.results[slices.Index(c.results[:], nil)] = result }

// Script is what a child does, in order. It stops at the first call that fails.
// A child that reaches the end without an execve exits with status 0.
type Script struct {
	calls []*Call
	held  []unsafe.Pointer
	err   error
	state childState
}

// Add appends a system call. step names it in errors.
func (s *Script) Add(step string, number uintptr, args ...uintptr) *Call {
	c := &Call{number: number, step: step}
	copy(c.args[:], args)
	s.calls = append(s.calls, c)
	return c
}

// Pointer returns p as an argument, and keeps what it points to in place.
func Pointer[T any](s *Script, p *T) uintptr {
	s.held = append(s.held, unsafe.Pointer(p))
	return uintptr(unsafe.Pointer(p))
}

// String returns text as a C string argument.
func (s *Script) String(text string) uintptr {
	p, err := unix.BytePtrFromString(text)
	if err != nil {
		s.err = fmt.Errorf("%q holds a NUL byte: %w", text, err)
	}
	return Pointer(s, p)
}

// Strings returns list as an argument like execve's argv.
func (s *Script) Strings(list []string) uintptr {
	array := make([]uintptr, len(list)+1)
	for i, text := range list {
		array[i] = s.String(text)
	}
	return Pointer(s, &array[0])
}

// Error is the failure of one step of a script, or of the clone itself.
type Error struct {
	Step  string
	Errno unix.Errno
}

func (e *Error) Error() string { return e.Step + ": " + e.Errno.Error() }
func (e *Error) Unwrap() error { return e.Errno }

// childState is written for the parent to read. The assembly depends on its layout.
type childState struct {
	// The child says which call failed.
	call  *Call
	errno uintptr
	// The kernel clears sharing when the child leaves this memory.
	sharing uint32
}

// cloneArgs is struct clone_args.
type cloneArgs struct {
	flags, _, _, parentTID, exitSignal, _, _, _, _, _, cgroup uint64
}

// clone makes the system call given by its first four arguments. The parent gets
// its raw result; the child runs calls, which ends with nil, and never returns.
//
//go:noescape
func clone(number, a1, a2, a3 uintptr, calls **Call, state *childState) int

// Run starts the child with the extra clone flags and returns once it has called
// execve or died. The kernel stores its pid in *pid before it runs; if that is
// not 0 the caller must reap it, even after an error. The child starts with every
// signal blocked: see [Script.ResetSignals].
func (s *Script) Run(flags uintptr, pid *int32) error {
	if err := s.clone(unix.SYS_CLONE, flags|sharedFlags|unix.CLONE_VFORK|uintptr(unix.SIGCHLD), 0, Pointer(s, pid)); err != nil {
		return err
	}
	return s.Wait()
}

// Start is [Script.Run] without the wait. The child goes on using the script, so
// [Script.Wait] must be called unless Start fails.
func (s *Script) Start(flags uintptr, pid *int32) error {
	s.state.sharing = 1
	return s.clone(unix.SYS_CLONE, flags|sharedFlags|unix.CLONE_CHILD_CLEARTID|uintptr(unix.SIGCHLD), 0, Pointer(s, pid))
}

// Wait returns once the child has called execve or died.
func (s *Script) Wait() error {
	const futexWait = 0
	for atomic.LoadUint32(&s.state.sharing) != 0 {
		_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&s.state.sharing)), futexWait, 1, 0, 0, 0) // the word says when
	}
	if s.state.call != nil {
		return &Error{Step: s.state.call.step, Errno: unix.Errno(s.state.errno)}
	}
	return nil
}

// RunInCgroup is [Script.Run] for a child that is born in a v2 cgroup.
func (s *Script) RunInCgroup(cgroupFD int, pid *int32) error {
	args := &cloneArgs{
		flags:      sharedFlags | unix.CLONE_VFORK | unix.CLONE_INTO_CGROUP,
		parentTID:  uint64(Pointer(s, pid)),
		exitSignal: uint64(unix.SIGCHLD),
		cgroup:     uint64(cgroupFD),
	}
	if err := s.clone(unix.SYS_CLONE3, Pointer(s, args), unsafe.Sizeof(*args), 0); err != nil {
		return err
	}
	return s.Wait()
}

const sharedFlags = unix.CLONE_VM | unix.CLONE_PARENT_SETTID

// StepClone is the [Error.Step] when no child was made.
const StepClone = "clone"

func (s *Script) clone(number, a1, a2, a3 uintptr) error {
	if s.err != nil {
		return s.err
	}
	calls := append(slices.Clip(s.calls), nil)
	// Both must be on the heap, where nothing moves.
	Pointer(s, &calls[0])
	Pointer(s, &s.state)

	// A Go signal handler in the child would run on this thread's state.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, old unix.Sigset_t
	all.Val[0] = ^uint64(0)
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &old); err != nil {
		return fmt.Errorf("block signals: %w", err)
	}
	result := clone(number, a1, a2, a3, &calls[0], &s.state)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil) // cannot fail where the call above did not
	if result < 0 {
		return &Error{Step: StepClone, Errno: unix.Errno(-result)}
	}
	return nil
}
