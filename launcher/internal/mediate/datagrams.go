package mediate

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/intercept"
)

// A datagram socket can send to any address, and sendmsg keeps that address in memory. The
// call cannot be refused, since stream sockets need it, and cannot be judged by its
// descriptor, since another thread can change that. So a command's datagram sockets are
// mute: they are shut down for sending, which cannot be undone. Whatever is left to the
// kernel is then harmless, and what may be sent is sent from here.

const maxDatagram = 256 << 10

// Two Unix sockets cannot have one name. So a datagram comes from an alias, which is a prefix,
// random letters and the real name. A reply to the alias is sent to that name.
const aliasPrefix, aliasDigits = "\x00isolate:", 8

// mute shuts a datagram socket down for sending.
func mute(h *heldFile) error {
	h.mute = true
	// For UDP the kernel complains that the socket is not connected, and does it all the same.
	if err := unix.Shutdown(h.fd, unix.SHUT_WR); err != nil && !errors.Is(err, unix.ENOTCONN) {
		return err
	}
	if h.family == unix.AF_UNIX {
		return nil
	}
	// A bind can tie the socket to another device, so a filter drops what comes from one.
	const deviceOffset = 0xfffff000 + 8 // SKF_AD_OFF + SKF_AD_IFINDEX
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: deviceOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: loopbackDevice, Jf: 1},
		{Code: unix.BPF_RET, K: maxDatagram},
		{Code: unix.BPF_RET},
	}
	return errors.Join(
		unix.SetsockoptSockFprog(h.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}),
		unix.SetsockoptInt(h.fd, unix.SOL_SOCKET, unix.SO_LOCK_FILTER, 1))
}

// newDatagramPair makes a pair of sequenced-packet sockets in the place of datagram ones.
// They keep messages apart just the same, and can send only to each other.
func newDatagramPair(r request) intercept.Answer {
	pair, err := unix.Socketpair(r.int(0), r.int(1)&^socketKindMask|unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, r.int(2))
	if err != nil {
		return result(err)
	}
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	var numbers []byte
	for _, fd := range pair {
		number, errno := r.Install(fd, -1, r.int(1)&unix.SOCK_CLOEXEC != 0)
		if errno != 0 {
			return result(errno)
		}
		numbers = binary.NativeEndian.AppendUint32(numbers, uint32(number))
	}
	return intercept.Fail(r.Write(r.Args[3], numbers))
}

// onDatagramSocket has act answer a call on a mute socket, and leaves others to the kernel.
func onDatagramSocket(act func(request, *heldFile) intercept.Answer) answer {
	return func(r request) intercept.Answer {
		isMute := false
		if r.held.hasMute() {
			r.held.update(r.describe(r.int(0)), func(h *heldFile) { isMute = h.mute })
		}
		if !isMute {
			return intercept.Pass
		}
		return carriedOut(func(r request) intercept.Answer {
			h, err := r.borrowSocket()
			if err != nil || !h.mute {
				return intercept.Pass
			}
			defer unix.Close(h.fd)
			return act(r, &h)
		})(r)
	}
}

// A destination is where datagrams go.
type destination struct {
	address
	// socket is the file that a path led to, once it was found to be allowed.
	socket *os.File
}

// destinationFor checks an address as far as that can be done before each datagram.
func (r request) destinationFor(h *heldFile, to address) (d *destination, err error) {
	if alias, ok := strings.CutPrefix(to.name, aliasPrefix); ok && len(alias) > aliasDigits {
		to.name = alias[aliasDigits:]
	}
	d = &destination{address: to}
	switch {
	case to.family != h.family && (to.family != unix.AF_INET || h.family != unix.AF_INET6):
		err = unix.EAFNOSUPPORT
	case to.family == unix.AF_UNIX && !to.isAbstract():
		d.socket, err = r.openSocketFile(to.name)
	}
	return d, err
}

// receives reports whether one of the sandbox's datagram sockets has an address. They are
// all held, so the host cannot have taken it since.
func (m *Mediator) receives(to address) bool {
	return m.held.any(func(h *heldFile) bool { return h.kind == unix.SOCK_DGRAM && bindingOf(h).receives(h.kind, to) })
}

// route returns the address to send to. It is nil, with no error, for a port of the loopback
// that is not the sandbox's, and for the name server.
func (m *Mediator) route(h *heldFile, d *destination) (unix.Sockaddr, error) {
	if d.socket != nil {
		return &unix.SockaddrUnix{Name: file(d.socket.Fd()).path()}, nil
	}
	switch own, ok := findOwn(d.address, m.receives); {
	case ok && d.family == unix.AF_UNIX:
		return &unix.SockaddrUnix{Name: d.name}, nil
	case ok:
		return sockaddr(h.family, own.ip), nil
	case d.family == unix.AF_UNIX:
		return nil, unix.ECONNREFUSED
	case d.ip.Addr().IsLoopback(), d.ip.Addr().IsUnspecified(), m.Network.IsNameServer(d.ip):
		return nil, nil
	}
	return nil, unix.ENETUNREACH
}

