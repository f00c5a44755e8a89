package network

import (
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/report"
)

// maxTold bounds the denials that are told as they happen. The report has the rest.
const maxTold = 200

// denied records a violation from the gateway, and tells of it at once if it is new.
func (w *Network) denied(v report.Violation) {
	if v.Kind == report.KindNetwork && w.allowed.Quiet(hostAndPort(v)) {
		w.logQuietly(v)
		return
	}
	v = w.withBestHint(v)
	w.recorder.Violated(v)
	if w.onDenial == nil {
		return
	}
	v = w.recorder.Secrets.MaskViolation(v)
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.told[v] && len(w.told) < maxTold {
		if w.told == nil {
			w.told = map[report.Violation]bool{}
		}
		w.told[v] = true
		w.onDenial(v)
	}
}

// logQuietly puts a denial in the audit log, once, and in no report.
func (w *Network) logQuietly(v report.Violation) {
	w.mu.Lock()
	added, isNew := w.quiet.AddViolation(v)
	w.mu.Unlock()
	if isNew {
		w.recorder.Log(added)
	}
}

// dropDeniedPorts leaves out the ports of the host's loopback that network.deny covers. Those
// are relayed without the dialer, which judges all other connections.
func (w *Network) dropDeniedPorts(listed *listing) {
	deniedWithNotice := func(host string, port int) bool {
		entry, denied := w.allowed.Denies(host, port)
		if denied {
			w.plan.Noticef("%s of the host cannot be reached, since network.deny lists %s", egress.HostPort(host, port), entry)
		}
		return denied
	}
	listed.hostPorts = slices.DeleteFunc(listed.hostPorts, func(port int) bool { return deniedWithNotice("localhost", port) })
	listed.hostAddresses = slices.DeleteFunc(listed.hostAddresses, func(a netip.AddrPort) bool { return deniedWithNotice(a.Addr().String(), int(a.Port())) })
}

// offline reports whether the policy lists no host.
func (w *Network) offline() bool {
	if w.shared != nil {
		return w.shared.listed.listeners == 0
	}
	return w.plan.Network.Listeners == 0
}

// withBestHint adds to a denial what the gateway does not know: the ring, and whether the
// host is a package registry.
func (w *Network) withBestHint(v report.Violation) report.Violation {
	if v.Hint == "" {
		return v
	}
	host, port := hostAndPort(v)
	// With a network namespace and no route, only lookups get this far.
	denied := "denied: look up " + host
	if w.shared != nil && port != 0 {
		denied = "denied: connect to " + v.Target
	}
	if w.offline() && v.Kind == report.KindNetwork && v.Category != categoryHostServer {
		v.Category, v.Detail = "offline", denied+": no host is allowed"
	}
	switch {
	case w.plan.Policy.Ring() == 3:
		v.Kind, v.Detail, v.Hint = report.KindRing, denied+": ring 3 may not use the network", "allow it with: --trust 0.6"
	case w.allowed.Registries():
		w.saidGaps.Do(w.sayGaps)
	default:
		// A registry that the user's settings do not name must be public, so for one that
		// the guard has refused, the flag would not help.
		if r, found := w.registries().Find(host, port); found && (r.Chosen || v.Kind == report.KindNetwork) {
			v.Detail, v.Hint = v.Detail+" ("+r.Origin()+")", "allow it with: --allow-registries"
		}
	}
	return v
}

// hostAndPort returns what a denial is about. For a lookup the port is 0, which stands for any.
func hostAndPort(v report.Violation) (host string, port int) {
	host, digits, err := net.SplitHostPort(v.Target)
	if err != nil {
		return v.Target, 0
	}
	port, _ = strconv.Atoi(digits) // the gateway wrote it
	return host, port
}
