// Package egress is the one way from a sandbox to the network. A [Dialer] applies
// the allowlist, the pins, the SSRF guard and the caller's own proxy.
package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

const (
	dialTimeout = 30 * time.Second
	// attemptDelay is the head start of each address over the next (RFC 8305).
	attemptDelay = 250 * time.Millisecond
	maxAttempts  = 8
)

// Host is what a [Dialer] uses of the machine. A nil field means the real thing.
type Host struct {
	Lookup  func(ctx context.Context, name string) ([]netip.Addr, error)
	Connect func(ctx context.Context, to netip.AddrPort) (net.Conn, error)
	// Addresses returns the machine's own.
	Addresses func() ([]netip.Addr, error)
	// Getenv gives HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY.
	Getenv func(name string) string
}

// A Dialer connects to what a policy allows, and is safe for many goroutines. It
// records nothing: callers report each [*Denial] and each host reached.
type Dialer struct {
	network  *policy.Network
	host     Host
	proxyFor func(*url.URL) (*url.URL, error)
	lookups  lookups
	extras   []Extra
}

// NewDialer returns the dialer for a policy's network. Pass the zero Host outside
// tests.
func NewDialer(n *policy.Network, host Host) *Dialer {
	if host.Lookup == nil {
		host.Lookup = lookup
	}
	if host.Connect == nil {
		host.Connect = connect
	}
	if host.Addresses == nil {
		host.Addresses = ownAddresses
	}
	if host.Getenv == nil {
		host.Getenv = os.Getenv
	}
	env := host.Getenv
	all := cmp.Or(env("all_proxy"), env("ALL_PROXY"))
	proxies := httpproxy.Config{
		HTTPProxy:  proxySetting(cmp.Or(env("http_proxy"), env("HTTP_PROXY"), all)),
		HTTPSProxy: proxySetting(cmp.Or(env("https_proxy"), env("HTTPS_PROXY"), all)),
		NoProxy:    cmp.Or(env("no_proxy"), env("NO_PROXY")),
	}
	return &Dialer{
		network: n, host: host, proxyFor: proxies.ProxyFunc(),
		lookups: lookups{places: make(chan struct{}, maxLookups), waiting: map[string]int{}},
	}
}

func lookup(ctx context.Context, name string) ([]netip.Addr, error) {
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap() // package net returns some IPv4 addresses mapped
	}
	return addrs, err
}

func connect(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", to.String())
}