// send sends a datagram for a mute socket, or drops it as if nobody listened. If it is a
// DNS query, send returns the reply. It waits for room until ctx ends, if wait is set.
func (m *Mediator) send(ctx context.Context, h *heldFile, d *destination, data []byte, wait bool) (reply []byte, err error) {
	to, err := m.route(h, d)
	if to == nil {
		if err == nil && m.Network.IsNameServer(d.ip) {
			reply = m.Network.Answer(data)
		}
		return reply, err
	}
	sender, err := unix.Socket(h.family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(sender)
	if h.family != unix.AF_UNIX {
		if err := m.takeAddressOf(h, sender); err != nil {
			return nil, err
		}
	} else if name := bindingOf(h).name; name != "" {
		// If the name is too long, the receiver cannot reply.
		_ = unix.Bind(sender, &unix.SockaddrUnix{Name: aliasPrefix + rand.Text()[:aliasDigits] + name})
	}
	for {
		if err = unix.Sendto(sender, data, 0, to); !errors.Is(err, unix.EAGAIN) || !wait || ctx.Err() != nil {
			return nil, err
		}
		time.Sleep(time.Millisecond)
	}
}

// takeAddressOf binds sender to a UDP socket's address, so that replies go to that socket.
// The kernel prefers it to sender, because it is tied to the device.
func (m *Mediator) takeAddressOf(h *heldFile, sender int) error {
	m.sharing.Lock()
	defer m.sharing.Unlock()
	if err := bindIfUnbound(h); err != nil {
		return err
	}
	return errors.Join(
		unix.SetsockoptInt(sender, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.SetsockoptInt(h.fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.Bind(sender, sockaddr(h.family, bindingOf(h).ip)),
		unix.SetsockoptInt(h.fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 0))
}

// sendFor sends the caller's data to the address in its memory, or else to the socket's peer.
func (r request) sendFor(h *heldFile, addressAt uint64, addressSize int, data []byte, flags int) error {
	d := h.peer
	if addressAt != 0 && addressSize != 0 {
		to, err := r.readAddress(addressAt, addressSize)
		if err != nil {
			return err
		}
		if d, err = r.destinationFor(h, to); err != nil {
			return err
		}
		defer d.socket.Close()
	} else if d == nil {
		return unix.EDESTADDRREQ
	}
	reply, err := r.send(r.Context, h, d, data, flags&unix.MSG_DONTWAIT == 0 && !isNonblocking(h.fd))
	if reply != nil {
		return replyFrom(d.ip, h, reply)
	}
	return err
}

// replyFrom delivers a name server's reply to a socket that has no stand-in, as musl's.
// The resolver wants it from the server's own address. Containers let anyone bind to that,
// and most other hosts do not.
func replyFrom(server netip.AddrPort, h *heldFile, reply []byte) error {
	sender, err := unix.Socket(h.family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(sender)
	if unix.SetsockoptInt(sender, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) != nil || !server.Addr().IsLoopback() ||
		unix.Bind(sender, sockaddr(h.family, server)) != nil || bindIfUnbound(h) != nil {
		return unix.ENETUNREACH
	}
	own := bindingOf(h)
	if to := (address{family: h.family, ip: loopbackFor(server.Addr(), own.ip.Port())}); own.receives(h.kind, to) {
		return unix.Sendto(sender, reply, 0, sockaddr(h.family, to.ip))
	}
	return unix.ENETUNREACH
}

func isNonblocking(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_NONBLOCK != 0
}

func sendTo(r request, h *heldFile) intercept.Answer {
	if r.Args[2] > maxDatagram {
		return result(unix.EMSGSIZE)
	}
	data, err := r.bytes(1, int(r.Args[2]))
	if err != nil {
		return result(err)
	}
	return value(len(data), r.sendFor(h, r.Args[4], r.int(5), data, r.int(3)))
}

func sendMessage(r request, h *heldFile) intercept.Answer {
	if h.standsIn && r.Memory(8).Pointer(r.Args[1]) == 0 {
		return intercept.Pass // it has no address, and the stand-in takes it to the peer
	}
	return value(r.sendMessageAt(h, r.Args[1], r.int(2)))
}

// sendMessages carries out sendmmsg, whose array has a struct msghdr and a size for each message.
func sendMessages(r request, h *heldFile) intercept.Answer {
	if h.standsIn && r.Memory(8).Pointer(r.Args[1]) == 0 {
		return intercept.Pass // as in sendMessage
	}
	const entrySize, most = unix.SizeofMsghdr + 8, 1024
	count := int(min(uint32(r.Args[2]), most))
	for i := range count {
		at := r.Args[1] + uint64(i*entrySize)
		size, err := r.sendMessageAt(h, at, r.int(3))
		if err == nil {
			err = asError(r.Write(at+unix.SizeofMsghdr, binary.NativeEndian.AppendUint32(nil, uint32(size))))
		}
		if err != nil && i == 0 {
			return result(err)
		} else if err != nil {
			return value(i, nil)
		}
	}
	return value(count, nil)
}

// sendMessageAt sends what a struct msghdr describes. Options for UDP are left out, and
// descriptors cannot be passed.
func (r request) sendMessageAt(h *heldFile, at uint64, flags int) (size int, err error) {
	const mostPieces = 1024
	var m unix.Msghdr
	memory := r.Memory(unix.SizeofMsghdr + mostPieces*unix.SizeofIovec + maxDatagram)
	word := func(offset uintptr) uint64 { return memory.Pointer(at + uint64(offset)) }
	name, nameSize := word(unsafe.Offsetof(m.Name)), int32(word(unsafe.Offsetof(m.Namelen)))
	pieces, count := word(unsafe.Offsetof(m.Iov)), word(unsafe.Offsetof(m.Iovlen))
	if word(unsafe.Offsetof(m.Controllen)) != 0 && h.family == unix.AF_UNIX {
		return 0, unix.EOPNOTSUPP
	}
	var data []byte
	for i := uint64(0); i < count && memory.Errno == 0; i++ {
		piece := pieces + i*unix.SizeofIovec
		data = append(data, memory.Bytes(memory.Pointer(piece), int(memory.Pointer(piece+8)))...)
	}
	if memory.Errno == unix.E2BIG {
		return 0, unix.EMSGSIZE
	} else if memory.Errno != 0 {
		return 0, memory.Errno
	}
	return len(data), r.sendFor(h, name, int(nameSize), data, flags)
}
