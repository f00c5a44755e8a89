package policy

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/glob"
	"github.com/isolate/isolate/policy/internal/hostname"
	"github.com/isolate/isolate/report"
)

var errOwnLoopback = errors.New("localhost inside is the sandbox's own: reach a port of the host with --host-port PORT (network.host_ports)")

func networkKeys() []key {
	port := atLeast(1, count[int](math.MaxUint16))
	return []key{
		hostList(),
		denyList(),
		list("network.quiet", deniedHost(), func(p *Policy) *[]hostname.Entry { return &p.network.quiet }),
		single("network.ssh_agent", boolean(), func(p *Policy) *bool { return &p.network.sshAgent }, onlyOff),
		single("network.registries", boolean(), func(p *Policy) *bool { return &p.network.registries }, onlyOff),
		single("network.allow_private", boolean(), func(p *Policy) *bool { return &p.network.allowPrivate }, onlyOff).narrowedBy(privateWithin),
		{
			name: "network.resolve", shape: shapeTable, set: setPin, get: getPins, subset: pinsWithin,
			reset: func(p *Policy) { p.network.pins = nil },
			validate: func(p *Policy) error {
				p.network.pins = sortedTable(p.network.pins, func(p pin) string { return p.name })
				return nil
			},
		},
		list("network.publish", publishedPort(port), func(p *Policy) *[]report.PublishedPort { return &p.network.publish }).
			narrowedBy(publishedWithin).validatedBy(publishesEachPortOnce),
		list("network.host_ports", port, func(p *Policy) *[]int { return &p.network.hostPorts }),
		credentialKey(),
		httpKey(),
	}
}

// publishedPort reads PORT, or HOST:INSIDE where the two differ.
func publishedPort(port codec[int]) codec[report.PublishedPort] {
	parse := func(s string, from origin) (p report.PublishedPort, err error) {
		host, inside, differ := strings.Cut(s, ":")
		if strings.Contains(inside, ":") {
			return p, fmt.Errorf("%q is not PORT or HOST_PORT:PORT_INSIDE: a port is always published on the loopback", s)
		}
		p.Host, err = port.parse(host, from)
		if p.Inside = p.Host; differ && err == nil {
			p.Inside, err = port.parse(inside, from)
		}
		return p, err
	}
	return codec[report.PublishedPort]{port.shape, parse, func(p report.PublishedPort) string {
		if p.Host == p.Inside {
			return port.format(p.Host)
		}
		return port.format(p.Host) + ":" + port.format(p.Inside)
	}}
}

func publishesEachPortOnce(p *Policy) error {
	inside := map[int]int{}
	for _, port := range p.network.publish {
		if other, taken := inside[port.Host]; taken {
			return fmt.Errorf("network.publish: port %d of the host cannot lead to both %d and %d", port.Host, other, port.Inside)
		}
		inside[port.Host] = port.Inside
	}
	return nil
}

// publishedWithin lets a child take only the host's ports that the parent may, and keeps
// each that the parent publishes leading where it did.
func publishedWithin(child, parent *Policy) error {
	if err := grantsWithin(NetListen)(child, parent); err != nil {
		return err
	}
	inside := map[int]int{}
	for _, port := range parent.published() {
		inside[port.Host] = port.Inside
	}
	for _, port := range child.published() {
		if theirs, ok := inside[port.Host]; ok && theirs != port.Inside {
			return fmt.Errorf("the parent's port %d leads to %d, not to %d", port.Host, theirs, port.Inside)
		}
	}
	return nil
}

// hostList is the row of network.allow, whose items may hold variables.
func hostList() key {
	k := list("network.allow", text(nil), func(p *Policy) *[]string { return &p.network.allow })
	k.set = allowHost
	return k.narrowedBy(grantsWithin(NetConnect)).validatedBy(expandsNoSecret)
}

func allowHost(p *Policy, written string, from origin) error {
	shown := withoutPassword(written)
	expanded, unset, err := p.expand(written, from)
	if err != nil {
		return fmt.Errorf("%q: %w", shown, err)
	}
	if unset != "" {
		p.notes = added(p.notes, fmt.Sprintf("network.allow: dropped %q because %s is not set", shown, unset))
		return nil
	}
	e, hadPath, err := hostname.Parse(expanded)
	if err != nil {
		return fmt.Errorf("%.300q: %w", shown, err)
	}
	if e.Host == "localhost" {
		return errOwnLoopback
	}
	if hadPath {
		p.notes = added(p.notes, fmt.Sprintf("network.allow: %q allows all of %s, since paths are not checked", shown, e))
	}
	p.network.allow = append(p.network.allow, e.String())
	return nil
}