func ownAddresses() (own []netip.Addr, err error) {
	addrs, err := net.InterfaceAddrs()
	for _, a := range addrs {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own, err
}

// CheckName judges a lookup of a name, and looks nothing up. It returns the name's
// one spelling.
func (d *Dialer) CheckName(name string) (string, *Denial) {
	normal, err := policy.NormalizeHost(name)
	if err != nil {
		return "", malformed(name, 443)
	}
	if denial := d.checkDenyList(normal, 0); denial != nil {
		return "", denial.ofLookup(normal)
	}
	if c, _ := classifyName(normal); !c.never && d.allowsName(normal) {
		return normal, nil
	}
	// The port is not known yet, so the hint is for the web's.
	_, denial := d.Check(normal, 443)
	if denial == nil || denial.Kind == report.KindNetwork && d.allowsName(normal) {
		return normal, nil // a listed IPv4 address, which some clients look up, or a host that was just discovered
	}
	return "", denial.ofLookup(normal)
}

// Check judges a host and port as far as can be done with no lookup. It returns
// the host's one spelling.
func (d *Dialer) Check(host string, port int) (string, *Denial) {
	normal, err := policy.NormalizeHost(host)
	if err != nil || port < 1 || port > 65535 {
		return "", malformed(host, port)
	}
	if denial := d.checkDenyList(normal, port); denial != nil {
		return "", denial
	}
	d.discover(normal)
	c, public := classifyName(normal)
	literal, err := netip.ParseAddr(normal)
	if err == nil {
		c, public = classify(literal)
	} else if normal == "localhost" {
		c, public = loopback, false
	}
	switch {
	case !public && (c.never || !d.allowsPrivate(normal, port)):
		return "", guarded(normal, port, literal, c)
	case d.allows(normal, port):
		return normal, nil
	}
	denial := unlisted(normal, port)
	if pin, ok := d.network.Pinned(normal); ok {
		if c, public := classify(pin); !public {
			byAddress := guarded(normal, port, pin, c)
			denial.Hint, denial.Flag, denial.HostLoopback = byAddress.Hint, byAddress.Flag, byAddress.HostLoopback
		}
	}
	return "", denial
}

// CheckIncludingPins is [Dialer.Check], and also judges the address of a pinned name.
func (d *Dialer) CheckIncludingPins(host string, port int) *Denial {
	host, denial := d.Check(host, port)
	if pin, pinned := d.network.Pinned(host); denial == nil && pinned {
		errors.As(d.guard(host, port, []netip.Addr{pin}), &denial)
	}
	return denial
}

// A route is a way to a host that passed every check.
type route struct {
	// addrs are the checked addresses. With a proxy there may be none.
	addrs []netip.Addr
	port  int
	proxy *url.URL
	// authority is what the proxy is asked for.
	authority string
}

// route resolves a host once and checks every address. scheme selects the proxy.
func (d *Dialer) route(ctx context.Context, scheme, host string, port int) (route, error) {
	host, denial := d.Check(host, port)
	if denial != nil {
		return route{}, denial
	}
	r := route{port: port, authority: HostPort(host, port)}
	var err error
	if r.proxy, err = d.proxyFor(&url.URL{Scheme: scheme, Host: r.authority}); err != nil {
		return r, errBadProxy
	}
	// A proxy resolves a name again, and may get another answer. That is accepted
	// for a name that the user chose, but not where the command can choose any.
	pin, pinned := d.network.Pinned(host)
	byName := r.proxy != nil && !pinned && (!d.network.AllowsName("any-name.invalid") || d.allowsPrivate(host, port))
	if literal, err := netip.ParseAddr(host); err == nil {
		r.addrs = []netip.Addr{literal}
	} else if pinned {
		r.addrs = []netip.Addr{pin}
	} else if byName {
		r.addrs, _ = d.resolve(ctx, host, optionalLookup) // the proxy may know the name
	} else if r.addrs, err = d.resolve(ctx, host, dialTimeout); err != nil {
		return r, err
	}
	if err := d.guard(host, port, r.addrs); err != nil {
		return r, err
	}
	if !byName {
		// A proxy is more likely to have IPv4.
		first := max(0, slices.IndexFunc(r.addrs, netip.Addr.Is4))
		r.authority = HostPort(r.addrs[first].String(), port)
	}
	return r, nil
}

// guard refuses a host if any one of its addresses is out of bounds.
func (d *Dialer) guard(host string, port int, addrs []netip.Addr) error {
	if denial := d.checkDenyList(host, port, addrs...); denial != nil {
		return denial
	}
	mayBePrivate := d.allowsPrivate(host, port)
	var denial *Denial
	for _, addr := range addrs {
		switch c, public := classify(addr); {
		case c.never:
			return guarded(host, port, addr, c)
		case !public && !mayBePrivate && denial == nil:
			denial = guarded(host, port, addr, c)
		}
	}
	if denial != nil {
		return denial
	}
	if mayBePrivate {
		return nil
	}
	// Listed anew each time, since a laptop's addresses change during a run.
	own, err := d.host.Addresses()
	if err != nil {
		return fmt.Errorf("list this host's addresses: %w", err)
	}
	for _, addr := range addrs {
		if slices.Contains(own, addr.WithZone("")) {
			return guarded(host, port, addr, ownAddress)
		}
	}
	return nil
}

// Dial opens a stream to a name or IP address in any spelling. ctx bounds only
// the connecting. The error is a [*Denial] if it was refused.
func (d *Dialer) Dial(ctx context.Context, host string, port int) (net.Conn, error) {
	conn, _, err := d.dial(ctx, "https", host, port)
	return conn, err
}

// DialHTTP is [Dialer.Dial] for plain HTTP, which proxies seldom agree to tunnel.
// If it returns a [Forward], the stream ends at the caller's proxy.
func (d *Dialer) DialHTTP(ctx context.Context, host string, port int) (net.Conn, *Forward, error) {
	return d.dial(ctx, "http", host, port)
}

func (d *Dialer) dial(ctx context.Context, scheme, host string, port int) (net.Conn, *Forward, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	r, err := d.route(ctx, scheme, host, port)
	if err != nil {
		return nil, nil, err
	}
	if r.proxy != nil {
		return d.throughProxy(ctx, r, scheme == "http")
	}
	conn, err := d.race(ctx, r.addrs, port)
	return conn, nil, err
}

// race returns the first connection that is made to one of addrs. Each attempt
// starts when the one before has failed or had its head start.
func (d *Dialer) race(ctx context.Context, addrs []netip.Addr, port int) (net.Conn, error) {
	if len(addrs) == 1 {
		return d.host.Connect(ctx, netip.AddrPortFrom(addrs[0], uint16(port)))
	}
	type result struct {
		conn net.Conn
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, won := make(chan result), make(chan struct{})
	defer close(won)
	attempt := func(addr netip.Addr) {
		conn, err := d.host.Connect(ctx, netip.AddrPortFrom(addr, uint16(port)))
		select {
		case results <- result{conn, err}:
		case <-won:
			if err == nil {
				conn.Close()
			}
		}
	}
	var first error
	addrs = alternating(addrs)
	for running := 0; running > 0 || len(addrs) > 0; {
		var next <-chan time.Time
		if len(addrs) > 0 {
			go attempt(addrs[0])
			addrs, running, next = addrs[1:], running+1, time.After(attemptDelay)
		}
		select {
		case r := <-results:
			if r.err == nil {
				return r.conn, nil
			}
			first, running = cmp.Or(first, r.err), running-1
		case <-next:
		}
	}
	return nil, first
}

// alternating takes addresses from each family in turn, so that a broken one
// costs only one head start.
func alternating(addrs []netip.Addr) (mixed []netip.Addr) {
	rest := slices.Clone(addrs)
	for i := 0; len(rest) > 0 && len(mixed) < maxAttempts; {
		taken := rest[i]
		mixed, rest = append(mixed, taken), slices.Delete(rest, i, i+1)
		i = max(0, slices.IndexFunc(rest, func(a netip.Addr) bool { return a.Is4() != taken.Is4() }))
	}
	return mixed
}
