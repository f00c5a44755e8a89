package asking

import (
	"context"
	"sync"

	"github.com/isolate/isolate/internal/ask"
	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/policy"
)

// Hosts asks for connections. It is a [network.Asker].
type Hosts struct {
	asker *Asker

	mu sync.Mutex
	// allowed is the policy with each host that was allowed on its list, and network is its network.
	allowed *policy.Policy
	network *policy.Network
}

func allowHost(host string, port int) policy.Setting {
	return policy.Setting{Key: "network.allow", Value: egress.HostPort(host, port), Source: "--allow-host"}
}

// MayAsk reports whether listing the host is all that a connection needs, as far as can be
// told with no lookup. So it is false for a metadata address and for a denied host, and for
// a private address unless the policy allows those.
func (h *Hosts) MayAsk(host string, port int) bool {
	if reason := h.asker.broker.CutOff(); reason != "" {
		h.asker.flooded(reason)
		return false
	}
	if port == 0 {
		return true
	}
	p, flag := h.asker.at.Policy, allowHost(host, port)
	wider, err := p.With(flag)
	return err == nil && p.CheckAddition(flag) == nil && egress.NewDialer(wider.Network(), egress.Host{}).CheckIncludingPins(host, port) == nil
}

// Ask waits for the answer on one port of a host.
func (h *Hosts) Ask(ctx context.Context, host string, port int) {
	flag := allowHost(host, port)
	h.asker.ask(ctx, proposal{
		Request: ask.Request{Kind: ask.Host, Target: flag.Value}, flag: flag,
		refusal: policy.Setting{Key: "network.deny", Value: flag.Value, Source: "--deny-host"},
		grant:   func() error { return h.add(flag) },
	})
}

func (h *Hosts) add(flag policy.Setting) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	wider, err := h.allowed.With(flag)
	if err == nil {
		h.allowed, h.network = wider, wider.Network()
	}
	return err
}

// Lists is [egress.Extra.Lists] for the hosts that were allowed.
func (h *Hosts) Lists(host string, port int) (listed, mayBePrivate bool) {
	h.mu.Lock()
	n := h.network
	h.mu.Unlock()
	switch {
	case n == nil:
		return false, false
	case port == 0:
		return n.AllowsName(host), false
	}
	return n.Allows(host, port), n.AllowsPrivate(host, port)
}
