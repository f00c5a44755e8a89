package seccomp

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Notified is a system call that a guard hands to its listener.
type Notified struct {
	// Number is the call's number. A negative one stands for a call that this architecture lacks.
	Number int
	// If AnyOf is not 0, the call is handed over only when argument Arg has one of these bits.
	Arg   int
	AnyOf uint64
	// If AnyOf is 0, it is handed over only when the bits of Arg under Mask are Value.
	Mask, Value uint32
}

// Matches reports whether a call is one that n describes.
func (n Notified) Matches(number int, args [6]uint64) bool {
	switch {
	case n.Number < 0 || number != n.Number:
		return false
	case n.AnyOf != 0:
		return args[n.Arg]&n.AnyOf != 0
	}
	return uint32(args[n.Arg])&n.Mask == n.Value
}

// alsoNotifying returns guard, changed to hand over those of calls that it would allow.
// What it refuses stays refused.
func alsoNotifying(guard Program, calls []Notified) Program {
	code := make([]unix.SockFilter, len(guard)/unix.SizeofSockFilter)
	copy(program(code), guard)
	for at, instruction := range code {
		if instruction == (unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}) {
			code[at] = unix.SockFilter{Code: skip, K: uint32(len(code) - at - 1)}
		}
	}
	notify := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF}
	loadNumber := unix.SockFilter{Code: load, K: numberOffset}
	code = append(code, loadNumber)
	for i, n := range calls {
		if n.Number < 0 || slices.Contains(calls[:i], n) {
			continue
		}
		check := []unix.SockFilter{notify}
		if low := argsOffset + 8*uint32(n.Arg); n.AnyOf != 0 {
			check = []unix.SockFilter{
				{Code: load, K: low}, {Code: ifAnyOf, K: uint32(n.AnyOf), Jt: 2},
				{Code: load, K: low + 4}, {Code: ifAnyOf, K: uint32(n.AnyOf >> 32), Jf: 1},
				notify, loadNumber,
			}
		} else if n.Mask != 0 {
			check = []unix.SockFilter{
				{Code: load, K: low}, {Code: unix.BPF_ALU | unix.BPF_AND, K: n.Mask}, {Code: ifEqual, K: n.Value, Jf: 1},
				notify, loadNumber,
			}
		}
		code = append(code, unix.SockFilter{Code: ifEqual, K: uint32(n.Number), Jf: uint8(len(check))})
		code = append(code, check...)
	}
	return program(append(code, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}))
}

// program returns the bytes of code, which must not be empty. The two share their memory.
func program(code []unix.SockFilter) Program {
	return unsafe.Slice((*byte)(unsafe.Pointer(&code[0])), len(code)*unix.SizeofSockFilter)
}
