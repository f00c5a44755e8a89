package mediate

import (
	"errors"
	"net/netip"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/intercept"
)

// A command's sockets are made here, and held until they are connected or listen. A command
// can do neither by itself. Each Internet socket is tied to the loopback device, so that one
// which is bound to the wildcard address is still not reachable from the network.

const (
	// socketKindMask takes the flags off a socket's type.
	socketKindMask = 0xf
	// loopbackDevice has this index in every network namespace.
	loopbackDevice = 1
)

func newSocket(r request) intercept.Answer {
	if err := r.held.makeRoom(); err != nil {
		return result(err)
	}
	fd, err := unix.Socket(r.int(0), r.int(1)|unix.SOCK_CLOEXEC, r.int(2))
	if err != nil {
		return result(err)
	}
	h := &heldFile{fd: fd, link: describe(os.Getpid(), fd), pid: r.PID, family: r.int(0)}
	if err = confine(h); err == nil {
		var errno unix.Errno
		h.number, errno = r.Install(fd, -1, r.int(1)&unix.SOCK_CLOEXEC != 0)
		err = asError(errno)
	}
	if err != nil {
		unix.Close(fd)
		return result(err)
	}
	number := h.number
	r.held.add(h.link, h)
	return value(number, nil)
}

// confine makes a new socket safe to hand to a command.
func confine(h *heldFile) (err error) {
	if h.kind, err = unix.GetsockoptInt(h.fd, unix.SOL_SOCKET, unix.SO_TYPE); err != nil {
		return err
	}
	if h.family != unix.AF_UNIX {
		// Setting it again takes a capability.
		if err := unix.SetsockoptInt(h.fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, loopbackDevice); err != nil {
			return err
		}
	}
	if h.kind != unix.SOCK_DGRAM {
		return nil
	}
	return mute(h)
}

// borrowSocket returns the held socket that a call's first argument names. The caller
// closes its descriptor.
func (r request) borrowSocket() (h heldFile, err error) {
	link := r.describe(r.int(0))
	h, held := r.held.borrow(link)
	switch {
	case held:
		return h, nil
	case link == "":
		return h, unix.EBADF
	case !strings.HasPrefix(link, "socket:"):
		return h, unix.ENOTSOCK
	}
	return h, errReleased
}

// errReleased is the error for a socket that is connected or listens already.
var errReleased = unix.EISCONN

// sharePort answers SO_REUSEADDR and SO_REUSEPORT. With them, a command could take a port
// that a server of the host's has too, and then reach that server as if it were its own.
// So they do nothing for UDP, and [listen] has the last word for TCP.
func sharePort(r request) intercept.Answer {
	if r.int(1) != unix.SOL_SOCKET {
		return intercept.Pass // another option with the same number
	}
	on, err := r.bytes(3, 4)
	if err != nil {
		return result(err)
	}
	r.sharing.Lock()
	defer r.sharing.Unlock()
	h, err := r.borrowSocket()
	if errors.Is(err, errReleased) {
		return result(nil)
	} else if err != nil {
		return result(err)
	}
	defer unix.Close(h.fd)
	if h.family == unix.AF_UNIX || h.kind != unix.SOCK_STREAM {
		return result(nil)
	}
	if r.int(2) == unix.SO_REUSEPORT && string(on) != "\x00\x00\x00\x00" {
		// This keeps sockets that are only bound from being in each other's way at listen.
		err = unix.SetsockoptInt(h.fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}
	return result(errors.Join(err, unix.SetsockoptString(h.fd, unix.SOL_SOCKET, r.int(2), string(on))))
}

// beforeBind releases a closed socket that still has the address, as one does that was
// made to find a free port. Any bind is allowed, and Landlock checks one that makes a file.
func beforeBind(r request) intercept.Answer {
	wanted, err := r.readAddress(r.Args[1], r.int(2))
	if err != nil || wanted.ip.Port() == 0 && !wanted.isAbstract() {
		return intercept.Pass
	}
	return intercept.Later(func() intercept.Answer {
		r.held.sweep(func(h *heldFile) bool {
			taken := bindingOf(h)
			return taken.ip.Port() == wanted.ip.Port() && taken.name == wanted.name
		})
		return intercept.Pass
	})
}

// listen carries out the call, and records the socket as a server that commands may reach.
func listen(r request) intercept.Answer {
	r.sharing.Lock()
	defer r.sharing.Unlock()
	h, err := r.borrowSocket()
	if errors.Is(err, errReleased) {
		return result(nil) // a server that inherits its socket may listen again
	} else if err != nil {
		return result(err)
	}
	defer unix.Close(h.fd)
	if h.family == unix.AF_UNIX || h.kind != unix.SOCK_STREAM {
		err = unix.Listen(h.fd, r.int(1))
	} else {
		err = r.listenOnLoopback(&h, r.int(1))
	}
	if err != nil {
		return result(err)
	}
	r.held.release(h.link)
	if b := bindingOf(&h); b.name == "" || b.isAbstract() {
		err = r.listeners.add(h.fd, b)
	}
	return result(err)
}

// listenOnLoopback has a TCP socket listen, on a port that it shares with no server of the host's.
func (m *Mediator) listenOnLoopback(h *heldFile, backlog int) error {
	if err := bindIfUnbound(h); err != nil {
		return err
	}
	// Binding to an IPv6 link-local address ties a socket to that link's device instead.
	onLoopback := func() bool {
		device, err := unix.GetsockoptInt(h.fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX)
		return err == nil && device == loopbackDevice
	}
	if !onLoopback() {
		return unix.EADDRNOTAVAIL
	}
	shares, err := unix.GetsockoptInt(h.fd, unix.SOL_SOCKET, unix.SO_REUSEPORT)
	if err != nil {
		return err
	}
	if own := bindingOf(h); shares != 0 && !m.listeners.any(func(b binding) bool { return b == own }) {
		if err := unix.SetsockoptInt(h.fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 0); err != nil {
			return err
		}
		// The sandbox's later sockets may join this one.
		defer func() { _ = unix.SetsockoptInt(h.fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) }()
	}
	if err := unix.Listen(h.fd, backlog); err != nil {
		return err
	}
	if !onLoopback() {
		// A connection that failed meanwhile has let another thread bind it anew.
		return errors.Join(unix.EADDRNOTAVAIL, unix.Shutdown(h.fd, unix.SHUT_RDWR))
	}
	return nil
}

// bindIfUnbound gives an Internet socket a free port, as the kernel would on its first use.
func bindIfUnbound(h *heldFile) error {
	own := bindingOf(h).ip
	if own.Port() != 0 {
		return nil
	}
	return unix.Bind(h.fd, sockaddr(h.family, netip.AddrPortFrom(own.Addr(), 0)))
}

// rawName makes the call getsockname or getpeername.
func rawName(call, fd int) ([]byte, error) {
	raw, size := make([]byte, maxAddressSize), uint32(maxAddressSize)
	_, _, errno := unix.Syscall(uintptr(call), uintptr(fd), uintptr(unsafe.Pointer(&raw[0])), uintptr(unsafe.Pointer(&size)))
	if errno != 0 {
		return nil, errno
	}
	return raw[:min(size, maxAddressSize)], nil
}
