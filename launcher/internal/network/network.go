// Package network gives a sandbox the hosts and ports that its policy lists, by serving
// the sockets that PID 1 hands out.
package network

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/internal/egress/credential"
	"github.com/isolate/isolate/internal/egress/gateway"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/registries"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// maxUnreached bounds the notices about allowed hosts that could not be reached.
const maxUnreached = 10

// Network is one sandbox's way out. Close it even if Plan has failed.
type Network struct {
	recorder *record.Recorder
	// onDenial, unless nil, is told of each denial as it happens.
	onDenial func(report.Violation)
	// asker is nil unless unlisted hosts wait for an answer.
	asker Asker

	// FreePorts, if set before Plan, publishes at a free port where the policy's is taken.
	FreePorts bool

	// shared is nil unless [Network.ShareHost] was called.
	shared *Shared

	// The rest is set by Plan.
	plan    *plan.Plan
	allowed *policy.Network
	gateway *gateway.Gateway
	// published starts as the policy's list, and gets the ports that were used in the place of those.
	published []report.PublishedPort
	supply    *socketSupply
	// credentials is nil unless the policy has a credential or an HTTP rule.
	credentials *credential.Set
	// registries learns them on its first call, which most runs never make.
	registries func() *registries.Set
	// stopAsking ends the requests that ask registries where their files are.
	stopAsking context.CancelFunc
	// anchor keeps the network namespace alive, until all that was sent has been relayed.
	anchor   *os.File
	serveErr error
	// offlineTries counts attempts to reach an address where there is no route.
	offlineTries atomic.Int64
	// refusals counts connections to a closed port of the loopback.
	refusals atomic.Int64
	saidGaps sync.Once

	mu        sync.Mutex
	unreached []string
	told      map[report.Violation]bool
	// quiet are the denials that only the audit log has.
	quiet record.Events
}

// New returns the network of a sandbox that has not been planned yet. onDenial may be nil.
func New(recorder *record.Recorder, onDenial func(report.Violation)) *Network {
	return &Network{recorder: recorder, onDenial: onDenial}
}

// A listing is what a sandbox may reach.
type listing struct {
	// hosts are entries of an allowlist, and are reached through the gateway's namespace.
	hosts []string
	// hostPorts and hostAddresses are on the host's loopback.
	hostPorts     []int
	hostAddresses []netip.AddrPort
	// listeners is 0 if the sandbox needs no route to the gateway.
	listeners int
}

// Plan adds to l what the policy lists, and starts to serve it.
func (w *Network) Plan(l *plan.Plan) error {
	n := l.Policy.Network()
	if err := checkPolicy(l, n); err != nil {
		return err
	}
	w.plan, w.allowed, w.published = l, n, n.Published()
	w.registries = sync.OnceValue(func() *registries.Set { return registries.Learn(l.HostView()) })
	listed, dialer := listing{hosts: n.Hosts(), hostPorts: n.HostPorts()}, egress.NewDialer(n, egress.Host{})
	if len(listed.hosts) > 0 {
		listed.listeners = gateway.ListenersFor(listed.hosts)
	}
	if n.Registries() {
		w.addRegistries(&listed, dialer)
	} else {
		switchOffUpdateChecks(l)
	}
	w.addAsked(&listed, dialer)
	w.dropDeniedPorts(&listed)
	if listed.listeners == 0 && len(listed.hostPorts) == 0 {
		switchOffRetries(l)
	}
	opener, err := w.planOpening(l)
	if err != nil {
		return err
	}
	w.gateway = gateway.New(dialer, gateway.Events{Violated: w.denied, Connected: w.connected, Failed: w.noteUnreached})
	w.gateway.AskWith(w.asker)
	w.gateway.OpenTLS(opener)
	if w.shared != nil {
		return w.shared.plan(l, listed)
	}
	supply, err := newSocketSupply()
	if err != nil {
		return err
	}
	l.Network, w.supply = listed.spec(), supply
	l.Network.Channel, l.Network.Publish = supply.theirs, listed.listeners > 0 || len(n.Publish()) > 0
	if listed.listeners > 0 {
		pointAtGateway(l)
	} else {
		pointAtLoopback(l)
	}
	w.gateway.ReachInside(gateway.Inside{NewSocket: supply.request, Hostname: plan.Hostname, HostAddress: netip.AddrFrom4([4]byte{127, 0, 1, 1})})
	go func() {
		defer close(supply.ready)
		if w.serveErr = w.serveSockets(listed); w.serveErr != nil {
			supply.close() // fail closed: PID 1 cannot finish, or nothing answers
		}
	}()
	return w.publish()
}

