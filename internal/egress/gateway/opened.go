package gateway

import (
	"bufio"
	"context"
	"errors"
	"net"
	"sync"

	"github.com/isolate/isolate/internal/egress/tlsproxy"
)

// OpenTLS has proxy serve the connections to the hosts that it opens. It must be called
// before g is given a socket.
func (g *Gateway) OpenTLS(proxy *tlsproxy.Proxy) { g.opener = proxy }

// opens reports whether the requests to a server must be read one by one.
func (g *Gateway) opens(server *upstream) bool {
	return !server.own && g.opener.Opens(server.host, server.port)
}

// serveOpened hands a client to the proxy that reads its requests. With oneRequest, the
// connection ends after the first.
func (g *Gateway) serveOpened(client net.Conn, from *bufio.Reader, server *upstream, oneRequest bool) {
	route := tlsproxy.Route{
		Host: server.host, Port: server.port, First: server.Conn, OneRequest: oneRequest,
		Denied: g.log.denied,
		Failed: func(err error) { g.log.dialed(server.host, server.port, err) },
	}
	plainHTTP := server.plainHTTP
	if server.forward != nil {
		// That connection ends at the caller's proxy, for which the dialer writes requests itself.
		server.Close()
		route.First, route.Plain, plainHTTP = nil, g.dialer, false
	}
	session, end := context.WithCancel(context.Background())
	defer end()
	route.Dial = func(context.Context) (net.Conn, error) {
		if !g.takeSlot() {
			return nil, errors.New("the sandbox has too many connections")
		}
		further, err := g.dial(server.host, server.port, plainHTTP)
		if err != nil {
			g.returnSlot()
			return nil, err
		}
		release := sync.OnceFunc(func() {
			further.release()
			g.returnSlot()
		})
		stop := context.AfterFunc(session, release)
		return &releasing{further.Conn, func() { stop(); release() }}, nil
	}
	// Once the sandbox has ended, no one is left to read an answer.
	defer context.AfterFunc(g.serving, func() { client.Close() })()
	g.opener.Serve(client, from, route)
}

// A releasing connection gives back its place in the gateway when it is closed.
type releasing struct {
	net.Conn
	release func()
}

func (c *releasing) Close() error {
	c.release()
	return nil
}
