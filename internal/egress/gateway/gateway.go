// Package gateway is the launcher's end of a sandbox's network. It answers the
// sandbox's lookups with made-up addresses, sees each SYN before the kernel does,
// and relays what the policy allows. Nothing that it reads is trusted.
package gateway

import (
	"context"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/internal/egress/relay"
	"github.com/isolate/isolate/internal/egress/tlsproxy"
)

// ProxyPort is where the HTTP proxy is, at [Address].
const ProxyPort = 3128

// Address returns where the sandbox finds the name server and the proxy. It is in
// a range that is set aside for benchmarks, as are the made-up addresses.
func Address() netip.Addr { return netip.AddrFrom4([4]byte{198, 18, 0, 1}) }

// SandboxAddress returns the sandbox's own address.
func SandboxAddress() netip.Addr { return Address().Next() }

const (
	maxConnections = 2048
	// drainTime is how long Close waits for the last bytes that the sandbox sent.
	drainTime = 2 * time.Second
)

// A Gateway serves one sandbox.
type Gateway struct {
	dialer *egress.Dialer
	log    journal
	names  names
	pool   relay.Pool
	denied streaks
	// slots holds a token for each connection.
	slots chan struct{}
	// inside is unset until [Gateway.ReachInside].
	inside Inside
	// asker is nil until [Gateway.AskWith].
	asker Asker
	// opener is nil unless [Gateway.OpenTLS] was called.
	opener *tlsproxy.Proxy

	// Close ends these in turn: when nothing new is taken on, when the listeners are
	// empty, and when the connections that are left must go.
	serving, accepting, relaying             context.Context
	stopServing, stopAccepting, stopRelaying context.CancelFunc
	listeners, tasks                         sync.WaitGroup
}

// New returns a gateway that has no sockets yet.
func New(dialer *egress.Dialer, events Events) *Gateway {
	// A connection takes two descriptors, and the launcher must not run out.
	slots := uint64(maxConnections)
	if limit := new(unix.Rlimit); unix.Getrlimit(unix.RLIMIT_NOFILE, limit) == nil {
		slots = min(slots, limit.Cur/3)
	}
	g := &Gateway{dialer: dialer, log: journal{Events: events, now: time.Now}, slots: make(chan struct{}, slots)}
	g.relaying, g.stopRelaying = context.WithCancel(context.Background())
	g.accepting, g.stopAccepting = context.WithCancel(g.relaying)
	g.serving, g.stopServing = context.WithCancel(g.accepting)
	return g
}

// Route serves the sockets of the namespace that the sandbox's traffic is routed
// to, as nsinit.Network describes them, and takes them over. There must be
// [ListenersFor] hosts listeners.
func (g *Gateway) Route(hosts []string, packets, dns *os.File, listeners []*os.File) {
	r := &router{Gateway: g, packets: packets, spare: listeners, listening: map[int]bool{}, pending: map[flow]*handshake{}}
	r.promised, _ = listedPorts(hosts)
	context.AfterFunc(g.serving, func() { packets.Close() })
	g.listeners.Go(r.run)
	g.AnswerLookups(dns)
}

// AnswerLookups serves DNS on a UDP socket, and takes it over.
func (g *Gateway) AnswerLookups(dns *os.File) {
	context.AfterFunc(g.serving, func() { dns.Close() })
	g.tasks.Go(func() { g.serveDatagrams(dns) })
}

// Close waits a moment for what the sandbox sent to be delivered, and then ends
// every connection. No other method may be running.
func (g *Gateway) Close() {
	g.stopServing()
	timer := time.AfterFunc(drainTime, g.stopRelaying)
	g.listeners.Wait()
	g.stopAccepting()
	g.tasks.Wait()
	if !timer.Stop() {
		g.log.Failed("a connection was reset: its peer had not taken all that was sent " + drainTime.String() + " after the sandbox ended")
	}
	g.stopRelaying()
	g.pool.Close()
}

// takeSlot reports whether there is room for another connection.
func (g *Gateway) takeSlot() bool {
	select {
	case g.slots <- struct{}{}:
		return true
	default:
		g.log.overLimit("connections", "a connection was refused: the limit is %d at once", cap(g.slots))
		return false
	}
}

func (g *Gateway) returnSlot() { <-g.slots }

// accept calls handle for each connection, until the gateway closes.
func (g *Gateway) accept(l *net.TCPListener, handle func(net.Conn)) {
	context.AfterFunc(g.serving, func() { _ = l.SetDeadline(time.Now()) })
	g.listeners.Go(func() {
		defer l.Close()
		for g.serving.Err() == nil {
			if conn, err := l.Accept(); err == nil {
				handle(conn)
			} else if g.serving.Err() == nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors, most likely
			}
		}
		// A command may connect, write and exit before its connection is accepted.
		for i := 0; i < maxConnections && hasWaiting(l) && l.SetDeadline(time.Now().Add(drainTime)) == nil; i++ {
			if conn, err := l.Accept(); err == nil {
				handle(conn)
			}
		}
	})
}

func hasWaiting(l *net.TCPListener) (waiting bool) {
	if raw, err := l.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			waiting = n > 0
		})
	}
	return waiting
}

// listener takes over a socket that listens.
func listener(socket *os.File) (*net.TCPListener, error) {
	defer socket.Close()
	// Its connections never leave the machine. The host's default may be BBR, whose pacing
	// takes a timer for each packet. Reno is always there, and any user may choose it.
	_ = unix.SetsockoptString(int(socket.Fd()), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") // another is only slower
	l, err := net.FileListener(socket)
	if err != nil {
		return nil, err
	}
	return l.(*net.TCPListener), nil
}

// own closes conn when the result is called, or resets it if the gateway gives up
// on it first.
func (g *Gateway) own(conn net.Conn) (release func()) {
	stop := context.AfterFunc(g.relaying, func() { abort(conn) })
	return func() {
		stop()
		if g.relaying.Err() != nil {
			abort(conn)
		} else {
			conn.Close()
		}
	}
}
