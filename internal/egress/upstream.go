package egress

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/proxy"
)

// ErrProxy is wrapped by failures of the caller's own proxy.
var ErrProxy = errors.New("the caller's proxy")

// No error quotes the setting, which may hold a password.
var errBadProxy = errors.New("the proxy setting is not an http, https or socks5 URL")

const maxProxyReply = 16 << 10

// proxySetting keeps a setting that cannot be read from meaning "no proxy", as it
// does to package httpproxy.
func proxySetting(value string) string {
	if value == "" {
		return ""
	}
	if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	if u, err := url.Parse(value); err != nil || u.Hostname() == "" {
		return "invalid://invalid"
	}
	return value
}

// Forward says how to write requests for the caller's HTTP proxy.
type Forward struct {
	// Authority goes into the request line, after "http://".
	Authority string
	// Authorization is the Proxy-Authorization header, or empty. It must never
	// reach the sandbox, so send no TRACE request with it.
	Authorization string
}

// throughProxy follows a route that has a proxy. The caller chose the proxy, so its
// own address is not subject to the guard.
func (d *Dialer) throughProxy(ctx context.Context, r route, plainHTTP bool) (net.Conn, *Forward, error) {
	conn, err := d.reachProxy(ctx, r.proxy)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", ErrProxy, err)
	}
	forward := &Forward{Authority: r.authority}
	password, _ := r.proxy.User.Password()
	if r.proxy.User != nil {
		forward.Authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(r.proxy.User.Username()+":"+password))
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	switch {
	case strings.HasPrefix(r.proxy.Scheme, "socks5"):
		forward, err = nil, socksTunnel(conn, r, password)
	case !plainHTTP:
		forward, err = nil, httpTunnel(conn, forward)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, nil, fmt.Errorf("%w: %w", ErrProxy, err)
	}
	return conn, forward, nil
}

func (d *Dialer) reachProxy(ctx context.Context, u *url.URL) (net.Conn, error) {
	var usual string
	switch u.Scheme {
	case "http":
		usual = "80"
	case "https":
		usual = "443"
	case "socks5", "socks5h":
		usual = "1080"
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), usual), 10, 16)
	if err != nil || usual == "" {
		return nil, errBadProxy
	}
	addr, err := netip.ParseAddr(u.Hostname())
	addrs := []netip.Addr{addr}
	if err != nil {
		if addrs, err = d.resolve(ctx, u.Hostname(), dialTimeout); err != nil {
			return nil, err
		}
	}
	conn, err := d.race(ctx, addrs, int(port))
	if err != nil || u.Scheme != "https" {
		return conn, err
	}
	secure := tls.Client(conn, &tls.Config{ServerName: u.Hostname()})
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return secure, nil
}

func httpTunnel(conn net.Conn, to *Forward) error {
	request := "CONNECT " + to.Authority + " HTTP/1.1\r\nHost: " + to.Authority + "\r\n"
	if to.Authorization != "" {
		request += "Proxy-Authorization: " + to.Authorization + "\r\n"
	}
	if _, err := io.WriteString(conn, request+"\r\n"); err != nil {
		return err
	}
	// A byte at a time, since what follows the reply is the server's.
	var reply []byte
	for b := make([]byte, 1); !bytes.HasSuffix(reply, []byte("\n\r\n")) && !bytes.HasSuffix(reply, []byte("\n\n")); reply = append(reply, b[0]) {
		if len(reply) > maxProxyReply {
			return errors.New("its reply is too long")
		}
		if _, err := io.ReadFull(conn, b); err != nil {
			return err
		}
	}
	// Only the number is passed on: the rest of the reply could echo the password.
	var minor, status int
	if _, err := fmt.Sscanf(string(reply), "HTTP/1.%d %3d", &minor, &status); err != nil {
		return errors.New("its reply is not HTTP")
	}
	if status/100 != 2 {
		return fmt.Errorf("it answered %d", status)
	}
	return nil
}

// connected is a proxy.Dialer for a connection that is already made.
type connected struct{ net.Conn }

func (c connected) Dial(_, _ string) (net.Conn, error) { return c.Conn, nil }

func socksTunnel(conn net.Conn, r route, password string) error {
	var auth *proxy.Auth
	if r.proxy.User != nil {
		auth = &proxy.Auth{User: r.proxy.User.Username(), Password: password}
	}
	socks, err := proxy.SOCKS5("tcp", "proxy:1080", auth, connected{conn})
	if err == nil {
		_, err = socks.Dial("tcp", r.authority)
	}
	return err
}
