package gateway

import (
	"context"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/egress"
)

// A sandbox without a network namespace has no packets to route. Its launcher sees each
// call to connect instead, and attaches the command's socket to the gateway.

// An Attach connects a client whose connection is allowed, and returns the gateway's end.
type Attach func() (net.Conn, error)

// dialPatience is how long a client waits to learn whether its server answers. It cannot
// run its signal handlers or its event loop meanwhile.
const dialPatience = time.Second

// Connect serves a client that connects to the proxy, to a made-up address or to any other.
// It returns ECONNREFUSED if that is denied or fails. If the server is slow, the client is
// attached first, and is reset should the connection fail.
func (g *Gateway) Connect(ctx context.Context, to netip.AddrPort, attach Attach) error {
	if to == netip.AddrPortFrom(Address(), ProxyPort) {
		return g.serveAttached(attach, g.serveProxy)
	}
	if !g.takeSlot() {
		return unix.ECONNREFUSED
	}
	host, port := g.names.host(to.Addr()), int(to.Port())
	dialed, attached := make(chan error, 1), make(chan net.Conn, 1)
	defer close(attached)
	g.tasks.Go(func() {
		defer g.returnSlot()
		server, err := g.dial(host, port, port == 80)
		dialed <- err
		if err == nil {
			defer server.release()
		}
		if client := <-attached; client != nil && err == nil {
			g.serveDirect(client, server)
		} else if client != nil {
			abort(client)
		}
	})
	patience := time.NewTimer(dialPatience)
	defer patience.Stop()
	// A denial is waited for however slow this machine is, so that it never looks like success.
	if _, denial := g.dialer.Check(host, port); denial != nil {
		patience.Stop()
	}
	select {
	case err := <-dialed:
		if err != nil {
			return unix.ECONNREFUSED
		}
	case <-ctx.Done():
		return unix.ECONNREFUSED
	case <-patience.C:
	}
	client, err := attach()
	if err == nil {
		attached <- client
	}
	return err
}

// ConnectNameServer serves a client that sends its lookups over TCP.
func (g *Gateway) ConnectNameServer(attach Attach) error {
	return g.serveAttached(attach, g.serveQueries)
}

// Answer returns the name server's reply to a query, or nil if it deserves none.
func (g *Gateway) Answer(query []byte) []byte { return g.answer(query) }

// ConnectHostPort relays a client to a port on the host's loopback.
func (g *Gateway) ConnectHostPort(ctx context.Context, port int, attach Attach) error {
	return g.connectToHost(ctx, "localhost", loopbacks(port), attach)
}

// ConnectHostAddress is [Gateway.ConnectHostPort] for just one address of the host's loopback.
func (g *Gateway) ConnectHostAddress(ctx context.Context, to netip.AddrPort, attach Attach) error {
	return g.connectToHost(ctx, to.Addr().String(), []netip.AddrPort{to}, attach)
}

func (g *Gateway) connectToHost(ctx context.Context, name string, targets []netip.AddrPort, attach Attach) error {
	for _, to := range targets {
		outside, err := (&net.Dialer{Timeout: loopbackTimeout}).DialContext(ctx, "tcp", to.String())
		if err != nil {
			continue
		}
		g.log.reached(name, int(to.Port()))
		if err = g.serveAttached(attach, func(inside net.Conn) { g.join(inside, outside) }); err != nil {
			abort(outside)
		}
		return err
	}
	return unix.ECONNREFUSED
}

func (g *Gateway) serveAttached(attach Attach, serve func(net.Conn)) error {
	if !g.takeSlot() {
		return unix.ECONNREFUSED
	}
	client, err := attach()
	if err != nil {
		g.returnSlot()
		return err
	}
	g.tasks.Go(func() {
		defer g.returnSlot()
		serve(client)
	})
	return nil
}

// Denied reports a denial that was decided elsewhere, within the same bounds as the gateway's own.
func (g *Gateway) Denied(d *egress.Denial) { g.log.denied(d) }
