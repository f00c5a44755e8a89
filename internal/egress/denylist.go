package egress

import "net/netip"

// CategoryDenyList is the category of a [Denial] by network.deny, which nothing may lift.
const CategoryDenyList = "deny_list"

// checkDenyList refuses a normalized host if network.deny lists it, or one of the addresses
// that it leads to. Port 0 stands for a lookup.
func (d *Dialer) checkDenyList(host string, port int, addrs ...netip.Addr) *Denial {
	if entry, denied := d.network.Denies(host, port); denied {
		return Refuse(CategoryDenyList, host, port, "network.deny lists "+entry)
	}
	if literal, err := netip.ParseAddr(host); err == nil {
		addrs = []netip.Addr{literal}
	} else if pin, pinned := d.network.Pinned(host); pinned {
		addrs = []netip.Addr{pin}
	}
	for _, addr := range addrs {
		addr = addr.WithZone("")
		for _, spelling := range append(embeddedIPv4(addr), addr) {
			if entry, denied := d.network.Denies(spelling.String(), port); denied {
				return Refuse(CategoryDenyList, host, port, "it leads to "+spelling.String()+", and network.deny lists "+entry)
			}
		}
	}
	return nil
}
