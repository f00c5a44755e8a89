package gateway

import (
	"encoding/binary"
	"net/netip"
	"sync"
)

// Made-up addresses are handed out in turn from 198.18.1.0 to 198.19.254.255. Only
// the latest are remembered, so that a forgotten one is refused for a long time
// before it stands for another name.
const (
	firstMadeUp = 198<<24 | 18<<16 | 1<<8
	madeUpCount = 1<<17 - 512
	maxNames    = 1 << 14
)

// names gives each allowed name an address of its own.
type names struct {
	mu     sync.Mutex
	byName map[string]netip.Addr
	byAddr map[netip.Addr]string
	next   uint32
}

func madeUp(i uint32) netip.Addr {
	var b [4]byte
	binary.BigEndian.PutUint32(b[:], firstMadeUp+i%madeUpCount)
	return netip.AddrFrom4(b)
}

func (n *names) address(name string) netip.Addr {
	n.mu.Lock()
	defer n.mu.Unlock()
	if addr, ok := n.byName[name]; ok {
		return addr
	}
	if n.byName == nil {
		n.byName, n.byAddr = map[string]netip.Addr{}, map[netip.Addr]string{}
	}
	oldest, addr := madeUp(n.next+madeUpCount-maxNames), madeUp(n.next)
	delete(n.byName, n.byAddr[oldest])
	delete(n.byAddr, oldest)
	n.byName[name], n.byAddr[addr], n.next = addr, name, (n.next+1)%madeUpCount
	return addr
}

// host returns the name that an address stands for, or else the address itself.
func (n *names) host(addr netip.Addr) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if name, ok := n.byAddr[addr]; ok {
		return name
	}
	return addr.String()
}
