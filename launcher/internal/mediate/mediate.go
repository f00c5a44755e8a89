// Package mediate keeps a command that has no namespaces from the parts of the host that
// Landlock does not cover: files' metadata, other processes, System V IPC and the network.
// It answers the calls that the command's seccomp filter hands over; rules.go lists them.
//
// A call goes on to the kernel only if its registers alone show that it is allowed, or if
// it is harmless whatever it names. Every other call is carried out here, on a copy of its
// arguments and without capabilities, so another thread gains nothing by changing them.
package mediate

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/report"
)

// Config describes a sandbox. Its paths are absolute, and have no symlink in them.
type Config struct {
	// Writable and Readable are the files and folders that Landlock grants. What is
	// writable is readable too. A Unix socket of the host's is open only if Writable names it.
	Writable, Readable []string
	// Kernel is what Landlock enforces, and so needs no answer here.
	Kernel Kernel
	// Owns reports whether a process or a thread belongs to one of the sandbox's commands.
	Owns func(pid int) bool
	// Network is the way to all that is not the sandbox's own.
	Network Network
	// Violated is told of denials. It may be called from many goroutines.
	Violated func(report.Violation)
}

// Kernel says which of Landlock's newer checks are switched on for commands. Its checks of
// sockets are not enough: they know no address of the loopback, and no owner of a socket file.
type Kernel struct {
	// Truncation came with ABI 3, and Signals with ABI 6.
	Truncation, Signals bool
}

// A Network decides on a sandbox's lookups, and on its connections to others.
type Network interface {
	// IsNameServer reports whether commands send their lookups to an address.
	IsNameServer(netip.AddrPort) bool
	// Answer returns the reply to a DNS query, or nil.
	Answer(query []byte) []byte
	// Connect decides on a TCP connection. If it is allowed, Connect calls attach for the
	// other end of the command's socket, and serves that. The error is the command's.
	Connect(ctx context.Context, to netip.AddrPort, attach func() (net.Conn, error)) error
}

// A Mediator answers for all the commands of one sandbox.
type Mediator struct {
	Config
	// began is the time of the start, by the clock that stamps new files.
	began     unix.Timespec
	held      holdings
	listeners listeners
	ipc       ipcObjects
	shared    sharedObjects
	// sharing is held while a socket's leave to share its port is changed or relied on.
	sharing sync.Mutex
}

// New returns the mediator of a sandbox that has not been planned yet.
func New() *Mediator {
	m := new(Mediator)
	m.held.processes = m.processes
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &m.began) // every kernel has this clock
	return m
}

// Configure describes the sandbox. It must come before [Mediator.Handler].
func (m *Mediator) Configure(config Config) {
	m.Config = config
	m.Readable = slices.Concat(config.Writable, config.Readable)
}

// Close releases what commands left behind. Their listeners must have ended.
func (m *Mediator) Close() {
	m.held.close()
	m.listeners.close()
	m.ipc.removeAll()
	m.shared.close()
}

// Check returns why commands cannot be mediated on this host, or nil.
func Check() error {
	if !intercept.Available() {
		return errors.New("the Landlock back end needs a seccomp listener, and this process is under a filter that has the only one")
	}
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // without Yama, there is no such file
	if level := strings.TrimSpace(string(scope)); level == "2" || level == "3" {
		return errors.New("the Landlock back end must read the arguments of a command's system calls, which kernel.yama.ptrace_scope = " + level + " forbids")
	}
	return nil
}

// Handler returns the handler for a command whose guard has the option SharedHost. No
// handler that carries out a call may come before it. The listener must have been made with
// SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, or a signal can have a call carried out twice.
func (m *Mediator) Handler() intercept.Handler {
	var h intercept.Handler
	var answers []answer
	for _, rule := range rules(m.Config) {
		if !rule.needless {
			for _, call := range rule.calls {
				h.Calls, answers = append(h.Calls, call), append(answers, rule.answer)
			}
		}
	}
	h.Handle = func(c *intercept.Call) intercept.Answer {
		for i, call := range h.Calls {
			if call.Matches(c.Number, c.Args) {
				return answers[i](request{m, c})
			}
		}
		return intercept.Fail(unix.ENOSYS)
	}
	return h
}

// A request is one call, in its sandbox.
type request struct {
	*Mediator
	*intercept.Call
}

// int returns an argument that the kernel takes as an int.
func (r request) int(arg int) int { return int(int32(r.Args[arg])) }

// An answer is what a rule does with a call.
type answer func(request) intercept.Answer

// result makes a call return 0, or fail with the errno in err.
func result(err error) intercept.Answer { return value(0, err) }

// value makes a call return n, unless there is an error.
func value(n int, err error) intercept.Answer {
	if err == nil {
		return intercept.Return(int64(n))
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return intercept.Fail(errno)
	}
	return intercept.Fail(unix.EACCES)
}

// asError returns nil for an errno of 0.
func asError(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}

// bytes copies size bytes from the address in an argument.
func (r request) bytes(arg, size int) ([]byte, error) {
	memory := r.Memory(size)
	data := memory.Bytes(r.Args[arg], size)
	return data, asError(memory.Errno)
}

// give makes the call return a copy of fd, and closes fd.
func (r request) give(fd int, closeOnExec bool) intercept.Answer {
	defer unix.Close(fd)
	number, errno := r.Install(fd, -1, closeOnExec)
	return value(number, asError(errno))
}
