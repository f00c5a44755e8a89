package pid1

import (
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

const (
	loopbackIndex = 1
	// The ends of the veth pair. Lower numbers may belong to the kernel's tunnels.
	insideIndex, gatewayIndex = 100, 101
	routeTable                = 100
	// admitted marks the packets that the launcher sends.
	admitted = 1
)

// addGateway makes the second network namespace. It has no process and no way
// out: it is only where the launcher's sockets are, so that they take no port from
// the command.
func addGateway(c channel, n *wire.Network) error {
	inside, err := openRouting()
	if err != nil {
		return err
	}
	defer inside.close()
	home, err := unix.IoctlRetInt(inside.fd, unix.SIOCGSKNS)
	if err != nil {
		return fmt.Errorf("open the network namespace: %w", err)
	}
	defer unix.Close(home)

	// The runtime makes no new thread from a locked one, so none inherits the visit.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("make the gateway's network namespace: %w", err)
	}
	err = configureGateway(c, n, home)
	if back := unix.Setns(home, unix.CLONE_NEWNET); back != nil {
		return fmt.Errorf("leave the gateway's network namespace: %w", back) // which ends PID 1
	}
	runtime.UnlockOSThread()
	if err != nil {
		return err
	}

	inside.up(insideIndex)
	inside.addAddress(insideIndex, n.Address, 30)
	// Only TCP has a default route, so that anything else fails at once.
	inside.addRoute(unix.RTN_UNICAST, unix.RT_SCOPE_UNIVERSE, insideIndex, 0, attribute(unix.RTA_GATEWAY, n.Gateway[:]))
	inside.addRule(attribute(unix.FRA_IP_PROTO, []byte{unix.IPPROTO_TCP}))
	return inside.err
}

func configureGateway(c channel, n *wire.Network, home int) error {
	r, err := openRouting()
	if err != nil {
		return err
	}
	defer r.close()
	r.addVeth(home)
	if errors.Is(r.err, unix.EOPNOTSUPP) {
		return fmt.Errorf("%w\n  the kernel needs its veth module: sudo modprobe veth", r.err)
	}
	r.up(loopbackIndex)
	r.up(gatewayIndex)
	// Every address but the sandbox's is delivered here. As that route is not in the
	// kernel's "local" table, only transparent sockets can answer from one: the
	// kernel cannot refuse a SYN before the launcher has seen it.
	r.addRoute(unix.RTN_LOCAL, unix.RT_SCOPE_HOST, loopbackIndex, 0, nil)
	r.addRoute(unix.RTN_UNICAST, unix.RT_SCOPE_LINK, gatewayIndex, 32, attribute(unix.RTA_DST, n.Address[:]))
	r.addRule(nil)
	if r.err != nil {
		return r.err
	}

	roomy, transparent := option(unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20), option(unix.SOL_IP, unix.IP_TRANSPARENT, 1)
	err = c.sendNew(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_TCP,
		keepOnlyNewSYNs, roomy, option(unix.SOL_IP, unix.IP_HDRINCL, 1), option(unix.SOL_SOCKET, unix.SO_MARK, admitted))
	if err == nil {
		err = c.sendNew(unix.AF_INET, unix.SOCK_DGRAM, 0, transparent, bindTo(&unix.SockaddrInet4{Port: 53, Addr: n.Gateway}))
	}
	for i := 0; i < n.Listeners && err == nil; i++ {
		err = c.sendNew(unix.AF_INET, unix.SOCK_STREAM, 0, transparent, dropNewSYNs)
	}
	if err != nil {
		return fmt.Errorf("make the gateway's sockets: %w", err)
	}
	return nil
}

// A raw socket's filter sees the IP header first, and a TCP socket's the TCP header.
func keepOnlyNewSYNs(fd int) error {
	return filterSYNs(fd, unix.SockFilter{Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH}, wholePacket, 0)
}

func dropNewSYNs(fd int) error {
	return filterSYNs(fd, unix.SockFilter{Code: unix.BPF_LDX | unix.BPF_IMM}, 0, wholePacket)
}

const wholePacket = 1<<32 - 1

// filterSYNs keeps so many bytes of a SYN that is not yet admitted, and so many of
// any other packet. findHeader loads the offset of the TCP header.
func filterSYNs(fd int, findHeader unix.SockFilter, ofNew, ofOthers uint32) error {
	const (
		mark    = 1<<32 - 0x1000 + 20 // SKF_AD_OFF + SKF_AD_MARK
		flagsAt = 13
		syn     = 0x02
	)
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: mark},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: admitted, Jt: 4},
		findHeader,
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_IND, K: flagsAt},
		{Code: unix.BPF_JMP | unix.BPF_JSET, K: syn, Jf: 1},
		{Code: unix.BPF_RET, K: ofNew},
		{Code: unix.BPF_RET, K: ofOthers},
	}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}
