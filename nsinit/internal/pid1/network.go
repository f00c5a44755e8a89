package pid1

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/serve"
	"github.com/isolate/isolate/nsinit/internal/wire"
)

const socketFlags = unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK

// A channel carries sockets to the launcher. It blocks.
type channel int

// send passes fd on and closes it. With -1 it sends a message that has no socket.
func (c channel) send(fd int) error {
	var rights []byte
	if fd >= 0 {
		defer unix.Close(fd)
		rights = unix.UnixRights(fd)
	}
	for {
		if err := unix.Sendmsg(int(c), []byte{0}, rights, nil, unix.MSG_NOSIGNAL); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// sendNew sends a new socket, once each step has been applied to it.
func (c channel) sendNew(family, kind, protocol int, steps ...func(fd int) error) error {
	fd, err := unix.Socket(family, kind|socketFlags, protocol)
	if err != nil {
		return err
	}
	for _, step := range steps {
		if err := step(fd); err != nil {
			unix.Close(fd)
			return err
		}
	}
	return c.send(fd)
}

func option(level, name, value int) func(int) error {
	return func(fd int) error { return unix.SetsockoptInt(fd, level, name, value) }
}

func bindTo(address unix.Sockaddr) func(int) error {
	return func(fd int) error { return unix.Bind(fd, address) }
}

func listen(fd int) error { return unix.Listen(fd, unix.SOMAXCONN) }

// asNameServer binds a socket to port 53, unless the address is zero. A command may still
// bind that port of any other address. If this fails, lookups fail without being named.
func asNameServer(address [4]byte) func(int) error {
	return func(fd int) error {
		if address != [4]byte{} {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
			_ = unix.Bind(fd, &unix.SockaddrInet4{Port: 53, Addr: address})
		}
		return nil
	}
}

// sendListener sends a listener on one of [wire.Network.HostAddresses], or no socket.
func (c channel) sendListener(address []byte) error {
	ip, port := address[:len(address)-2], int(binary.LittleEndian.Uint16(address[len(address)-2:]))
	var err error
	if len(ip) == 4 {
		err = c.sendNew(unix.AF_INET, unix.SOCK_STREAM, 0, bindTo(&unix.SockaddrInet4{Port: port, Addr: [4]byte(ip)}), listen)
	} else {
		err = c.sendNew(unix.AF_INET6, unix.SOCK_STREAM, 0, bindTo(&unix.SockaddrInet6{Port: port, Addr: [16]byte(ip)}), listen)
	}
	if err != nil {
		return c.send(-1)
	}
	return nil
}

func setUpNetwork(n *wire.Network) error {
	c := channel(n.Channel.Fd())
	if err := c.sendNew(unix.AF_INET, unix.SOCK_DGRAM, 0, asNameServer(n.NameServer)); err != nil {
		return err
	}
	for _, port := range n.HostPorts {
		err := c.sendNew(unix.AF_INET, unix.SOCK_STREAM, 0, bindTo(&unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}), listen)
		if err == nil && c.sendNew(unix.AF_INET6, unix.SOCK_STREAM, 0, bindTo(&unix.SockaddrInet6{Port: port, Addr: [16]byte{15: 1}}), listen) != nil {
			err = c.send(-1)
		}
		if err != nil {
			return fmt.Errorf("listen on port %d: %w", port, err)
		}
	}
	for _, address := range n.HostAddresses {
		if err := c.sendListener(address); err != nil {
			return err
		}
	}
	if n.Listeners > 0 {
		if err := addGateway(c, n); err != nil {
			return err
		}
	}
	if !n.Publish {
		return nil
	}
	kept, err := unix.FcntlInt(uintptr(c), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		go channel(kept).supply()
	}
	return err
}

// supply gives the launcher sockets with which to connect to servers in the sandbox.
func (c channel) supply() {
	for family := make([]byte, 1); ; {
		n, errno := serve.BlockingCall(unix.SYS_READ, uintptr(c), uintptr(unsafe.Pointer(&family[0])), 1, 0)
		if errno == unix.EINTR {
			continue
		}
		if n != 1 || c.sendNew(int(family[0]), unix.SOCK_STREAM, 0) != nil && c.send(-1) != nil {
			return
		}
	}
}
