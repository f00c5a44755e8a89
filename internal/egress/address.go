package egress

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A class is a kind of address that is not public.
type class struct {
	// category goes into reports; noun follows "is" in a sentence.
	category, noun string
	// never is set where network.allow_private does not help.
	never bool
}

var (
	metadata    = class{"metadata", "a cloud metadata endpoint", true}
	unspecified = class{"unspecified", "an unspecified address", false}
	loopback    = class{"loopback", "a loopback address", false}
	private     = class{"private", "a private address", false}
	linkLocal   = class{"link_local", "a link-local address", false}
	carrierNAT  = class{"carrier_nat", "a carrier-grade NAT address", false}
	uniqueLocal = class{"unique_local", "a unique-local address", false}
	multicast   = class{"multicast", "a multicast address", false}
	reserved    = class{"reserved", "a reserved address", false}
	embedded    = class{"embedded_ipv4", "an IPv4 address inside an IPv6 one", false}
	ownAddress  = class{"own_address", "an address of this host", false}
	oddSpelling = class{"spelling", "an IPv4 address in an unusual spelling", true}
)

type addressRange struct {
	prefix netip.Prefix
	class  class
}

// ranges is searched from the top. What no row holds is public.
var ranges = sync.OnceValue(func() []addressRange {
	row := func(prefix string, c class) addressRange { return addressRange{netip.MustParsePrefix(prefix), c} }
	return []addressRange{
		row("169.254.169.254/32", metadata),     // AWS, Azure, Google and most others
		row("169.254.170.2/32", metadata),       // AWS ECS task credentials
		row("169.254.170.23/32", metadata),      // AWS EKS pod identity
		row("169.254.169.252/32", metadata),     // Google Kubernetes Engine
		row("169.254.42.42/32", metadata),       // Scaleway
		row("100.96.0.96/32", metadata),         // Volcengine
		row("169.254.0.23/32", metadata),        // Tencent
		row("100.100.100.200/32", metadata),     // Alibaba
		row("192.0.0.192/32", metadata),         // Oracle
		row("168.63.129.16/32", metadata),       // Azure WireServer, in a public range
		row("fd00:ec2::254/128", metadata),      // AWS
		row("fd00:ec2::23/128", metadata),       // AWS EKS pod identity
		row("fd20:ce::254/128", metadata),       // Google
		row("fd00:c1::a9fe:a9fe/128", metadata), // Oracle
		row("fd00:a9fe:a9fe::1/128", metadata),  // Akamai
		row("fd00:42::42/128", metadata),        // Scaleway
		row("fe80::a9fe:a9fe/128", metadata),    // OpenStack

		row("0.0.0.0/8", unspecified),
		row("10.0.0.0/8", private),
		row("100.64.0.0/10", carrierNAT),
		row("127.0.0.0/8", loopback),
		row("169.254.0.0/16", linkLocal),
		row("172.16.0.0/12", private),
		row("192.0.0.0/24", reserved),   // protocol assignments
		row("192.0.2.0/24", reserved),   // documentation
		row("192.88.99.0/24", reserved), // 6to4 relays
		row("192.168.0.0/16", private),
		row("198.18.0.0/15", reserved),   // benchmarking
		row("198.51.100.0/24", reserved), // documentation
		row("203.0.113.0/24", reserved),  // documentation
		row("224.0.0.0/4", multicast),
		row("240.0.0.0/4", reserved),

		row("::/128", unspecified),
		row("::1/128", loopback),
		row("fc00::/7", uniqueLocal),
		row("fe80::/10", linkLocal),
		row("ff00::/8", multicast),
		row("2001::/23", reserved),     // protocol assignments
		row("2001:db8::/32", reserved), // documentation
		row("3fff::/20", reserved),     // documentation
		// Only 2000::/3 is allocated for global unicast.
		row("::/3", reserved),
		row("4000::/2", reserved),
		row("8000::/1", reserved),
	}
})

// An embedding is an IPv6 range whose addresses lead to an IPv4 one.
type embedding struct {
	prefix netip.Prefix
	// at lists the bytes that hold the IPv4 address, and flip the bits to invert.
	at   [4]int
	flip byte
}

var embeddings = sync.OnceValue(func() []embedding {
	prefix, last := netip.MustParsePrefix, [4]int{12, 13, 14, 15}
	return []embedding{
		{prefix("::ffff:0:0/96"), last, 0},   // mapped
		{prefix("::ffff:0:0:0/96"), last, 0}, // translated
		{prefix("::/96"), last, 0},           // compatible
		{prefix("64:ff9b::/96"), last, 0},    // NAT64
		// A local NAT64 prefix may have any of the lengths of RFC 6052.
		{prefix("64:ff9b:1::/48"), last, 0},
		{prefix("64:ff9b:1::/48"), [4]int{9, 10, 11, 12}, 0},
		{prefix("64:ff9b:1::/48"), [4]int{7, 9, 10, 11}, 0},
		{prefix("64:ff9b:1::/48"), [4]int{6, 7, 9, 10}, 0},
		{prefix("2002::/16"), [4]int{2, 3, 4, 5}, 0}, // 6to4
		{prefix("2001::/32"), last, 0xff},            // Teredo
	}
})

// embeddedIPv4 returns the IPv4 addresses that an IPv6 address may stand for.
func embeddedIPv4(addr netip.Addr) (inner []netip.Addr) {
	if addr == netip.IPv6Loopback() || addr.IsUnspecified() {
		return nil
	}
	b := addr.As16()
	for _, e := range embeddings() {
		if e.prefix.Contains(addr) {
			inner = append(inner, netip.AddrFrom4([4]byte{b[e.at[0]] ^ e.flip, b[e.at[1]] ^ e.flip, b[e.at[2]] ^ e.flip, b[e.at[3]] ^ e.flip}))
		}
	}
	return inner
}

// classify returns what keeps an address from being public, if anything does.
func classify(addr netip.Addr) (c class, public bool) {
	addr = addr.WithZone("") // no prefix contains an address with a zone
	if inner := embeddedIPv4(addr); len(inner) > 0 {
		if slices.ContainsFunc(inner, func(a netip.Addr) bool { c, _ := classify(a); return c == metadata }) {
			return metadata, false
		}
		return embedded, false
	}
	for _, r := range ranges() {
		if r.prefix.Contains(addr) {
			return r.class, false
		}
	}
	if !addr.IsValid() {
		return reserved, false
	}
	return class{}, true
}

// classifyName judges a normalized name that is not an IP address by itself, with
// no lookup.
func classifyName(name string) (c class, public bool) {
	switch name {
	case "metadata.google.internal", "metadata.goog", "metadata", "instance-data", "instance-data.ec2.internal", "metadata.tencentyun.com",
		"api.metadata.cloud.ibm.com":
		return metadata, false
	}
	// The C library reads 2130706433, 0x7f.1 and 0177.0.0.1 as addresses, and so may
	// a proxy. No top-level domain is a number.
	last := name[strings.LastIndexByte(name, '.')+1:]
	digits := "0123456789"
	if hex, ok := strings.CutPrefix(last, "0x"); ok {
		last, digits = hex, digits+"abcdef"
	}
	if strings.Trim(last, digits) == "" {
		return oddSpelling, false
	}
	return class{}, true
}

// HostPort joins a host and a port as the allowlist writes them.
func HostPort(host string, port int) string { return bracketed(host) + ":" + strconv.Itoa(port) }

func bracketed(host string) string {
	if strings.Contains(host, ":") {
		return "[" + host + "]"
	}
	return host
}
