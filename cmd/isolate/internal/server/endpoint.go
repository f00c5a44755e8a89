package server

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/isolate/isolate/internal/localsocket"
	"github.com/isolate/isolate/policy"
)

// Endpoint is where a server listens. One of Socket and Address is set.
type Endpoint struct {
	// Socket is the absolute path of a Unix socket.
	Socket string
	// Address is on loopback, and needs a Token.
	Address netip.AddrPort
	Token   string
}

// ParseAddress reads HOST:PORT, :PORT or PORT, and refuses any host but loopback.
func ParseAddress(text string) (netip.AddrPort, error) {
	host, portText, err := net.SplitHostPort(text)
	if err != nil {
		host, portText = "", text
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("%q is not an address such as 127.0.0.1:7077", text)
	}
	if host == "" || host == "localhost" {
		host = "127.0.0.1"
	}
	ip, err := netip.ParseAddr(host)
	if err != nil || !ip.IsLoopback() {
		return netip.AddrPort{}, fmt.Errorf("%q is not on loopback, and the API has no TLS\n  use 127.0.0.1, and a tunnel to reach it from elsewhere", text)
	}
	return netip.AddrPortFrom(ip.Unmap(), uint16(port)), nil
}

// TokenVariable holds the token where no file is named.
const TokenVariable = "ISOLATE_TOKEN"

const minToken, maxToken = 16, 4096

// TakeToken reads the token from a file, or else from [TokenVariable], which it unsets
// either way so that no policy can pass it on. It returns "" if there is none.
func TakeToken(file string) (string, error) {
	token, source := os.Getenv(TokenVariable), "$"+TokenVariable
	if err := os.Unsetenv(TokenVariable); err != nil || file == "" && token == "" {
		return "", err
	}
	if file != "" {
		content, err := readPrivate(file)
		if err != nil {
			return "", fmt.Errorf("token: %w", err)
		}
		token, source = content, file
	}
	token = strings.TrimSpace(token)
	if len(token) < minToken || len(token) > maxToken || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("the token in %s must be %d to %d ASCII characters without spaces\n  make one with: head -c 24 /dev/urandom | base64", source, minToken, maxToken)
	}
	return token, nil
}

func readPrivate(file string) (string, error) {
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil {
		return "", err
	} else if info.Mode().IsRegular() && info.Mode()&0o006 != 0 {
		return "", fmt.Errorf("%s is open to every user\n  fix: chmod 600 %[1]s", file)
	}
	content, err := io.ReadAll(io.LimitReader(f, 2*maxToken))
	return string(content), err
}

func (at Endpoint) listen(p *policy.Policy) (net.Listener, error) {
	if at.Socket != "" {
		listener, err := localsocket.Listen(at.Socket)
		if err != nil {
			return nil, fmt.Errorf("listen on %s: %w", at.Socket, err)
		}
		return listener, nil
	}
	if at.Token == "" {
		return nil, errors.New("any user of this machine can reach a port, so --listen needs a token\n  give it with --token-file FILE, or in $" + TokenVariable)
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at.Address))
	if err != nil {
		return nil, err
	}
	if port := listener.Addr().(*net.TCPAddr).Port; slices.Contains(p.Network().HostPorts(), port) {
		listener.Close()
		return nil, fmt.Errorf("--host-port %d would let sandboxes reach this server\n  listen on another port, or on a socket", port)
	}
	return listener, nil
}

func (at Endpoint) name(listener net.Listener) string {
	if at.Socket != "" {
		return at.Socket
	}
	return "http://" + listener.Addr().String()
}

func (at Endpoint) dial(ctx context.Context) (net.Conn, error) {
	if at.Socket != "" {
		return localsocket.Dial(ctx, at.Socket)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", at.Address.String())
}

// admit refuses a request from a sandbox, from a web page, or without the token.
func (at Endpoint) admit(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch {
	case r.Context().Value(sandboxedKey{}) != nil:
		return refuse(http.StatusForbidden, "the client is in another user namespace, as a sandbox is")
	case r.Header["Origin"] != nil:
		return refuse(http.StatusForbidden, "requests from web pages are refused")
	case at.Socket == "" && !namesLoopback(r.Host):
		// A page whose name was rebound to loopback sends no Origin with a GET.
		return refuse(http.StatusForbidden, "the Host header must name loopback")
	case at.Token != "" && !bears(r, at.Token):
		w.Header().Set("WWW-Authenticate", `Bearer realm="isolate"`)
		return refuse(http.StatusUnauthorized, "the bearer token is missing or wrong")
	}
	return nil
}

func namesLoopback(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	ip, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

// bears compares hashes, so that the time taken does not tell the length either.
func bears(r *http.Request, token string) bool {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, want := sha256.Sum256([]byte(strings.TrimLeft(given, " "))), sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}
