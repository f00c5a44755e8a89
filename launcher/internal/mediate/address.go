package mediate

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// An address is a copy of a struct sockaddr.
type address struct {
	family int
	// ip is set for the two Internet families. It is never IPv4 mapped into IPv6.
	ip netip.AddrPort
	// name is a Unix socket's path, or its abstract name with the zero byte that starts it.
	name string
}

func (a address) isAbstract() bool { return strings.HasPrefix(a.name, "\x00") }

// maxAddressSize is that of struct sockaddr_storage.
const maxAddressSize = 128

// parseAddress fails as the kernel would. It leaves out an IPv6 address's flow and scope.
func parseAddress(raw []byte) (a address, err error) {
	if len(raw) < 2 {
		return a, unix.EINVAL
	}
	a.family = int(binary.NativeEndian.Uint16(raw))
	const shortestIPv6 = 24 // without the scope
	switch {
	case a.family == unix.AF_INET && len(raw) >= unix.SizeofSockaddrInet4:
		a.ip = netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:])), binary.BigEndian.Uint16(raw[2:]))
	case a.family == unix.AF_INET6 && len(raw) >= shortestIPv6:
		a.ip = netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:])).Unmap(), binary.BigEndian.Uint16(raw[2:]))
	case a.family == unix.AF_UNIX && len(raw) > 2 && len(raw) <= unix.SizeofSockaddrUnix:
		if a.name = string(raw[2:]); !a.isAbstract() {
			a.name, _, _ = strings.Cut(a.name, "\x00")
		}
	case a.family == unix.AF_INET, a.family == unix.AF_INET6, a.family == unix.AF_UNIX:
		return a, unix.EINVAL
	}
	return a, nil
}

// readAddress copies an address from the caller's memory.
func (r request) readAddress(at uint64, size int) (address, error) {
	if size < 0 || size > maxAddressSize {
		return address{}, unix.EINVAL
	}
	memory := r.Memory(size)
	raw := memory.Bytes(at, size)
	if memory.Errno != 0 {
		return address{}, memory.Errno
	}
	return parseAddress(raw)
}

// sockaddr returns ip for a socket of a family.
func sockaddr(family int, ip netip.AddrPort) unix.Sockaddr {
	if family == unix.AF_INET && ip.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: ip.Addr().As4(), Port: int(ip.Port())}
	}
	return &unix.SockaddrInet6{Addr: ip.Addr().As16(), Port: int(ip.Port())}
}

// loopbackFor returns the loopback address of the same family as ip, with a port.
func loopbackFor(ip netip.Addr, port uint16) netip.AddrPort {
	if ip.Is4() {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
	}
	return netip.AddrPortFrom(netip.IPv6Loopback(), port)
}

// A binding is the address that a socket has taken.
type binding struct {
	address
	kind int
	// bothFamilies is set for an IPv6 socket that IPv4 reaches too.
	bothFamilies bool
}

func bindingOf(h *heldFile) binding {
	raw, _ := rawName(unix.SYS_GETSOCKNAME, h.fd) // the zero address is one that nothing reaches
	a, _ := parseAddress(raw)                     // likewise
	b := binding{address: a, kind: h.kind}
	if h.family == unix.AF_INET6 && a.ip.Addr().Is6() {
		only, err := unix.GetsockoptInt(h.fd, unix.SOL_IPV6, unix.IPV6_V6ONLY)
		b.bothFamilies = err == nil && only == 0
	}
	return b
}

// receives reports whether what a socket of a kind sends to an address arrives at b. An
// abstract name can be taken once for each kind.
func (b binding) receives(kind int, to address) bool {
	own := b.ip.Addr()
	switch {
	case b.kind != kind:
		return false
	case to.family == unix.AF_UNIX:
		return to.isAbstract() && b.name == to.name
	case b.ip.Port() == 0 || b.ip.Port() != to.ip.Port():
		return false
	case own.IsUnspecified():
		return to.ip.Addr().IsLoopback() && (b.bothFamilies || own.Is4() == to.ip.Addr().Is4())
	}
	return own == to.ip.Addr()
}

// findOwn returns the address at which to reach one of the sandbox's own sockets, where
// has tells whether one receives at an address. The wildcard address and the host's own
// ones, which its name may stand for, lead to the loopback.
func findOwn(to address, has func(address) bool) (own address, ok bool) {
	ip := to.ip.Addr()
	if to.family == unix.AF_UNIX || ip.IsLoopback() {
		return to, has(to)
	}
	// That a socket is bound to an address proves little: it can be bound to anyone's.
	if has(to) && isHostAddress(ip) {
		return to, true
	}
	own = address{family: to.family, ip: loopbackFor(ip, to.ip.Port())}
	return own, has(own) && (ip.IsUnspecified() || isHostAddress(ip))
}

func isHostAddress(ip netip.Addr) bool {
	all, _ := net.InterfaceAddrs() // without them, only the loopback's addresses work
	return slices.ContainsFunc(all, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == ip
	})
}
