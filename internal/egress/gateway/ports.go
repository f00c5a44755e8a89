package gateway

import (
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"os"
	"strings"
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
	return g.relayToHost(inside, "localhost", loopbacks(port))
}

// HostAddress is [Gateway.HostPort] for just one address of the host's loopback.
func (g *Gateway) HostAddress(inside *os.File, to netip.AddrPort) error {
	return g.relayToHost(inside, to.Addr().String(), []netip.AddrPort{to})
}

func (g *Gateway) relayToHost(inside *os.File, name string, targets []netip.AddrPort) error {
	l, err := listener(inside)
	if err != nil {
		return err
	}
	g.bridge(l, targets, func(ctx context.Context, in net.Conn, to netip.AddrPort) (net.Conn, net.Conn, error) {
		out, err := new(net.Dialer).DialContext(ctx, "tcp", to.String())
		if err == nil {
			g.log.reached(name, int(to.Port()))
		}
		return in, out, err
	})
	return nil
}

// Inside is the way to the servers in a sandbox.
type Inside struct {
	// NewSocket returns a non-blocking TCP socket of a family in the sandbox's namespace.
	NewSocket func(family int) (*os.File, error)
	// Listens must be set if that namespace is the host's. It reports whether the server at
	// an address is the sandbox's.
	Listens func(netip.AddrPort) bool
	// Hostname is the sandbox's name for itself, and HostAddress what that stands for.
	Hostname    string
	HostAddress netip.Addr
}

// ReachInside lets g connect to the sandbox's own servers. It must be called before g is
// given a socket or a port.
func (g *Gateway) ReachInside(inside Inside) { g.inside = inside }

// dialOwn connects to a server of the sandbox's own, for a client that has sent even
// that request to the proxy: few read NO_PROXY alike. It returns nil if the normalized
// host is not the sandbox, or nothing listens there.
func (g *Gateway) dialOwn(host string, port int) net.Conn {
	var targets []netip.AddrPort
	addr, _ := netip.ParseAddr(host) // a name gives the zero address
	switch addr = addr.Unmap(); {
	case g.inside.NewSocket == nil || port < 1 || port > math.MaxUint16:
	case strings.HasSuffix("."+host, ".localhost"), host == "ip6-localhost":
		targets = loopbacks(port)
	case host == g.inside.Hostname:
		targets = []netip.AddrPort{netip.AddrPortFrom(g.inside.HostAddress, uint16(port))}
	case addr.IsLoopback(), addr.IsUnspecified(), addr == SandboxAddress():
		targets = []netip.AddrPort{netip.AddrPortFrom(addr, uint16(port))}
	}
	for _, to := range targets {
		ctx, cancel := context.WithTimeout(g.serving, loopbackTimeout)
		conn, err := g.inside.connect(ctx, to)
		cancel()
		if err == nil {
			return conn
		}
	}
	return nil
}

// Publish relays a port on the host's loopback to a port inside.
func (g *Gateway) Publish(port, inside int) error {
	_, err := g.publish(port, inside)
	return err
}

// PublishAtFreePort is [Gateway.Publish] for a port that the kernel chooses, which it returns.
func (g *Gateway) PublishAtFreePort(inside int) (port int, err error) {
	// A port that is free on one loopback address may be taken on the other.
	for range 16 {
		if port, err = g.publish(0, inside); !errors.Is(err, unix.EADDRINUSE) {
			break
		}
	}
	return port, err
}

// publish returns the host's port. After an error it listens on none.
func (g *Gateway) publish(port, inside int) (int, error) {
	first, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(loopbacks(port)[0]))
	if err != nil {
		return 0, err
	}
	port = first.Addr().(*net.TCPAddr).Port
	listeners := []*net.TCPListener{first}
	if second, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(loopbacks(port)[1])); err == nil {
		listeners = append(listeners, second)
	} else if errors.Is(err, unix.EADDRINUSE) {
		// Since ::1 is another program's, "localhost" might lead there instead.
		first.Close()
		return 0, err
	}
	for _, l := range listeners {
		g.bridge(l, loopbacks(inside), func(ctx context.Context, out net.Conn, to netip.AddrPort) (net.Conn, net.Conn, error) {
			in, err := g.inside.connect(ctx, to)
			return in, out, err
		})
	}
	return port, nil
}

// A pairing makes the other end for an accepted connection, and returns both.
type pairing func(ctx context.Context, accepted net.Conn, to netip.AddrPort) (inside, outside net.Conn, err error)

// bridge pairs each connection with the first of the targets that answers.
func (g *Gateway) bridge(l *net.TCPListener, targets []netip.AddrPort, pair pairing) {
	g.accept(l, func(accepted net.Conn) {
		if !g.takeSlot() {
			abort(accepted)
			return
		}
		g.tasks.Go(func() {
			defer g.returnSlot()
			ctx, cancel := context.WithTimeout(g.relaying, loopbackTimeout)
			defer cancel()
			for _, to := range targets {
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

func (inside Inside) connect(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	if inside.Listens != nil && !inside.Listens(to) {
		return nil, unix.ECONNREFUSED
	}
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Port: int(to.Port()), Addr: to.Addr().As16()})
	if to.Addr().Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Port: int(to.Port()), Addr: to.Addr().As4()}
	}
	socket, err := inside.NewSocket(family)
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
