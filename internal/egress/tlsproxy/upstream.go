package tlsproxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

const handshakeTimeout = 30 * time.Second

// newTransport returns the session's way to its host, which offers HTTP/2 if the client did.
func (s *session) newTransport(http2 bool) *http.Transport {
	t := &http.Transport{
		DialContext: s.dial, ForceAttemptHTTP2: http2, DisableCompression: true,
		TLSHandshakeTimeout: handshakeTimeout, ExpectContinueTimeout: time.Second,
		MaxResponseHeaderBytes: maxHeaderBytes, MaxIdleConnsPerHost: maxStreams, MaxConnsPerHost: maxStreams,
	}
	if s.scheme == "https" {
		t.TLSClientConfig = &tls.Config{ServerName: s.Host, RootCAs: s.Roots(), MinVersion: tls.VersionTLS12}
	}
	return t
}

// A dialError is a failure from before anything was sent to the server.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

func (s *session) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	conn := s.spare.take()
	if conn == nil {
		var err error
		if conn, err = s.Dial(ctx); err != nil {
			return nil, dialError{err}
		}
	}
	return &readAhead{Conn: conn, batches: &s.batches}, nil
}

// A spare is a connection to the server that waits for the client's first request.
type spare struct {
	conn  net.Conn
	taken atomic.Bool
	// silent tells, once the watch has ended, whether the server has neither spoken nor left.
	silent chan bool
}

// keepSpare calls spoke if the server sends something unasked, as no HTTP server does. conn may be nil.
func keepSpare(conn net.Conn, spoke func()) *spare {
	s := &spare{conn: conn, silent: make(chan bool, 1)}
	if conn == nil {
		s.taken.Store(true)
		return s
	}
	go func() {
		start := make([]byte, len("HTTP/"))
		n, err := conn.Read(start)
		// Some HTTP servers do send a 408 before they drop an idle connection.
		if n > 0 && !bytes.HasPrefix([]byte("HTTP/"), start[:n]) && start[0] != recordAlert { //nolint:gocritic // what was read may be the shorter of the two
			spoke()
		}
		s.silent <- n == 0 && errors.Is(err, os.ErrDeadlineExceeded)
	}()
	return s
}

// take returns the connection, or nil if it is taken or no longer of use.
func (s *spare) take() net.Conn {
	if s.taken.Swap(true) {
		return nil
	}
	_ = s.conn.SetReadDeadline(time.Now()) // if it is closed, the read has ended too
	if <-s.silent && s.conn.SetReadDeadline(time.Time{}) == nil {
		return s.conn
	}
	s.conn.Close()
	return nil
}

func (s *spare) close() {
	if conn := s.take(); conn != nil {
		conn.Close()
	}
}

// silenceUnsolicited keeps one message of net/http out of the process's standard logger. It
// quotes the bytes that a server sends beyond an answer's end, which may echo a value, and a
// Transport cannot be given a logger of its own. It is called for each connection, since the
// program may have given the logger another output since the last.
func silenceUnsolicited() {
	output := log.Writer()
	if _, filtered := output.(withoutUnsolicited); !filtered {
		log.SetOutput(withoutUnsolicited{output})
	}
}

type withoutUnsolicited struct{ to io.Writer }

func (w withoutUnsolicited) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("Unsolicited response received")) {
		return len(line), nil
	}
	return w.to.Write(line)
}
