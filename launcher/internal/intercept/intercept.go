// Package intercept serves a command's seccomp listener. A process can have only one, so
// every feature that needs to see system calls is a [Handler] in one chain.
//
// Refusing a call is sound. Letting it go on because of what its pointers or descriptors
// refer to is not, since another thread can change that after it was read. A handler that
// enforces therefore carries out the call itself, on its own copy of the arguments.
package intercept

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/passfd"
	"github.com/isolate/isolate/seccomp"
)

// A Handler is one feature's part in answering calls.
type Handler struct {
	// Calls are those that Handle is given.
	Calls []seccomp.Notified
	// Handle holds up every other call while it runs. It returns [Later] for what is slow.
	Handle func(*Call) Answer
	// Refused, if set, is told of each call that the guard or Profile refuses. Profile is the
	// one that was given to [Deferring], if any. They take effect through [ShowRefusals].
	Refused func(*Call, unix.Errno)
	Profile seccomp.Program

	// alsoWants, if set, picks more calls for Handle among those that the filter hands over.
	alsoWants func(*Call) bool
}

// Calls returns what a filter must hand over for the handlers to see all that they want.
func Calls(handlers []Handler) (all []seccomp.Notified) {
	for _, h := range handlers {
		all = append(all, h.Calls...)
	}
	return all
}

func (h Handler) wants(c *Call) bool {
	return h.alsoWants != nil && h.alsoWants(c) || slices.ContainsFunc(h.Calls, func(n seccomp.Notified) bool { return n.Matches(c.Number, c.Args) })
}

// maxLater bounds the calls whose answers are being found at once.
const maxLater = 1024

// patience is how long a call that is answered [Later] may hold up the others. Most such
// answers take microseconds, and handing each to another thread would cost far more.
const patience = 500 * time.Microsecond

type server struct {
	handlers []Handler
	listener int
	waiter   waiter
	// ctx is ended, by end, when no process is left.
	ctx context.Context
	end context.CancelFunc
	// later has a token for each answer that is being found.
	later chan struct{}
	// running counts the goroutine that receives calls, and those that it has relieved.
	running sync.WaitGroup
}

// Serve waits for the listener to arrive on socket, which it closes. It then answers
// calls until the command's last process is gone. Each call goes to the handlers that want
// it, in order, until one answers. If they all pass, the kernel carries it out.
//
// It must not return earlier: without a listener a process could add its own.
func Serve(socket *os.File, handlers []Handler) {
	listener, _ := passfd.Receive(int(socket.Fd()))
	socket.Close()
	if listener < 0 {
		return // the command did not get that far
	}
	defer unix.Close(listener)
	s := &server{handlers: handlers, listener: listener, waiter: newWaiter(listener), later: make(chan struct{}, maxLater)}
	s.ctx, s.end = context.WithCancel(context.Background())
	s.running.Add(1)
	s.receive()
	s.running.Wait()
}

// receive answers calls until no process is left, or another goroutine has taken over.
func (s *server) receive() {
	defer s.running.Done()
	for s.waiter.await() {
		var n notification
		if ioctl(uintptr(s.listener), unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)) != 0 {
			continue // the process was killed or got a signal
		}
		c := &Call{Number: int(n.number), Args: n.args, PID: int(n.pid), Context: s.ctx, id: n.id, arch: n.arch, listener: uintptr(s.listener)}
		if relieved := s.answer(c); relieved {
			return
		}
	}
	s.end()
}

// answer sends the first answer that does not pass. It reports whether that took so long
// that another goroutine now receives the calls.
func (s *server) answer(c *Call) (relieved bool) {
	a, wanted := Pass, false
	for _, h := range s.handlers {
		if a.kind != pass || !h.wants(c) {
			continue
		}
		for a, wanted = h.Handle(c), true; a.kind == later; {
			a, relieved = s.find(a.later, relieved)
		}
	}
	if !wanted {
		a = Fail(unix.ENOSYS) // as the kernel answers when there is no listener
	}
	c.send(a)
	return relieved
}

// find calls slow. If that outlasts patience, another goroutine takes over the receiving,
// unless one has already.
func (s *server) find(slow func() Answer, wasRelieved bool) (a Answer, relieved bool) {
	select {
	case s.later <- struct{}{}:
		defer func() { <-s.later }()
	default:
		return Fail(unix.EAGAIN), wasRelieved
	}
	if wasRelieved {
		return slow(), true
	}
	s.running.Add(1)
	relief := time.AfterFunc(patience, s.receive)
	a = slow()
	if !relief.Stop() {
		return a, true
	}
	s.running.Done()
	return a, false
}
