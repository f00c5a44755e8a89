package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const loopbackTimeout = 10 * time.Second

// loopbacks are tried in this order, since a server on "localhost" may have either.
func loopbacks(port int) []netip.AddrPort {
	return []netip.AddrPort{
		netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(port)),
		netip.AddrPortFrom(netip.IPv6Loopback(), uint16(port)),
	}
}

// HostPort relays a listener inside the sandbox to a port on the host's loopback,
// and takes the listener over.
func (g *Gateway) HostPort(inside *os.File, port int) error {
	l, err := listener(inside)
	if err != nil {
		return err
	}
	g.bridge(l, port, func(ctx context.Context, in net.Conn, to netip.AddrPort) (net.Conn, net.Conn, error) {
		out, err := new(net.Dialer).DialContext(ctx, "tcp", to.String())
		if err == nil {
			g.log.reached("localhost", port)
		}
		return in, out, err
	})
	return nil
}

// Publish relays a port on the host's loopback to the same port inside. newSocket
// returns a non-blocking TCP socket of a family in the sandbox's namespace.
func (g *Gateway) Publish(port int, newSocket func(family int) (*os.File, error)) error {
	for _, addr := range loopbacks(port) {
		l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
		// Were ::1 another program's, "localhost" might lead there instead.
		if err != nil && (addr.Addr().Is4() || errors.Is(err, unix.EADDRINUSE)) {
			return err
		} else if err != nil {
			continue
		}
		g.bridge(l, port, func(ctx context.Context, out net.Conn, to netip.AddrPort) (net.Conn, net.Conn, error) {
			in, err := connectInside(ctx, to, newSocket)
			return in, out, err
		})
	}
	return nil
}

// A pairing makes the other end for an accepted connection, and returns both.
type pairing func(ctx context.Context, accepted net.Conn, to netip.AddrPort) (inside, outside net.Conn, err error)

func (g *Gateway) bridge(l *net.TCPListener, port int, pair pairing) {
	g.accept(l, func(accepted net.Conn) {
		if !g.takeSlot() {
			abort(accepted)
			return
		}
		g.tasks.Go(func() {
			defer g.returnSlot()
			ctx, cancel := context.WithTimeout(g.relaying, loopbackTimeout)
			defer cancel()
			for _, to := range loopbacks(port) {
				if inside, outside, err := pair(ctx, accepted, to); err == nil {
					g.join(inside, outside)
					return
				}
			}
			abort(accepted)
		})
	})
}

// join relays both directions blindly.
func (g *Gateway) join(inside, outside net.Conn) {
	defer g.own(inside)()
	defer g.own(outside)()
	down := g.startDownload(inside, outside)
	finish(outside, inside, g.pool.Copy(outside, inside))
	g.await(down, inside)
}

func connectInside(ctx context.Context, to netip.AddrPort, newSocket func(int) (*os.File, error)) (net.Conn, error) {
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Port: int(to.Port()), Addr: to.Addr().As16()})
	if to.Addr().Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Port: int(to.Port()), Addr: to.Addr().As4()}
	}
	socket, err := newSocket(family)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	// Each further connect tells how the first one is doing.
	var connectErr error
	err = raw.Write(func(fd uintptr) bool {
		if connectErr = unix.Connect(int(fd), address); errors.Is(connectErr, unix.EINPROGRESS) {
			connectErr = unix.Connect(int(fd), address)
		}
		return !errors.Is(connectErr, unix.EALREADY)
	})
	if err = errors.Join(err, connectErr); err != nil {
		return nil, err
	}
	return net.FileConn(socket)
}
