package intercept

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp"
)

// Of a process's filters, one that returns an errno wins over one that notifies, so a
// listener never hears of a refused call. To show it those, every refusal is turned into a
// notification, and the listener gives the errno that the filters would have given.
//
// The filters still hold by themselves: where nobody listens, a notification is ENOSYS.

// Deferring returns a profile that leaves its refusals to the listener of a later guard.
// Every command under it must get its guard from [ShowRefusals], which also keeps the
// command from adding a listener of its own.
func Deferring(profile seccomp.Program) seccomp.Program {
	return encode(notifyForRefusals(decode(profile)))
}

// ShowRefusals returns the guard and the handlers that also tell the handler which has
// Refused of each refusal. The guard must have been made for the handlers' [Calls]. Without
// such a handler, it returns them as they are.
func ShowRefusals(guard seccomp.Program, handlers []Handler) (seccomp.Program, []Handler) {
	i := slices.IndexFunc(handlers, func(h Handler) bool { return h.Refused != nil })
	if i < 0 {
		return guard, handlers
	}
	watcher, guardCode, profileCode := handlers[i], decode(guard), decode(handlers[i].Profile)
	// Of two errnos, the kernel gives that of the later filter.
	refusal := func(c *Call) (errno unix.Errno, refused bool) {
		if errno, refused = refusalBy(guardCode, c); !refused {
			errno, refused = refusalBy(profileCode, c)
		}
		return errno, refused
	}
	// It comes first, so that no other handler carries out a refused call or lets it go on.
	refuser := Handler{
		alsoWants: func(c *Call) bool { _, refused := refusal(c); return refused },
		Handle: func(c *Call) Answer {
			errno, _ := refusal(c)
			watcher.Refused(c, errno)
			return Fail(errno)
		},
	}
	// Of two filters that notify, the later one's listener answers. So the guard runs on
	// into a copy of the profile, and notifies wherever that does.
	both := slices.Clone(guardCode)
	for at, instruction := range both {
		if instruction == (unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}) && len(profileCode) > 0 {
			both[at] = unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JA, K: uint32(len(both) - at - 1)}
		}
	}
	return encode(notifyForRefusals(append(both, profileCode...))), append([]Handler{refuser}, handlers...)
}

// Allows reports whether a built-in profile lets the call through.
func (c *Call) Allows(profile seccomp.Program) bool {
	return verdictOf(decode(profile), c) == unix.SECCOMP_RET_ALLOW
}

// notifyForRefusals changes code in place. It leaves ENOSYS, which programs take for an
// older kernel and meet all the time, and the EBUSY that refuses a second listener.
func notifyForRefusals(code []unix.SockFilter) []unix.SockFilter {
	for at, instruction := range code {
		errno := unix.Errno(instruction.K & unix.SECCOMP_RET_DATA)
		if instruction.Code == unix.BPF_RET && instruction.K&unix.SECCOMP_RET_ACTION_FULL == unix.SECCOMP_RET_ERRNO && errno != unix.ENOSYS && errno != unix.EBUSY {
			code[at].K = unix.SECCOMP_RET_USER_NOTIF
		}
	}
	return code
}

// refusalBy returns the errno with which code answers a call. It is 0 for a call that
// succeeds without being carried out.
func refusalBy(code []unix.SockFilter, c *Call) (errno unix.Errno, refused bool) {
	if len(code) == 0 {
		return 0, false
	}
	verdict := verdictOf(code, c)
	return unix.Errno(verdict & unix.SECCOMP_RET_DATA), verdict != unix.SECCOMP_RET_ALLOW && verdict != unix.SECCOMP_RET_USER_NOTIF
}

// verdictOf runs a program that the kernel has accepted. It knows the instructions of
// isolate's own filters, and refuses the call at any other.
func verdictOf(code []unix.SockFilter, c *Call) uint32 {
	// The words of struct seccomp_data. No filter looks at the instruction pointer.
	data := [16]uint32{uint32(c.Number), c.arch}
	for i, arg := range c.Args {
		data[4+2*i], data[5+2*i] = uint32(arg), uint32(arg>>32)
	}
	var a, x uint32
	for at := 0; ; at++ {
		in, holds := code[at], false
		switch in.Code {
		case unix.BPF_RET:
			return in.K
		case unix.BPF_LD | unix.BPF_W | unix.BPF_ABS:
			a = data[in.K/4]
		case unix.BPF_ALU | unix.BPF_AND:
			a &= in.K
		case unix.BPF_MISC | unix.BPF_TAX:
			x = a
		case unix.BPF_MISC | unix.BPF_TXA:
			a = x
		case unix.BPF_JMP | unix.BPF_JA:
			at += int(in.K)
		case unix.BPF_JMP | unix.BPF_JEQ:
			holds = a == in.K
		case unix.BPF_JMP | unix.BPF_JGT:
			holds = a > in.K
		case unix.BPF_JMP | unix.BPF_JGE:
			holds = a >= in.K
		case unix.BPF_JMP | unix.BPF_JSET:
			holds = a&in.K != 0
		default:
			return unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
		}
		// Both distances are 0 in an instruction that is no conditional jump.
		if holds {
			at += int(in.Jt)
		} else {
			at += int(in.Jf)
		}
	}
}

func decode(p seccomp.Program) []unix.SockFilter {
	code := make([]unix.SockFilter, len(p)/unix.SizeofSockFilter)
	copy(encode(code), p)
	return code
}

// encode returns the bytes of code. The two share their memory.
func encode(code []unix.SockFilter) seccomp.Program {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(code))), len(code)*unix.SizeofSockFilter)
}
