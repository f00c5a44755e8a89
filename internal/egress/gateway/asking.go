package gateway

import (
	"context"
	"strings"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/policy"
)

// An Asker may have a host added to the allowlist while the client waits. It gets
// normalized hosts, from many goroutines. The dialer judges again after each answer.
type Asker interface {
	// MayAsk reports at once whether an answer could allow a host. Port 0 stands for any.
	MayAsk(host string, port int) bool
	// Ask returns when there is an answer, or ctx has ended.
	Ask(ctx context.Context, host string, port int)
}

// AskWith has connections to unlisted hosts wait for a. It must be called before the
// gateway is given a socket.
//
// A resolver gives up within seconds, so a lookup does not wait. It gets a made-up address,
// as that of a listed name does, and nothing is looked up outside until a connection is allowed.
func (g *Gateway) AskWith(a Asker) { g.asker = a }

// askable returns the one spelling of a denied host, if an answer could lift the denial.
func (g *Gateway) askable(host string, port int, denial *egress.Denial) (normal string, ok bool) {
	// A denial that no flag would lift has none.
	if g.asker == nil || denial.Flag == "" || denial.HostLoopback {
		return "", false
	}
	normal, err := policy.NormalizeHost(host)
	return normal, err == nil && g.asker.MayAsk(normal, port)
}

// checkName is [egress.Dialer.CheckName], and also passes a name that can be asked for.
func (g *Gateway) checkName(name string) (string, *egress.Denial) {
	normal, denial := g.dialer.CheckName(name)
	if denial == nil || strings.HasSuffix(name, ".invalid.") {
		return normal, denial
	}
	if normal, ok := g.askable(name, 0, denial); ok {
		return normal, nil
	}
	return "", denial
}

// checkAtOnce returns the denial of a connection, unless there is none or it can be asked for.
func (g *Gateway) checkAtOnce(host string, port int) *egress.Denial {
	_, denial := g.dialer.Check(host, port)
	if denial == nil {
		return nil
	}
	if _, ok := g.askable(host, port, denial); ok {
		return nil
	}
	return denial
}

// checkAfterAsking is [egress.Dialer.Check], after the wait for an answer if one could help.
func (g *Gateway) checkAfterAsking(host string, port int) (string, *egress.Denial) {
	normal, denial := g.dialer.Check(host, port)
	if denial == nil {
		return normal, nil
	}
	if normal, ok := g.askable(host, port, denial); ok {
		g.asker.Ask(g.serving, normal, port)
		return g.dialer.Check(host, port)
	}
	return "", denial
}
