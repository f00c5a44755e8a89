package network

import (
	"context"
	"net/http"
	"net/netip"
	"slices"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/internal/egress/gateway"
	"github.com/isolate/isolate/internal/registries"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// sparePorts is how many further ports the hosts of registries' files may have.
const sparePorts = 4

// addRegistries lets the sandbox reach the user's package registries.
func (w *Network) addRegistries(listed *listing, dialer *egress.Dialer) {
	l, set := w.plan, w.registries()
	set.PrivateDefaults = w.allowed.PrivateRegistries()
	all := set.All()
	if len(all) == 0 {
		l.Noticef("no package registry was found in your settings or your installed tools\n  name one with: --allow-host HOST")
		w.saidGaps.Do(func() { l.Notices = append(l.Notices, set.Gaps...) })
	}
	for _, r := range all {
		addr, err := netip.ParseAddr(r.Host)
		switch {
		case !r.Loopback():
			listed.hosts = append(listed.hosts, r.String())
		case slices.ContainsFunc(w.Published(), func(p report.PublishedPort) bool { return p.Host == r.Port || p.Inside == r.Port }):
			l.Noticef("the registry at %s is left out, since that port is published", r)
		case err == nil:
			// Where a listener for "localhost" has taken the address, that one serves.
			listed.hostAddresses = append(listed.hostAddresses, netip.AddrPortFrom(addr, uint16(r.Port)))
		case !slices.Contains(listed.hostPorts, r.Port):
			listed.hostPorts = append(listed.hostPorts, r.Port)
		}
	}
	listed.listeners = gateway.ListenersFor(listed.hosts) + sparePorts

	var asking context.Context
	asking, w.stopAsking = context.WithCancel(context.Background())
	dialer.Extend(egress.Extra{Lists: set.Lists, Discover: func(host string) {
		set.Discover(asking, host, func(r registries.Registry) http.RoundTripper {
			if _, denied := w.allowed.Denies(r.Host, r.Port); r.Loopback() && !denied {
				return &http.Transport{DisableKeepAlives: true}
			}
			return dialer
		})
	}})

	if l.Policy.Sandbox().Toolchains {
		for _, f := range l.HostView().RarerSettings() {
			l.Add(nsinit.Mount{Kind: nsinit.File, Target: f.Path, Source: f.Text, Optional: true})
		}
	}
}

// connected records a host that was reached.
func (w *Network) connected(c report.Connection) {
	w.recorder.Connected(c)
	if w.allowed.Registries() {
		w.registries().Reached(c.Host, c.Port)
	}
}

// sayGaps names the tools whose default registry is not known. It waits for a denial, since
// most runs do not use those tools.
func (w *Network) sayGaps() {
	for _, gap := range w.registries().Gaps {
		w.recorder.Notify(gap)
	}
}
