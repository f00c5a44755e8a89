package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/isolate/isolate/policy/internal/hostname"
	"github.com/isolate/isolate/report"
)

type pin struct {
	name string
	addr netip.Addr
}

type networkTable struct {
	allow        []string
	allowPrivate bool
	pins         []pin
	registries   bool
	publish      []report.PublishedPort
	hostPorts    []int
	deny         []hostname.Entry
	quiet        []hostname.Entry
	sshAgent     bool
	credentials  []Credential
	http         []httpRule
	// grantsOnly is set where credentials and HTTP rules allow no host by themselves.
	grantsOnly bool
}

// Network is the allowlist and the rest of the [network] table. It judges names
// only: the addresses that they lead to are for an SSRF guard to check.
type Network struct {
	entries []hostname.Entry
	table   networkTable
}

// Network returns the network that p allows. In ring 3 it is empty.
func (p *Policy) Network() *Network {
	if p.Ring() == 3 {
		return &Network{}
	}
	n := &Network{entries: hostEntries(p.grantsOf(NetConnect)), table: p.network}
	n.table.publish = p.published()
	return n
}

// published returns the ports of network.publish and of NetListen grants, whatever the
// ring. A grant's port leads to the same one inside, unless network.publish says otherwise.
func (p *Policy) published() (ports []report.PublishedPort) {
	inside := map[int]int{}
	for _, port := range p.network.publish {
		inside[port.Host] = port.Inside
	}
	for _, c := range p.grantsOf(NetListen) {
		if port, err := strconv.Atoi(c.Value); err == nil {
			ports = append(ports, report.PublishedPort{Host: port, Inside: cmp.Or(inside[port], port)})
		}
	}
	return unique(ports)
}

func hostEntries(grants []Capability) (entries []hostname.Entry) {
	for _, c := range grants {
		if c.Kind != NetConnect {
			continue
		}
		if e, _, err := hostname.Parse(c.Value); err == nil {
			entries = append(entries, e)
		}
	}
	return unique(entries)
}

// NormalizeHost returns the spelling in which hosts are compared: lower case,
// ASCII, with no trailing dot, and an IP address without brackets.
func NormalizeHost(host string) (string, error) {
	normal, err := hostname.Normalize(host)
	if err != nil {
		return "", fmt.Errorf("%.300q is not a host: %w", host, err)
	}
	return normal, nil
}

// Empty reports whether there is nothing to set up: no host, registry, port or SSH agent.
func (n *Network) Empty() bool {
	return len(n.entries)+len(n.table.publish)+len(n.table.hostPorts) == 0 && !n.table.registries && !n.table.sshAgent
}

// Registries reports whether native commands may also reach the package registries that the
// user's tools are set to. The launcher finds those, and no other method knows them.
func (n *Network) Registries() bool { return n.table.registries }

// PrivateRegistries reports whether the tools' default registries may have private addresses,
// as where a company's DNS leads them to a cache.
func (n *Network) PrivateRegistries() bool { return n.table.registries && n.table.allowPrivate }

// Hosts returns the allowlist in its canonical spelling.
func (n *Network) Hosts() []string {
	hosts := make([]string, len(n.entries))
	for i, e := range n.entries {
		hosts[i] = e.String()
	}
	return hosts
}

func (n *Network) matching(host string) (entries []hostname.Entry) {
	host, err := hostname.Normalize(host)
	for _, e := range n.entries {
		if err == nil && matchText(e.Host, host) {
			entries = append(entries, e)
		}
	}
	return entries
}

func validPort(port int) bool { return 0 < port && port < 1<<16 }

// Allows reports whether the allowlist covers a name or IP address, in any
// spelling, on a port, and network.deny does not.
func (n *Network) Allows(host string, port int) bool {
	_, denied := n.Denies(host, port)
	return !denied && validPort(port) && slices.ContainsFunc(n.matching(host), func(e hostname.Entry) bool { return e.Takes(port) })
}

// AllowsName reports whether the allowlist has a name on some port. It may then be
// looked up, unless [Network.Denies] it on every port.
func (n *Network) AllowsName(name string) bool { return len(n.matching(name)) > 0 }

// AllowsPrivate reports whether the host may have a private address: that takes
// network.allow_private and an entry other than "*".
func (n *Network) AllowsPrivate(host string, port int) bool {
	return n.table.allowPrivate && validPort(port) &&
		slices.ContainsFunc(n.matching(host), func(e hostname.Entry) bool { return e.Named() && e.Takes(port) })
}

// Pinned returns the address that network.resolve gives a name. A pin does not
// allow the name.
func (n *Network) Pinned(name string) (netip.Addr, bool) {
	name, _ = hostname.Normalize(name) // no pin has the empty name
	for _, p := range n.table.pins {
		if p.name == name {
			return p.addr, true
		}
	}
	return netip.Addr{}, false
}

// Publish returns the ports inside that the host can reach on its loopback.
func (n *Network) Publish() (ports []int) {
	for _, port := range n.table.publish {
		ports = append(ports, port.Inside)
	}
	return unique(ports)
}

// Published is [Network.Publish] with the host's port that leads to each.
func (n *Network) Published() []report.PublishedPort { return slices.Clone(n.table.publish) }

// SSHAgent reports whether native commands may list the keys of the caller's SSH agent, and
// sign with them.
func (n *Network) SSHAgent() bool { return n.table.sshAgent }

// HostPorts returns the ports on the host's loopback that can be reached inside, unless
// [Network.Denies] them for "localhost".
func (n *Network) HostPorts() []int { return slices.Clone(n.table.hostPorts) }

// withoutPassword returns an entry or URL in a form fit for a message.
func withoutPassword(s string) string {
	if i := strings.LastIndexByte(s, '@'); i >= 0 {
		s = "…" + s[i:]
	}
	s, _, _ = strings.Cut(s, "?")
	return s
}

func parseHostEntry(s string) (string, error) {
	e, hadPath, err := hostname.Parse(s)
	if err != nil {
		return "", fmt.Errorf("%.300q: %w", withoutPassword(s), err)
	}
	if hadPath {
		return "", fmt.Errorf("a URL's path cannot be enforced: write %q to allow the whole host", e.String())
	}
	return e.String(), nil
}
