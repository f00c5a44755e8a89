package mediate

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/intercept"
)

// connectDatagrams gives a datagram socket its peer.
func (r request) connectDatagrams(h *heldFile, to address) error {
	if to.family == unix.AF_UNSPEC {
		r.held.update(h.link, func(h *heldFile) { h.peer = nil })
		return disconnect(h)
	}
	d, err := r.destinationFor(h, to)
	if err != nil {
		return err
	}
	// The kernel's own connect sends nothing. It picks the socket's address, and keeps
	// others' datagrams out.
	peer, err := r.route(h, d)
	if peer == nil && err == nil {
		peer = sockaddr(h.family, loopbackFor(d.ip.Addr(), d.ip.Port()))
		if d.ip.Addr().IsLoopback() {
			peer = sockaddr(h.family, d.ip)
		}
	}
	if err == nil {
		err = unix.Connect(h.fd, peer)
	}
	if err == nil && h.family == unix.AF_UNIX {
		err = disconnect(h) // or it would refuse the replies, which come from a socket of this process's
	}
	if err != nil {
		d.socket.Close()
		return err
	}
	h.peer = d // the collector closes its file, which others may be using
	r.held.update(h.link, func(h *heldFile) { h.peer = d })
	if h.standsIn || r.isPolled(h) {
		return nil
	}
	return r.installStandIn(h)
}

// disconnect also makes the kernel forget the address that it picked for the socket, which
// getaddrinfo relies on. It unties a UDP socket from its device, and leaves it mute.
func disconnect(h *heldFile) error {
	unspecified := new(unix.RawSockaddr)
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(h.fd), uintptr(unsafe.Pointer(unspecified)), unsafe.Sizeof(*unspecified)); errno != 0 {
		return errno
	}
	if h.family != unix.AF_UNIX {
		// If the command has been quicker with another device, the socket's filter drops all.
		_ = unix.SetsockoptInt(h.fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, loopbackDevice)
	}
	return nil
}

// isPolled reports whether a socket is in one of the caller's epoll sets, where a stand-in
// would not take its place. Such a socket can send only by sendmsg, as Node's do.
func (r request) isPolled(h *heldFile) bool {
	var st unix.Stat_t
	return unix.Fstat(h.fd, &st) == nil && slices.ContainsFunc(descriptors(r.PID), func(fd int) bool {
		return r.describe(fd) == "anon_inode:[eventpoll]" && inodesInEpoll(r.Proc("fdinfo/" + strconv.Itoa(fd)))[uint32(st.Ino)]
	})
}

// installStandIn replaces the caller's descriptor of a connected mute socket. Programs send
// on such a socket with write, which is too common a call to hand over. The stand-in is a
// sequenced-packet socket that leads here, and its messages are relayed in both directions.
func (r request) installStandIn(h *heldFile) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	ours, theirs := pair[0], pair[1]
	defer unix.Close(theirs)
	standIn := *h
	standIn.link, standIn.pid, standIn.number, standIn.standsIn = describe(os.Getpid(), theirs), r.PID, r.int(0), true
	err = errors.Join(unix.SetNonblock(ours, true), unix.SetNonblock(theirs, isNonblocking(h.fd)))
	if timeout, missing := unix.GetsockoptTimeval(h.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO); missing == nil {
		err = errors.Join(err, unix.SetsockoptTimeval(theirs, unix.SOL_SOCKET, unix.SO_RCVTIMEO, timeout))
	}
	if err == nil {
		flags, _ := r.descriptorField(r.int(0), "flags") // they are missing only if it was closed
		_, errno := r.Install(theirs, r.int(0), flags&unix.O_CLOEXEC != 0)
		err = asError(errno)
	}
	incoming := -1
	if err == nil {
		incoming, err = unix.FcntlInt(uintptr(h.fd), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err == nil {
		standIn.fd, err = unix.FcntlInt(uintptr(h.fd), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		unix.Close(ours)
		unix.Close(incoming)
		return err
	}
	// The command's other copies of the socket are mute, but could still change its mode.
	_ = unix.SetNonblock(incoming, true) // it has the runtime poll the file
	link := standIn.link
	r.held.add(link, &standIn)
	r.held.release(h.link)
	go r.relay(r.Context, link, os.NewFile(uintptr(ours), "stand-in"), os.NewFile(uintptr(incoming), "socket"))
	return nil
}

// relay serves a stand-in until the command has closed it.
func (m *Mediator) relay(ctx context.Context, link string, standIn, socket *os.File) {
	defer m.held.release(link)
	defer socket.Close()
	defer standIn.Close()
	go eachMessage(socket, func(data []byte) {
		_, _ = standIn.Write(data) // a datagram may be lost
	})
	eachMessage(standIn, func(data []byte) {
		h, ok := m.held.borrow(link)
		if !ok {
			return
		}
		defer unix.Close(h.fd)
		if h.peer == nil {
			return
		}
		_ = withoutCapabilities(func() error { // a datagram may be lost
			reply, err := m.send(ctx, &h, h.peer, data, true)
			if reply != nil {
				_, err = standIn.Write(reply)
			}
			return err
		})
	})
}

// eachMessage reads messages until the socket is closed, here or at its other end.
func eachMessage(socket *os.File, use func([]byte)) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(fd uintptr) (done bool) { // it fails when the file is closed
		for {
			size, _, err := unix.Recvfrom(int(fd), nil, unix.MSG_DONTWAIT|unix.MSG_PEEK|unix.MSG_TRUNC)
			if errors.Is(err, unix.EAGAIN) {
				return false
			} else if err != nil {
				continue // the error, which is about an earlier message, is now cleared
			}
			if size == 0 {
				closed, waiting := endOf(int(fd))
				if closed && waiting == 0 {
					return true
				}
				size = waiting // a last message can arrive between the look above and the close
			}
			data := make([]byte, size)
			if n, _, err := unix.Recvfrom(int(fd), data, unix.MSG_DONTWAIT); err == nil {
				use(data[:n])
			}
		}
	})
}

// endOf tells an empty message from the end, since they read alike. It reports whether the other
// side has closed the socket, and how many bytes are still to be read.
func endOf(fd int) (closed bool, waiting int) {
	events, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
	waiting, _ = unix.IoctlGetInt(fd, unix.SIOCINQ) // it fails only for a socket that listens
	return events > 0, waiting
}

// tellName answers getsockname and getpeername for a stand-in, as the socket itself would.
func tellName(r request, h *heldFile) intercept.Answer {
	if !h.standsIn {
		return intercept.Pass
	}
	name, err := rawName(r.Number, h.fd)
	if err != nil {
		return result(err)
	}
	room, err := r.bytes(2, 4)
	if err != nil {
		return result(err)
	}
	fits := min(len(name), int(binary.NativeEndian.Uint32(room)))
	return result(errors.Join(
		asError(r.Write(r.Args[1], name[:fits])),
		asError(r.Write(r.Args[2], binary.NativeEndian.AppendUint32(nil, uint32(len(name)))))))
}
