package network

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/internal/egress/gateway"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/report"
)

// Shared is the network of a sandbox that has no namespace, and so shares the host's
// loopback. It is a [mediate.Network]: it is asked about each connection that is not to one
// of the sandbox's own servers.
type Shared struct {
	network *Network
	listed  listing
	listens func(netip.AddrPort) bool
	// nameServers are where commands send lookups, whether or not they may read resolv.conf.
	nameServers func() []netip.AddrPort
}

// ShareHost makes w the network of a sandbox without a namespace. listens tells whether one
// of the sandbox's own servers has an address. It must come before [Network.Plan].
func (w *Network) ShareHost(listens func(netip.AddrPort) bool) {
	w.shared = &Shared{network: w, listens: listens, nameServers: sync.OnceValue(func() []netip.AddrPort {
		settings, _ := os.ReadFile("/etc/resolv.conf") // resolvers do without it too
		return parseNameServers(string(settings))
	})}
}

// Shared returns what [Network.ShareHost] has made.
func (w *Network) Shared() *Shared { return w.shared }

// plan is the end of [Network.Plan] where there is no namespace.
func (s *Shared) plan(l *plan.Plan, listed listing) error {
	w := s.network
	s.listed = listed
	if listed.listeners > 0 {
		pointAtProxy(l)
	}
	// A resolver would try each name again in the host's search domains, and each try
	// would be reported as a host that the command wanted.
	offerVariable(l, "LOCALDOMAIN", ".")
	hostname, _ := os.Hostname() // without it, the proxy knows only "localhost"
	w.gateway.ReachInside(gateway.Inside{
		NewSocket: newSocket, Listens: s.listens, Hostname: hostname, HostAddress: netip.AddrFrom4([4]byte{127, 0, 0, 1}),
	})
	return w.publish()
}

func newSocket(family int) (*os.File, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

// parseNameServers returns those that a resolv.conf names, and those that resolvers use without one.
func parseNameServers(settings string) (servers []netip.AddrPort) {
	const port = 53
	for line := range strings.Lines(settings) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "nameserver" {
			if addr, err := netip.ParseAddr(fields[1]); err == nil {
				servers = append(servers, netip.AddrPortFrom(addr.Unmap().WithZone(""), port))
			}
		}
	}
	return append(servers, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port), netip.AddrPortFrom(netip.IPv6Loopback(), port))
}

// IsNameServer reports whether commands send their lookups to an address. The gateway
// answers in that server's place.
func (s *Shared) IsNameServer(to netip.AddrPort) bool { return slices.Contains(s.nameServers(), to) }

// Answer returns the reply to a DNS query, or nil.
func (s *Shared) Answer(query []byte) []byte { return s.network.gateway.Answer(query) }

// Connect has the gateway serve a TCP connection, if the policy allows it.
func (s *Shared) Connect(ctx context.Context, to netip.AddrPort, attach func() (net.Conn, error)) error {
	g, port := s.network.gateway, int(to.Port())
	onLoopback := to.Addr().IsLoopback() || to.Addr().IsUnspecified()
	isLocalhost := to.Addr().IsUnspecified() || to.Addr() == netip.IPv6Loopback() || to.Addr() == netip.AddrFrom4([4]byte{127, 0, 0, 1})
	switch {
	case isLocalhost && slices.Contains(s.listed.hostPorts, port):
		return g.ConnectHostPort(ctx, port, attach)
	case slices.Contains(s.listed.hostAddresses, to):
		return g.ConnectHostAddress(ctx, to, attach)
	case s.IsNameServer(to):
		return g.ConnectNameServer(attach)
	case onLoopback:
		s.reportHostServer(to)
		return unix.ECONNREFUSED
	}
	return g.Connect(ctx, to, attach)
}

// categoryHostServer is that of a connection to a server on the host's loopback.
const categoryHostServer = "loopback"

// reportHostServer reports a refused connection to the loopback, if it was to a server of
// the host's. Otherwise the command is most likely waiting for a server of its own to start.
func (s *Shared) reportHostServer(to netip.AddrPort) {
	w, port := s.network, int(to.Port())
	isPublished := slices.ContainsFunc(w.Published(), func(p report.PublishedPort) bool { return p.Host == port })
	if isPublished || !isListenedOn(port) {
		return
	}
	// The server may be the sandbox's own: one that has just started, or on the other loopback address.
	if s.listens(netip.AddrPortFrom(netip.IPv6Loopback(), to.Port())) || s.listens(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), to.Port())) {
		return
	}
	denial := egress.Refuse(categoryHostServer, "localhost", port, "the server on that port is the host's")
	if _, denied := w.allowed.Denies("localhost", port); !denied {
		denial.Hint = fmt.Sprint("allow it with: --host-port ", port)
	}
	w.gateway.Denied(denial)
}

func isListenedOn(port int) bool {
	return hasListener("/proc/net/tcp", port) || hasListener("/proc/net/tcp6", port)
}

// hasListener reads one of the kernel's tables of TCP sockets, which starts with those that listen.
func hasListener(table string, port int) bool {
	f, err := os.Open(table)
	if err != nil {
		return false
	}
	defer f.Close()
	const localColumn, stateColumn, listening = 1, 3, "0A"
	lines := bufio.NewScanner(f)
	lines.Scan() // the heading
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		if len(fields) <= stateColumn || fields[stateColumn] != listening {
			break
		}
		if strings.HasSuffix(fields[localColumn], fmt.Sprintf(":%04X", port)) {
			return true
		}
	}
	return false
}
