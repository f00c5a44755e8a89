package egress

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/isolate/isolate/policy"
)

// URLPort returns the port that an http or https URL leads to, or 0 if it has no
// valid one.
func URLPort(u *url.URL) int {
	switch {
	case u.Scheme != "http" && u.Scheme != "https":
		return 0
	case u.Port() != "":
		if port, err := strconv.ParseUint(u.Port(), 10, 16); err == nil {
			return int(port)
		}
		return 0
	case u.Scheme == "http":
		return 80
	}
	return 443
}

// CheckClaim refuses a TLS server name or an HTTP Host that is not the normalized
// host of its connection. A shared front end would serve another site for it.
func CheckClaim(host string, port int, what, claimed string) *Denial {
	name := claimed
	if bare, digits, err := net.SplitHostPort(claimed); err == nil && strings.Trim(digits, "0123456789") == "" {
		name = bare
	}
	if normal, err := policy.NormalizeHost(name); err == nil && normal == host {
		return nil
	}
	return Refuse("name_mismatch", host, port, "the "+what+" is "+strconv.QuoteToASCII(claimed[:min(len(claimed), 253)])+", which is another host")
}

// RoundTrip makes a Dialer an [http.RoundTripper]. Each request, and so each
// redirect of an [http.Client], is checked anew and has a connection of its own.
func (d *Dialer) RoundTrip(req *http.Request) (*http.Response, error) {
	conn, forward, err := d.dialFor(req)
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	transport := &http.Transport{
		DisableKeepAlives:      true,
		MaxResponseHeaderBytes: 256 << 10,
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	sent := req
	if forward != nil {
		sent = req.Clone(req.Context())
		// An opaque URL is the only way to a request line that differs from Host.
		sent.URL.Opaque = "//" + forward.Authority + "/" + strings.TrimPrefix(req.URL.EscapedPath(), "/")
		if forward.Authorization != "" {
			sent.Header.Set("Proxy-Authorization", forward.Authorization)
		}
	}
	resp, err := transport.RoundTrip(sent)
	if err != nil {
		conn.Close()
		return nil, err
	}
	resp.Request = req
	return resp, nil
}

func (d *Dialer) dialFor(req *http.Request) (net.Conn, *Forward, error) {
	port := URLPort(req.URL)
	if port == 0 || req.URL.Opaque != "" {
		return nil, nil, errors.New("not an http or https URL with a valid port")
	}
	host, denial := d.Check(req.URL.Hostname(), port)
	if denial == nil && req.Host != "" {
		denial = CheckClaim(host, port, "HTTP Host", req.Host)
	}
	if denial == nil {
		denial = CheckRequest(d.network, host, port, req)
	}
	if denial != nil {
		return nil, nil, denial
	}
	conn, forward, err := d.dial(req.Context(), req.URL.Scheme, host, port)
	if forward != nil {
		if denial := forward.CheckMethod(host, port, req.Method); denial != nil {
			conn.Close()
			return nil, nil, denial
		}
	}
	return conn, forward, err
}

// CheckMethod refuses what would make a proxy show its password or open a tunnel.
func (f *Forward) CheckMethod(host string, port int, method string) *Denial {
	method = strings.ToUpper(method)
	switch method {
	case http.MethodTrace, "TRACK", http.MethodConnect:
		return Refuse("malformed", host, port, method+" is not passed to the caller's proxy")
	}
	return nil
}