// checkPolicy refuses what cannot work, and adds a notice for what has no effect.
func checkPolicy(l *plan.Plan, n *policy.Network) error {
	if l.Policy.Ring() == 3 && asksForNetwork(l.Policy) {
		l.Noticef("ring 3 has no network, whatever the policy lists\n  allow it with: --trust 0.6")
	}
	for _, host := range n.Hosts() {
		if strings.HasPrefix(host, "127.") || strings.HasPrefix(host, "[::1]") {
			l.Noticef("%s inside is the sandbox's own loopback\n  reach a port of the host with: --host-port PORT", host)
		}
	}
	for _, port := range n.Publish() {
		if slices.Contains(n.HostPorts(), port) {
			return fmt.Errorf("port %d is given to both --publish and --host-port, which would lead in a circle", port)
		}
	}
	return nil
}

// spec returns the sockets that PID 1 must make.
func (listed listing) spec() *nsinit.Network {
	spec := &nsinit.Network{
		Gateway: gateway.Address().As4(), Address: gateway.SandboxAddress().As4(), HostPorts: listed.hostPorts, Listeners: listed.listeners,
	}
	for _, address := range listed.hostAddresses {
		encoded, _ := address.MarshalBinary() // it cannot fail
		spec.HostAddresses = append(spec.HostAddresses, encoded)
	}
	return spec
}

func (w *Network) noteUnreached(text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.unreached) < maxUnreached && !slices.Contains(w.unreached, text) {
		w.unreached = append(w.unreached, text)
	}
}

// Close stops serving, and tells the user of the allowed hosts that could not be reached.
func (w *Network) Close() error {
	if w.gateway == nil {
		return nil
	}
	if w.stopAsking != nil {
		w.stopAsking()
	}
	if w.supply != nil {
		w.supply.close()
		<-w.supply.ready
	}
	w.gateway.Close()
	w.anchor.Close()
	for _, text := range w.unreached {
		w.recorder.Notify(report.Printable(text))
	}
	// If PID 1 ended first, it has a better error of its own.
	if w.serveErr != nil && !errors.Is(w.serveErr, io.EOF) {
		return fmt.Errorf("the network was not served: %w", w.serveErr)
	}
	return nil
}

// asksForNetwork reports whether a policy would have a network in ring 2.
func asksForNetwork(p *policy.Policy) bool {
	trusted, err := p.With(policy.Setting{Key: "trust", Value: "0.6"})
	return err == nil && !trusted.Network().Empty()
}

// pointAtGateway tells programs where the name server and the proxy are. They work
// without the proxy too, but with it they can show why they were denied.
func pointAtGateway(l *plan.Plan) {
	l.Add(nsinit.Mount{Kind: nsinit.File, Target: "/etc/resolv.conf", Source: "nameserver " + gateway.Address().String() + "\n"})
	pointAtProxy(l)
}

func pointAtProxy(l *plan.Plan) {
	proxy := "http://" + egress.HostPort(gateway.Address().String(), gateway.ProxyPort)
	// The caller's own setting may hold a password, and could not be reached anyway.
	chosen := func(name string) bool {
		return l.Policy.NamesVariable(name) && l.Env.Get(name) != l.Caller.Environ.Get(name)
	}
	for _, variable := range [...]struct{ name, value string }{
		{"http_proxy", proxy},
		{"https_proxy", proxy},
		{"no_proxy", "localhost,.localhost,127.0.0.1,127.0.0.0/8,0.0.0.0,::1," + plan.Hostname + "," + gateway.SandboxAddress().String()},
	} {
		if upper := strings.ToUpper(variable.name); !chosen(variable.name) && !chosen(upper) {
			l.Env.Set(variable.name, variable.value)
			l.Env.Set(upper, variable.value)
		}
	}
	for _, name := range [...]string{"all_proxy", "ALL_PROXY"} {
		if l.Env.Get(name) != "" && !chosen(name) {
			l.Env.Set(name, proxy)
		}
	}
}

// serveSockets hands PID 1's sockets to the gateway, in the order of
// [nsinit.Network].
func (w *Network) serveSockets(listed listing) (err error) {
	g, supply := w.gateway, w.supply
	if w.anchor, err = supply.receive(); err != nil {
		return err
	}
	if listed.listeners == 0 {
		g.AnswerLookups(w.anchor)
	}
	for _, port := range listed.hostPorts {
		for range 2 {
			socket, err := supply.receive()
			if socket != nil {
				err = g.HostPort(socket, port)
			}
			if err != nil {
				return err
			}
		}
	}
	for _, address := range listed.hostAddresses {
		socket, err := supply.receive()
		if socket != nil {
			err = g.HostAddress(socket, address)
		}
		if err != nil {
			return err
		}
	}
	if listed.listeners == 0 {
		return nil
	}
	sockets := make([]*os.File, 2+listed.listeners)
	for i := range sockets {
		if sockets[i], err = supply.receive(); err != nil {
			for _, socket := range sockets[:i] {
				socket.Close()
			}
			return err
		}
	}
	g.Route(listed.hosts, sockets[0], sockets[1], sockets[2:])
	return nil
}
