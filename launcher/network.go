package launcher

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/internal/egress/gateway"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// maxUnreached bounds the notices about allowed hosts that could not be reached.
const maxUnreached = 10

func (s *Sandbox) planNetwork() error {
	n := s.policy.Network()
	if n.Empty() {
		if s.policy.Ring() == 3 && slices.ContainsFunc(s.policy.Grants(), isNetworkGrant) {
			s.plan.Noticef("ring 3 has no network, whatever the policy lists\n  allow it with: --trust 0.6")
		}
		return nil
	}
	for _, host := range n.Hosts() {
		if strings.HasPrefix(host, "127.") || strings.HasPrefix(host, "[::1]") {
			s.plan.Noticef("%s inside is the sandbox's own loopback: reach a port of the host with --host-port PORT", host)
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
		s.pointAtGateway()
	}
	s.spec.Network = spec

	var mu sync.Mutex
	var unreached []string
	g := gateway.New(egress.NewDialer(n, egress.Host{}), gateway.Events{
		Violated:  s.violated,
		Connected: s.connected,
		Failed: func(text string) {
			mu.Lock()
			defer mu.Unlock()
			if len(unreached) < maxUnreached && !slices.Contains(unreached, text) {
				unreached = append(unreached, text)
			}
		},
	})
	var anchor *os.File
	var serveErr error
	go func() {
		defer close(supply.ready)
		if anchor, serveErr = supply.receive(); serveErr == nil {
			serveErr = serveSockets(g, n.Hosts(), spec, supply)
		}
		if serveErr != nil {
			supply.close() // fail closed: PID 1 cannot finish, or nothing answers
		}
	}()
	s.onClose(func() error {
		supply.close()
		<-supply.ready
		g.Close()
		anchor.Close()
		for _, text := range unreached {
			s.notify(report.Printable(text))
		}
		return unlessGone(serveErr)
	})
	return publish(g, n, supply)
}

func isNetworkGrant(c policy.Capability) bool {
	return c.Kind == policy.NetConnect || c.Kind == policy.NetListen
}

func publish(g *gateway.Gateway, n *policy.Network, supply *socketSupply) error {
	for _, port := range n.Publish() {
		if err := g.Publish(port, supply.request); err != nil {
			return fmt.Errorf("cannot publish port %d: %w", port, err)
		}
	}
	return nil
}

// pointAtGateway tells programs where the name server and the proxy are. They work
// without the proxy too, but with it they can show why they were denied.
func (s *Sandbox) pointAtGateway() {
	address := gateway.Address().String()
	s.plan.Add(nsinit.Mount{Kind: nsinit.File, Target: "/etc/resolv.conf", Source: "nameserver " + address + "\n"})
	proxy := "http://" + egress.HostPort(address, gateway.ProxyPort)
	// The caller's own setting may hold a password, and could not be reached anyway.
	chosen := func(name string) bool {
		return s.policy.NamesVariable(name) && s.plan.Env.Get(name) != s.plan.Caller.Environ.Get(name)
	}
	for _, variable := range [...]struct{ name, value string }{
		{"http_proxy", proxy},
		{"https_proxy", proxy},
		{"no_proxy", "localhost,.localhost,127.0.0.1,127.0.0.0/8,0.0.0.0,::1," + plan.Hostname + "," + gateway.SandboxAddress().String()},
	} {
		if upper := strings.ToUpper(variable.name); !chosen(variable.name) && !chosen(upper) {
			s.plan.Env.Set(variable.name, variable.value)
			s.plan.Env.Set(upper, variable.value)
		}
	}
	for _, name := range [...]string{"all_proxy", "ALL_PROXY"} {
		if s.plan.Env.Get(name) != "" && !chosen(name) {
			s.plan.Env.Set(name, proxy)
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
