package intercept

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp"
)

// Until the listener has received a call, a signal can interrupt it. If the signal's handler
// lacks SA_RESTART, the call then fails with EINTR, which no program expects of stat: a shell
// takes the file for missing. The signal that ordinary work meets is SIGCHLD.

// RestartAfterChildren returns a handler that adds SA_RESTART when a program sets its handler
// for SIGCHLD, if it is one that is known to do as well with that. It passes every call on.
func RestartAfterChildren() Handler {
	calls := []seccomp.Notified{{Number: unix.SYS_RT_SIGACTION, Arg: 0, Mask: ^uint32(0), Value: uint32(unix.SIGCHLD)}}
	return Handler{Calls: calls, Handle: addRestart}
}

func addRestart(c *Call) Answer {
	// The kernel's struct sigaction starts with the handler and the flags. The C library makes
	// one for each call, so the program's own is not changed.
	const flagsOffset, ignore, restart = 8, 1, 0x10000000
	action := c.Args[1]
	if action == 0 {
		return Pass
	}
	m := c.Memory(2 * flagsOffset)
	handler, flags := m.Pointer(action), m.Pointer(action+flagsOffset)
	if m.Errno == 0 && handler > ignore && flags&restart == 0 && needsNoInterruption(c) {
		_ = c.Write(action+flagsOffset, binary.NativeEndian.AppendUint64(nil, flags|restart)) // it then gets what it asked for
	}
	return Pass
}

// needsNoInterruption reports whether the caller is dash, BusyBox's shell or Ruby. These wait
// for a child in sigsuspend or poll, which a signal ends whatever the flags. Other programs
// may count on SIGCHLD to end a read or an accept.
func needsNoInterruption(c *Call) bool {
	program, _ := os.Readlink(c.Proc("exe")) // an unknown program is left alone
	name := filepath.Base(program)
	if name == "busybox" {
		words, _ := os.ReadFile(c.Proc("cmdline"))
		first, rest, _ := strings.Cut(string(words), "\x00")
		applet := strings.TrimPrefix(filepath.Base(first), "-")
		if applet == "busybox" {
			applet, _, _ = strings.Cut(rest, "\x00")
		}
		return applet == "sh" || applet == "ash"
	}
	return name == "dash" || strings.TrimRight(name, "0123456789.") == "ruby"
}
