// Package network gives a sandbox the hosts and ports that its policy lists, by serving
// the sockets that PID 1 hands out.
package network

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/internal/egress/gateway"
	"github.com/isolate/isolate/internal/record"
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
	// The next three are unset for a sandbox that has only its loopback.
	gateway *gateway.Gateway
	supply  *socketSupply
	// anchor keeps the network namespace alive, until all that was sent has been relayed.
	anchor   *os.File
	serveErr error
	// offlineTries counts attempts to use a network that is not there.
	offlineTries atomic.Int64

	mu        sync.Mutex
	unreached []string
}

// New returns the network of a sandbox that has not been planned yet.
func New(recorder *record.Recorder) *Network { return &Network{recorder: recorder} }

// Plan adds to l what the policy lists, and starts to serve it.
func (w *Network) Plan(l *plan.Plan) error {
	n := l.Policy.Network()
	if n.Empty() {
		if l.Policy.Ring() == 3 && slices.ContainsFunc(l.Policy.Grants(), isNetworkGrant) {
			l.Noticef("ring 3 has no network, whatever the policy lists\n  allow it with: --trust 0.6")
		}
		return nil
	}
	for _, host := range n.Hosts() {
		if strings.HasPrefix(host, "127.") || strings.HasPrefix(host, "[::1]") {
			l.Noticef("%s inside is the sandbox's own loopback: reach a port of the host with --host-port PORT", host)
		}
	}
	for _, port := range n.Publish() {
		if slices.Contains(n.HostPorts(), port) {
			return fmt.Errorf("port %d is given to both --publish and --host-port, which would lead in a circle", port)
		}
	}
	supply, err := newSocketSupply()
	if err != nil {
		return err
	}
	spec := &nsinit.Network{
		Channel: supply.theirs, Gateway: gateway.Address().As4(), Address: gateway.SandboxAddress().As4(),
		HostPorts: n.HostPorts(), Publish: len(n.Publish()) > 0,
	}
	if hosts := n.Hosts(); len(hosts) > 0 {
		spec.Listeners = gateway.ListenersFor(hosts)
		pointAtGateway(l)
	}
	l.Network, w.supply = spec, supply
	w.gateway = gateway.New(egress.NewDialer(n, egress.Host{}), gateway.Events{
		Violated: w.recorder.Violated, Connected: w.recorder.Connected, Failed: w.noteUnreached,
	})
	go func() {
		defer close(supply.ready)
		if w.anchor, w.serveErr = supply.receive(); w.serveErr == nil {
			w.serveErr = serveSockets(w.gateway, n.Hosts(), spec, supply)
		}
		if w.serveErr != nil {
			supply.close() // fail closed: PID 1 cannot finish, or nothing answers
		}
	}()
	for _, port := range n.Publish() {
		if err := w.gateway.Publish(port, supply.request); err != nil {
			return fmt.Errorf("cannot publish port %d: %w", port, err)
		}
	}
	return nil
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
	w.supply.close()
	<-w.supply.ready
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

func isNetworkGrant(c policy.Capability) bool {
	return c.Kind == policy.NetConnect || c.Kind == policy.NetListen
}

// pointAtGateway tells programs where the name server and the proxy are. They work
// without the proxy too, but with it they can show why they were denied.
func pointAtGateway(l *plan.Plan) {
	address := gateway.Address().String()
	l.Add(nsinit.Mount{Kind: nsinit.File, Target: "/etc/resolv.conf", Source: "nameserver " + address + "\n"})
	proxy := "http://" + egress.HostPort(address, gateway.ProxyPort)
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
func serveSockets(g *gateway.Gateway, hosts []string, spec *nsinit.Network, supply *socketSupply) error {
	for _, port := range spec.HostPorts {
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
	if spec.Listeners == 0 {
		return nil
	}
	sockets := make([]*os.File, 2+spec.Listeners)
	for i := range sockets {
		var err error
		if sockets[i], err = supply.receive(); err != nil {
			for _, socket := range sockets[:i] {
				socket.Close()
			}
			return err
		}
	}
	g.Route(hosts, sockets[0], sockets[1], sockets[2:])
	return nil
}