// expand replaces each ${VAR}. An empty variable counts as unset, or else
// "*${SUFFIX}" would become "*".
func (p *Policy) expand(s string, from origin) (expanded, unset string, err error) {
	for {
		before, rest, found := strings.Cut(s, "${")
		expanded += before
		if !found {
			return expanded, "", nil
		}
		if from.child {
			return "", "", errors.New("a child policy cannot use ${VAR}")
		}
		name, after, closed := strings.Cut(rest, "}")
		if !closed || name == "" || !madeOf(name, "_") {
			return "", "", errors.New("a variable is written ${NAME}")
		}
		value := strings.TrimSpace(os.Getenv(name))
		if value == "" {
			return "", name, nil
		}
		if strings.Contains(value, "*") {
			return "", "", fmt.Errorf("%s holds a wildcard, which must be written in the policy itself", name)
		}
		p.expanded = added(p.expanded, name)
		expanded, s = expanded+value, after
	}
}

func expandsNoSecret(p *Policy) error {
	for _, name := range p.expanded {
		if slices.Contains(p.env.secrets, name) {
			return fmt.Errorf("%s is a secret, and network.allow would copy it into reports and logs", name)
		}
	}
	return nil
}

// privateWithin also stops a child from naming, under the parent's "*", a host
// that the parent could reach only at a public address.
func privateWithin(child, parent *Policy) error {
	if !child.network.allowPrivate {
		return nil
	}
	if !parent.network.allowPrivate {
		return errors.New("the parent does not allow private addresses")
	}
	var comparison glob.Comparison
	named := indexGrants(slices.DeleteFunc(parent.grantsOf(NetConnect), func(c Capability) bool {
		e, _, _ := hostname.Parse(c.Value)
		return !e.Named()
	}))
	for _, e := range hostEntries(child.Grants()) {
		near := named.near(Capability{NetConnect, e.String()})
		if e.Named() && !hostsCover(&comparison, hostEntries(near), e) && !hostsCover(&comparison, hostEntries(named.all), e) {
			return fmt.Errorf("the parent does not allow %s a private address", e)
		}
	}
	return nil
}

func setPin(p *Policy, s string, _ origin) error {
	name, ip, ok := strings.Cut(s, "=")
	if !ok {
		return fmt.Errorf("%q is not NAME=IP", s)
	}
	name, err := NormalizeHost(strings.TrimSpace(name))
	if err != nil {
		return err
	}
	if _, err := netip.ParseAddr(name); err == nil {
		return fmt.Errorf("%q is an address, not a name to resolve", name)
	}
	addr, err := netip.ParseAddr(strings.Trim(ip, " \t[]"))
	if err != nil || addr.Zone() != "" {
		return fmt.Errorf("%q is not an IP address", ip)
	}
	p.network.pins = append(p.network.pins, pin{name, addr})
	return nil
}

func getPins(p *Policy) (items []string) {
	for _, pin := range p.network.pins {
		items = append(items, pin.name+"="+pin.addr.String())
	}
	return items
}

// pinsWithin keeps every name that the child may use pointing where it did.
func pinsWithin(child, parent *Policy) error {
	mine, theirs := setOf(child.network.pins), setOf(parent.network.pins)
	for _, pin := range child.network.pins {
		if !theirs[pin] {
			return fmt.Errorf("the parent does not pin %s to %s", pin.name, pin.addr)
		}
	}
	hosts := indexGrants(child.grantsOf(NetConnect))
	for _, pin := range parent.network.pins {
		allowed := Network{entries: hostEntries(hosts.near(Capability{NetConnect, pin.name}))}
		// Any name may be a registry's.
		if !mine[pin] && (child.network.registries || allowed.AllowsName(pin.name)) {
			return fmt.Errorf("%s must stay pinned to %s", pin.name, pin.addr)
		}
	}
	return nil
}
