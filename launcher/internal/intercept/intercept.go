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

// maxLater bounds the calls that are being answered in goroutines of their own.
const maxLater = 1024

type server struct {
	handlers []Handler
	// later has a token for each goroutine that running counts.
	later   chan struct{}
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
	s := &server{handlers: handlers, later: make(chan struct{}, maxLater)}
	defer s.running.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for w := newWaiter(listener); w.await(); {
		var n notification
		if ioctl(uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)) != 0 {
			continue // the process was killed or got a signal
		}
		s.begin(&Call{Number: int(n.number), Args: n.args, PID: int(n.pid), Context: ctx, id: n.id, arch: n.arch, listener: uintptr(listener)})
	}
}

func (s *server) begin(c *Call) {
	if !slices.ContainsFunc(s.handlers, func(h Handler) bool { return h.wants(c) }) {
		c.send(Fail(unix.ENOSYS)) // as the kernel answers when there is no listener
		return
	}
	s.proceed(c, Pass, s.handlers)
}

// proceed sends a, or if that passes, the answer of the handlers that are left.
func (s *server) proceed(c *Call, a Answer, left []Handler) {
	for ; a.kind == pass && len(left) > 0; left = left[1:] {
		if left[0].wants(c) {
			a = left[0].Handle(c)
		}
	}
	if a.kind != later {
		c.send(a)
		return
	}
	select {
	case s.later <- struct{}{}:
		s.running.Go(func() {
			slow := a.later()
			<-s.later
			s.proceed(c, slow, left)
		})
	default:
		c.send(Fail(unix.EAGAIN))
	}
}
