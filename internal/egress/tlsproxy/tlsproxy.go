// Package tlsproxy serves a sandbox's connections to the hosts that have a credential or an
// HTTP rule. It ends their TLS itself, judges each request, and sends it on over a
// connection of its own. All other connections are relayed unopened, and never get here.
package tlsproxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/internal/egress/authority"
	"github.com/isolate/isolate/internal/egress/credential"
	"github.com/isolate/isolate/policy"
)

const (
	// The first bytes of two kinds of TLS record.
	recordAlert, recordHandshake = 21, 22
	// A connection's streams and their heads take the launcher's memory, so both are bounded.
	maxStreams     = 100
	maxHeaderBytes = 256 << 10
)

// A Proxy serves one sandbox. Set every field before its first use.
type Proxy struct {
	Network     *policy.Network
	Credentials *credential.Set
	Authority   *authority.Authority
	// Roots returns the authorities that a server's certificate must come from.
	Roots func() *x509.CertPool

	buffers copyBuffers
	batches bufferPool[[batchSize]byte]
}

// Opens reports whether connections to a normalized host and port are for p to serve. A nil
// Proxy opens none.
func (p *Proxy) Opens(host string, port int) bool {
	return p != nil && (p.Network.HasRules(host) || p.Credentials.GoesTo(host, port))
}

// A Route is the way to the host that a client has connected to.
type Route struct {
	// Host is normalized.
	Host string
	Port int
	// First, unless nil, is a connection that has been made already. Dial makes another.
	First net.Conn
	Dial  func(context.Context) (net.Conn, error)
	// Plain, unless nil, takes the requests that come without TLS.
	Plain http.RoundTripper
	// OneRequest closes the connection after its first request, since the client might
	// send the next one for another host.
	OneRequest bool
	// Denied and Failed are told what was refused, and what went wrong on the way.
	Denied func(*egress.Denial)
	Failed func(error)
}

// A session is one connection of a client.
type session struct {
	*Proxy
	Route
	// swap is empty unless the connection has TLS.
	swap    credential.Swap
	scrubs  bool
	scheme  string
	spare   *spare
	forward http.Handler

	// serving is held for reading by each request, and for writing to set ended.
	serving sync.RWMutex
	ended   bool
	// sawRequest is set once the client has sent a whole request's head.
	sawRequest atomic.Bool
}

// Serve serves a client until its connection ends. from reads what the client sends. Closing
// the client's connection makes it return.
func (p *Proxy) Serve(client net.Conn, from *bufio.Reader, route Route) {
	s := &session{Proxy: p, Route: route, scheme: "http", scrubs: p.Credentials.GoesTo(route.Host, route.Port)}
	s.spare = keepSpare(route.First, func() {
		s.Denied(s.otherProtocol())
		client.Close()
	})
	defer s.spare.close()
	first, err := from.Peek(1)
	if err != nil {
		return
	}
	var conn net.Conn = newWriteBehind(client, from, &p.batches)
	speaksHTTP2 := false
	if first[0] == recordHandshake {
		secure := tls.Server(conn, &tls.Config{GetConfigForClient: s.configFor})
		if err := secure.Handshake(); err != nil {
			s.handshakeFailed(err)
			return
		}
		conn, speaksHTTP2 = secure, secure.ConnectionState().NegotiatedProtocol == "h2"
		s.scheme, s.swap = "https", p.Credentials.For(s.Host, s.Port)
	}
	transport := s.newTransport(speaksHTTP2)
	defer transport.CloseIdleConnections()
	s.forward = s.newForwarder(transport)
	sentBytes := s.serveHTTP(conn)
	if sentBytes && !speaksHTTP2 && !s.sawRequest.Load() {
		s.Denied(s.otherProtocol())
	}
}

func (s *session) otherProtocol() *egress.Denial {
	return egress.Refuse(egress.CategoryHTTPRule, s.Host, s.Port, "it has an HTTP rule or a credential, and so takes only well-formed HTTP")
}

// configFor judges a client's hello, and returns the settings for its handshake.
func (s *session) configFor(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	protocols := []string{"h2", "http/1.1", "http/1.0"}
	_, notAddress := netip.ParseAddr(s.Host)
	switch {
	case hello.ServerName != "":
		if denial := egress.CheckClaim(s.Host, s.Port, "TLS server name", hello.ServerName); denial != nil {
			return nil, denial
		}
	case s.scrubs && notAddress != nil:
		return nil, egress.Refuse("name_mismatch", s.Host, s.Port, "it has a credential, and the client sent no TLS server name")
	}
	if len(hello.SupportedProtos) > 0 && !slices.ContainsFunc(protocols, func(name string) bool { return slices.Contains(hello.SupportedProtos, name) }) {
		return nil, s.otherProtocol()
	}
	leaf, err := s.Authority.Leaf(s.Host)
	if err != nil {
		return nil, err
	}
	// net/http would take "http/1.0" for a protocol that it does not know.
	if protocols = protocols[:2]; slices.Equal(hello.SupportedProtos, []string{"http/1.0"}) {
		protocols = nil
	}
	return &tls.Config{Certificates: []tls.Certificate{*leaf}, NextProtos: protocols, MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true}, nil
}

func (s *session) handshakeFailed(err error) {
	var denial *egress.Denial
	var alert *net.OpError
	switch {
	case errors.As(err, &denial):
		s.Denied(denial)
	case errors.As(err, &alert) && alert.Op == "remote error":
		s.Failed(errors.New("a program inside refused the certificate with which isolate opens this host's TLS: have it trust the file that $SSL_CERT_FILE names"))
	}
}

// serveHTTP returns when the connection and all of its requests have ended. It reports whether
// the client sent anything.
func (s *session) serveHTTP(client net.Conn) (sentBytes bool) {
	l := &oneListener{conn: client, done: make(chan struct{})}
	var active atomic.Bool
	server := &http.Server{
		Handler: s, ErrorLog: log.New(io.Discard, "", 0), DisableGeneralOptionsHandler: true, MaxHeaderBytes: maxHeaderBytes,
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateActive:
				active.Store(true)
			case http.StateClosed, http.StateHijacked:
				close(l.done)
			}
		},
	}
	server.SetKeepAlivesEnabled(!s.OneRequest)
	_ = server.Serve(l) // it always fails in the end
	s.serving.Lock()
	defer s.serving.Unlock()
	s.ended = true
	return active.Load()
}

// A oneListener hands out one connection, and fails once the server is done with that.
type oneListener struct {
	conn  net.Conn
	taken bool
	done  chan struct{}
}

func (l *oneListener) Accept() (net.Conn, error) {
	if l.taken {
		<-l.done
		return nil, net.ErrClosed
	}
	l.taken = true
	return l.conn, nil
}

func (l *oneListener) Close() error   { return nil }
func (l *oneListener) Addr() net.Addr { return l.conn.LocalAddr() }
