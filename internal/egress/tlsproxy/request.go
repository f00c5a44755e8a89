package tlsproxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/internal/egress/credential"
)

// flushInterval bounds the delay of a body of known length. Any other is passed on at once.
const flushInterval = 10 * time.Millisecond

// ServeHTTP judges one request, and sends it on.
func (s *session) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.sawRequest.Store(true)
	s.serving.RLock()
	defer s.serving.RUnlock()
	if s.ended {
		return
	}
	if denial := s.judge(r); denial != nil {
		s.fail(w, r, denial)
		return
	}
	// A server may answer while the client still sends. HTTP/2 always allows that.
	_ = http.NewResponseController(w).EnableFullDuplex()
	w.Header()["Content-Type"] = nil // or else net/http guesses one
	s.forward.ServeHTTP(w, r)
}

func (s *session) judge(r *http.Request) *egress.Denial {
	// Only HTTP/1.0 may leave the name out.
	if r.Host != "" || r.ProtoAtLeast(1, 1) {
		if denial := egress.CheckClaim(s.Host, s.Port, "HTTP Host", r.Host); denial != nil {
			return denial
		}
	}
	if _, port, err := net.SplitHostPort(r.Host); err == nil && port != strconv.Itoa(s.Port) {
		return egress.Refuse("name_mismatch", s.Host, s.Port, "the HTTP Host names another port")
	}
	switch upgrade := r.Header.Get("Upgrade"); {
	case strings.EqualFold(r.Method, http.MethodConnect), r.Method == "PRI", r.URL.Opaque != "":
		return s.otherProtocol()
	case upgrade != "" && !egress.IsWebSocket(r):
		// A server need not follow an offer of another protocol, so clients go on in HTTP.
		r.Header.Del("Upgrade")
	}
	return egress.CheckRequest(s.Network, s.Host, s.Port, r)
}

func (s *session) newForwarder(transport http.RoundTripper) http.Handler {
	if s.scheme == "http" && s.Plain != nil {
		transport = s.Plain
	}
	if s.scrubs {
		silenceUnsolicited()
		transport = scrubbing{s.Credentials, transport}
	}
	return &httputil.ReverseProxy{
		Rewrite: s.rewrite, Transport: transport, ErrorHandler: s.fail,
		FlushInterval: flushInterval, BufferPool: &s.buffers, ErrorLog: log.New(io.Discard, "", 0),
	}
}

type scrubbing struct {
	credentials *credential.Set
	next        http.RoundTripper
}

func (t scrubbing) RoundTrip(r *http.Request) (*http.Response, error) {
	return t.credentials.Exchange(t.next, r)
}

// rewrite addresses a request to the session's host, whatever its URL says.
func (s *session) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.User = s.scheme, egress.HostPort(s.Host, s.Port), nil
	// ReverseProxy has taken these out, as a server's front end should. The server would get them without us.
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	if !s.Network.HasRules(s.Host) {
		for _, name := range [...]string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Proto"} {
			if values := r.In.Header[name]; values != nil {
				r.Out.Header[name] = values
			}
		}
	}
	s.swap.Apply(r.Out.Header)
}

// fail answers a request with why it was refused, or could not be sent on.
func (s *session) fail(w http.ResponseWriter, r *http.Request, err error) {
	status := http.StatusBadGateway
	var text string
	var denial *egress.Denial
	if errors.As(err, &denial) {
		s.Denied(denial)
		status, text = http.StatusForbidden, strings.TrimSuffix(denial.Detail+"\n  "+denial.Hint, "\n  ")
	} else {
		err = s.withoutServersWords(err)
		text = fmt.Sprintf("could not reach %s: %v", egress.HostPort(s.Host, s.Port), err)
		if r.Context().Err() == nil {
			s.Failed(err)
		}
	}
	http.Error(w, "isolate: "+text, status)
}

// withoutServersWords replaces an error that might quote a part of an answer, and so of a value.
func (s *session) withoutServersWords(err error) error {
	switch {
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return fmt.Errorf("%s; to trust another authority, name its file in isolate's own $SSL_CERT_FILE, and keep it outside the workspace", s.Credentials.Scrub(err.Error()))
	case !s.scrubs, errors.As(err, new(dialError)), errors.As(err, new(credential.Unreadable)), errors.As(err, new(*net.OpError)),
		errors.As(err, new(tls.RecordHeaderError)), errors.Is(err, context.Canceled):
		return err
	}
	return errors.New("the server closed the connection, or its answer is not valid HTTP")
}
