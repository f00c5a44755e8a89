package network

import (
	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/internal/egress/gateway"
)

// An Asker has a person decide on hosts, and keeps those that were allowed.
type Asker interface {
	gateway.Asker
	// Lists is [egress.Extra.Lists] for the hosts that were allowed.
	Lists(host string, port int) (listed, mayBePrivate bool)
}

// AskWith has connections to unlisted hosts wait for a. It must come before [Network.Plan].
func (w *Network) AskWith(a Asker) { w.asker = a }

// addAsked gives the sandbox a route, and room for the ports that may be allowed later.
func (w *Network) addAsked(listed *listing, dialer *egress.Dialer) {
	if w.asker != nil {
		listed.listeners = max(listed.listeners, gateway.ListenersFor(append([]string{"*"}, listed.hosts...)))
		dialer.Extend(egress.Extra{Lists: w.asker.Lists})
	}
}
