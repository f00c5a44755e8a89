package gateway

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/internal/egress/inspect"
	"github.com/isolate/isolate/internal/egress/relay"
	"github.com/isolate/isolate/policy"
)

const errNotProxy = inspect.Malformed("this is the sandbox's proxy, which takes CONNECT and http:// URLs")

// serveProxy is the HTTP proxy. Clients that use it can reach IPv6 addresses, and
// are told why they were denied.
func (g *Gateway) serveProxy(client net.Conn) {
	defer g.own(client)()
	from := bufio.NewReader(client)
	const connect = http.MethodConnect + " "
	if start, _ := from.Peek(len(connect)); string(start) != connect {
		g.serveRequests(client, from, nil)
		return
	}
	head, err := inspect.ReadHead(from)
	var server *upstream
	if err == nil {
		host, port := g.splitAuthority(head.Target, 0)
		server, err = g.dialForProxy(host, port, false)
	}
	if denial, ok := errors.AsType[*egress.Denial](err); ok && !g.denied.add(denial.Target, g.log.now()) {
		return
	}
	if err != nil {
		sayError(client, err)
		return
	}
	defer server.release()
	if _, err := io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n"); err == nil {
		g.tunnel(client, from, server)
	}
}

// dialForProxy is [Gateway.dial], unless the policy does not list the host and the sandbox
// has a server of its own by that name.
func (g *Gateway) dialForProxy(host string, port int, plainHTTP bool) (*upstream, error) {
	if _, denial := g.dialer.Check(host, port); denial != nil {
		if conn := g.dialOwn(host, port); conn != nil {
			return &upstream{Conn: conn, host: host, port: port, release: g.own(conn), own: true}, nil
		}
	}
	return g.dial(host, port, plainHTTP)
}

// splitAuthority leaves it to the dialer to refuse what is not a host and a port.
func (g *Gateway) splitAuthority(authority string, usualPort int) (host string, port int) {
	host, digits, err := net.SplitHostPort(authority)
	if err != nil {
		host, port = authority, usualPort
	} else if n, err := strconv.ParseUint(digits, 10, 16); err == nil {
		port = int(n)
	}
	// Some clients look a name up themselves, and then use the proxy.
	if addr, err := netip.ParseAddr(host); err == nil {
		host = g.names.host(addr)
	}
	if normal, err := policy.NormalizeHost(host); err == nil {
		host = normal
	}
	return host, port
}

// An exchange is a client whose requests are rewritten one by one: from or for a
// proxy, or both.
type exchange struct {
	*Gateway
	client net.Conn
	from   *bufio.Reader
	// With fixed set, the server cannot change from one request to the next.
	fixed  bool
	server *upstream
	down   download
}

// serveRequests sends every request to server, or if that is nil, where its URL says.
func (g *Gateway) serveRequests(client net.Conn, from *bufio.Reader, server *upstream) {
	x := &exchange{Gateway: g, client: client, from: from, fixed: server != nil, server: server}
	if x.fixed {
		x.down = g.startDownload(client, server.Conn)
	}
	var err error
	for err == nil {
		err = x.passRequest()
	}
	if x.server != nil {
		defer x.server.release()
		g.endConnection(client, x.server, x.down, err)
	} else if !errors.Is(err, io.EOF) {
		sayError(client, err)
	}
}

func (x *exchange) passRequest() error {
	head, err := inspect.ReadHead(x.from)
	if err != nil {
		return err
	}
	scheme, authority, path := head.SplitTarget()
	if !x.fixed {
		if scheme != "http" {
			return errNotProxy
		}
		if err := x.switchServer(x.splitAuthority(authority, 80)); err != nil {
			return err
		}
		if x.opens(x.server) {
			return x.handOver(head)
		}
	}
	if err := head.Judge(x.server.judge); err != nil {
		return err
	}
	if !head.Has("Host") {
		head.Set("Host", egress.HostPort(x.server.host, x.server.port))
	}
	head.Set("Proxy-Connection", "")
	head.Set("Proxy-Authorization", "")
	head.Target = path
	forward := x.server.forward
	if forward != nil {
		if denial := forward.CheckMethod(x.server.host, x.server.port, head.Method); denial != nil {
			return &refusal{Denial: denial}
		}
		if path == "" || path[0] != '/' {
			return inspect.Malformed("the HTTP request has no path")
		}
		head.Target = "http://" + forward.Authority + path
		head.Set("Proxy-Authorization", forward.Authorization)
	}
	to := relay.Writer(x.server)
	if _, err := to.Write(head.Bytes()); err != nil {
		return err
	}
	// The caller's proxy gets nothing but requests that were judged.
	if err := head.CopyBody(to, x.from); err != nil || !head.Upgrades() || forward != nil {
		return err
	}
	return x.upload(x.client, x.from, x.server)
}

// handOver has the request that starts with head served as those to an opened host are. That
// ends the connection, so it returns io.EOF.
func (x *exchange) handOver(head *inspect.Head) error {
	server := x.server
	defer server.release()
	x.server = nil
	x.serveOpened(x.client, bufio.NewReader(io.MultiReader(bytes.NewReader(head.Bytes()), x.from)), server, true)
	return io.EOF
}

// switchServer makes a host the server. A client turns to another only when it has had
// all its replies.
func (x *exchange) switchServer(host string, port int) (err error) {
	if x.server != nil {
		if x.server.host == host && x.server.port == port {
			return nil
		}
		x.down.stop()
		x.server.release()
	}
	if x.server, err = x.dialForProxy(host, port, true); err == nil && !x.opens(x.server) {
		x.down = x.startDownload(x.client, x.server.Conn)
	}
	return err
}
