package gateway

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/internal/egress/inspect"
	"github.com/isolate/isolate/internal/egress/relay"
)

// An upstream is a connection to an allowed host.
type upstream struct {
	net.Conn
	host string
	port int
	// forward is set if the connection ends at the caller's HTTP proxy.
	forward *egress.Forward
	release func()
	// plainHTTP is as it was given to dial. own is set for a server inside the sandbox.
	plainHTTP, own bool
}

// dial connects, and records the outcome.
func (g *Gateway) dial(host string, port int, plainHTTP bool) (*upstream, error) {
	u := &upstream{port: port, plainHTTP: plainHTTP}
	var denial *egress.Denial
	var err error
	if u.host, denial = g.checkAfterAsking(host, port); denial != nil {
		err = denial
	} else if plainHTTP {
		u.Conn, u.forward, err = g.dialer.DialHTTP(g.serving, u.host, port)
	} else {
		u.Conn, err = g.dialer.Dial(g.serving, u.host, port)
	}
	g.log.dialed(u.host, port, err)
	if err != nil {
		return nil, err
	}
	u.release = g.own(u.Conn)
	return u, nil
}

func (u *upstream) judge(field inspect.Field, claimed string) error {
	if denial := egress.CheckClaim(u.host, u.port, string(field), claimed); denial != nil {
		return &refusal{denial, field == inspect.ServerName}
	}
	return nil
}

// A refusal ends a connection for what the client sent.
type refusal struct {
	*egress.Denial
	inTLS bool
}

// abort closes a connection so that its peer sees an error, and does not take what
// it has received for all there was.
func abort(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn() // its own Close tells an https proxy that all was sent
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // it may be closed already
	}
	conn.Close()
}

// finish passes on how the stream to dst ended. After a failed write, the other
// direction still has what dst said before it went.
func finish(dst, src net.Conn, err error) {
	var failedWrite *relay.WriteError
	switch half, ok := dst.(interface{ CloseWrite() error }); {
	case errors.As(err, &failedWrite):
	case ok && (err == nil || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)):
		_ = half.CloseWrite() // the other direction will find out if it is gone
	default:
		abort(dst)
		abort(src)
	}
}

// A download is the direction from a server to the sandbox.
type download struct {
	server net.Conn
	done   chan struct{}
}

func (g *Gateway) startDownload(client, server net.Conn) download {
	d := download{server, make(chan struct{})}
	go func() {
		defer close(d.done)
		if err := g.pool.Copy(client, server); !errors.Is(err, net.ErrClosed) {
			finish(client, server, err)
		}
	}()
	return d
}

// stop leaves the client's connection open for something else to be written.
func (d download) stop() {
	d.server.Close()
	<-d.done
}

// await waits for a download's end, unless no one is left inside to read it.
func (g *Gateway) await(d download, client net.Conn) {
	select {
	case <-d.done:
	case <-g.serving.Done():
		client.Close()
		d.stop()
	}
}

// serveDirect serves a client that believes it is connected to the server itself.
func (g *Gateway) serveDirect(client net.Conn, server *upstream) {
	defer g.own(client)()
	if server.forward != nil && !g.opens(server) {
		g.serveRequests(client, bufio.NewReader(client), server)
	} else {
		g.tunnel(client, bufio.NewReader(client), server)
	}
}

// tunnel relays both directions, and judges the names in the client's. It has the requests
// read instead where the host has a credential or an HTTP rule.
func (g *Gateway) tunnel(client net.Conn, from *bufio.Reader, server *upstream) {
	if g.opens(server) {
		g.serveOpened(client, from, server, false)
		return
	}
	down := g.startDownload(client, server.Conn)
	g.endConnection(client, server, down, g.upload(client, from, server))
}

// upload copies the rest of a client's direction. It returns io.EOF at its end.
func (g *Gateway) upload(client net.Conn, from *bufio.Reader, server *upstream) error {
	to := relay.Writer(server)
	if err := inspect.Pass(to, from, server.judge); err != nil {
		return err
	}
	if rest, _ := from.Peek(from.Buffered()); len(rest) > 0 {
		if _, err := to.Write(rest); err != nil {
			return err
		}
	}
	return cmp.Or(g.pool.Copy(server.Conn, client), io.EOF)
}

// endConnection ends a connection whose client has ended its direction, or been refused.
func (g *Gateway) endConnection(client net.Conn, server *upstream, down download, err error) {
	var refused *refusal
	var malformed inspect.Malformed
	if errors.As(err, &malformed) {
		refused = &refusal{Denial: egress.Refuse("malformed", server.host, server.port, string(malformed))}
	} else if !errors.As(err, &refused) {
		finish(server.Conn, client, err)
		g.await(down, client)
		return
	}
	g.log.denied(refused.Denial)
	abort(server.Conn)
	// The download may be stuck on a client that does not read.
	_ = client.SetDeadline(time.Now().Add(time.Second))
	down.stop()
	if refused.inTLS {
		writeAndDrain(client, inspect.AccessDenied)
	} else {
		sayError(client, refused.Denial)
	}
}

// sayError answers an HTTP request with why it failed.
func sayError(client net.Conn, err error) {
	status, text := http.StatusBadGateway, err.Error()
	var denial *egress.Denial
	var malformed inspect.Malformed
	if errors.As(err, &denial) {
		status = http.StatusForbidden
		if denial.Hint != "" {
			text += "\n  " + denial.Hint
		}
	} else if errors.As(err, &malformed) {
		status = http.StatusBadRequest
	}
	text = "isolate: " + text + "\n"
	writeAndDrain(client, fmt.Sprintf("HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		status, http.StatusText(status), len(text), text))
}

// writeAndDrain writes the last text of a connection. It reads on for a moment, since closing
// with input unread would reset the connection before they are seen.
func writeAndDrain(client net.Conn, text string) {
	_ = client.SetDeadline(time.Now().Add(time.Second))
	_, err := io.WriteString(client, text)
	finish(client, client, err)
	_, _ = io.Copy(io.Discard, client)
}
