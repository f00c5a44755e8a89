package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/glob"
	"github.com/isolate/isolate/policy/internal/hostname"
)

// denyList is the row of network.deny. Unlike other lists, a child's adds to its parent's.
func denyList() key {
	k := list("network.deny", deniedHost(), func(p *Policy) *[]hostname.Entry { return &p.network.deny })
	k.reset = func(*Policy) {}
	return k.narrowedBy(deniesWithin)
}

func deniedHost() codec[hostname.Entry] {
	return codec[hostname.Entry]{shapeText, parseDenied, formatDenied}
}

// parseDenied reads an entry of network.deny, in which a host alone stands for every port.
// It refuses an entry that would deny less than it seems to.
func parseDenied(written string, _ origin) (hostname.Entry, error) {
	e, hadPath, err := hostname.Parse(written)
	addr, notAddress := netip.ParseAddr(e.Host)
	switch {
	case err != nil:
	case hadPath:
		err = errors.New("a path cannot be denied: write HOST or HOST:PORT")
	case notAddress == nil:
		e.Host = addr.Unmap().String()
	case endsInNumber(e.Host) && !strings.Contains(e.Host, "*"):
		err = errors.New("write an IPv4 address as four decimal numbers")
	}
	if err != nil {
		return e, fmt.Errorf("%.300q: %w", withoutPassword(written), err)
	}
	if e.Port == hostname.WebPorts {
		e.Port = hostname.AnyPort
	}
	return e, nil
}

func endsInNumber(host string) bool {
	last := host[strings.LastIndexByte(host, '.')+1:]
	return strings.HasPrefix(last, "0x") || strings.Trim(last, "0123456789") == ""
}

func formatDenied(e hostname.Entry) string { return strings.TrimSuffix(e.String(), ":*") }

func deniesWithin(child, parent *Policy) error {
	var comparison glob.Comparison
	mine := setOf(child.network.deny)
	for _, e := range parent.network.deny {
		if !mine[e] && (!forNamesOnly(e) || !hostsCover(&comparison, child.network.deny, e)) {
			return fmt.Errorf("the parent denies %s", formatDenied(e))
		}
	}
	return nil
}

// forNamesOnly reports whether an entry is about names, and so matches no address: "*ad*"
// must not match an IPv6 address by chance.
func forNamesOnly(e hostname.Entry) bool {
	return !strings.Contains(e.Host, ":") && strings.Trim(e.Host, "0123456789.*") != ""
}

// DeniedHosts returns the entries of network.deny in their canonical spelling.
func (n *Network) DeniedHosts() (entries []string) {
	for _, e := range n.table.deny {
		entries = append(entries, formatDenied(e))
	}
	return entries
}

// Denies returns the entry of network.deny that covers a name or IP address, in any
// spelling, on a port. With port 0 it finds only an entry that covers every port. A denial
// wins over all that allows.
func (n *Network) Denies(host string, port int) (entry string, denied bool) {
	return covering(n.table.deny, host, port)
}

func covering(entries []hostname.Entry, host string, port int) (entry string, found bool) {
	if len(entries) == 0 {
		return "", false
	}
	host, _ = hostname.Normalize(host) // what is no host is never allowed
	for _, spelling := range sameHost(host) {
		_, notAddress := netip.ParseAddr(spelling)
		i := slices.IndexFunc(entries, func(e hostname.Entry) bool {
			return e.Takes(port) && (notAddress != nil || !forNamesOnly(e)) && matchText(e.Host, spelling)
		})
		if i >= 0 {
			return formatDenied(entries[i]), true
		}
	}
	return "", false
}

// sameHost returns a normalized host, and the other names that the loopback has.
func sameHost(host string) []string {
	addr, err := netip.ParseAddr(host)
	switch addr = addr.Unmap(); {
	case host == "localhost", addr.IsUnspecified(): // a connection to 0.0.0.0 goes to the loopback
		return []string{host, "localhost", "127.0.0.1", "::1"}
	case addr.IsLoopback():
		return []string{addr.String(), "localhost"}
	case err == nil:
		return []string{addr.String()}
	}
	return []string{host}
}

// Quiet reports whether network.quiet covers a host, as [Network.Denies] would. A denial of
// that host then goes only to the audit log.
func (n *Network) Quiet(host string, port int) bool {
	_, covered := covering(n.table.quiet, host, port)
	return covered
}
