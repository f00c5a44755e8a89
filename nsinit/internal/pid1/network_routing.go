package pid1

import (
	"encoding/binary"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// routing configures the network namespace that it was opened in, over netlink.
// After the first error it does nothing. Netlink libraries import package net,
// which PID 1 would have to initialise.
type routing struct {
	fd  int
	err error
}

func openRouting() (*routing, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open netlink: %w", err)
	}
	return &routing{fd: fd}, nil
}

func (r *routing) close() { unix.Close(r.fd) }

func word(n int) []byte { return binary.NativeEndian.AppendUint32(nil, uint32(n)) }

func halves(a, b int) []byte {
	return binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, uint16(a)), uint16(b))
}

func attribute(kind int, parts ...[]byte) []byte {
	value := slices.Concat(parts...)
	return slices.Concat(halves(unix.SizeofRtAttr+len(value), kind), value, make([]byte, -len(value)&3))
}

const createNew = unix.NLM_F_CREATE | unix.NLM_F_EXCL

func (r *routing) request(step string, kind, flags int, parts ...[]byte) {
	if r.err != nil {
		return
	}
	body := slices.Concat(parts...)
	header := slices.Concat(word(unix.SizeofNlMsghdr+len(body)), halves(kind, flags|unix.NLM_F_REQUEST|unix.NLM_F_ACK), word(0), word(0))
	// The kernel has answered by the time the write returns.
	var answer [unix.SizeofNlMsghdr + 4]byte
	_, err := unix.Write(r.fd, append(header, body...))
	if err == nil {
		_, err = unix.Read(r.fd, answer[:])
	}
	if code := int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:])); err == nil && code != 0 {
		err = unix.Errno(-code)
	}
	if err != nil {
		r.err = fmt.Errorf("%s: %w", step, err)
	}
}

// linkHeader is a struct ifinfomsg that turns flags on.
func linkHeader(index, flags int) []byte {
	return slices.Concat(word(0), word(index), word(flags), word(flags))
}

// addVeth joins this namespace to another. Both ends have the same hardware
// address, so that they need no ARP, and frames as large as a loopback's.
func (r *routing) addVeth(otherNamespace int) {
	const peer = 1 // VETH_INFO_PEER
	end := func(index int) []byte {
		return slices.Concat(linkHeader(index, unix.IFF_NOARP),
			attribute(unix.IFLA_IFNAME, []byte("eth0\x00")),
			attribute(unix.IFLA_ADDRESS, []byte{2, 0, 0, 0, 0, 1}),
			attribute(unix.IFLA_MTU, word(65520)),
			// One trip through the network stack then carries up to seven frames. Linux ignores this before 6.3.
			attribute(unix.IFLA_GSO_IPV4_MAX_SIZE, word(512_000)),
			attribute(unix.IFLA_NUM_TX_QUEUES, word(1)), attribute(unix.IFLA_NUM_RX_QUEUES, word(1)))
	}
	r.request("add a veth pair", unix.RTM_NEWLINK, createNew, end(gatewayIndex),
		attribute(unix.IFLA_LINKINFO,
			attribute(unix.IFLA_INFO_KIND, []byte("veth")),
			attribute(unix.IFLA_INFO_DATA, attribute(peer, end(insideIndex), attribute(unix.IFLA_NET_NS_FD, word(otherNamespace))))))
}

func (r *routing) up(index int) {
	r.request("bring a link up", unix.RTM_NEWLINK, 0, linkHeader(index, unix.IFF_UP))
}

func (r *routing) addAddress(index int, address [4]byte, bits byte) {
	r.request("add an address", unix.RTM_NEWADDR, createNew,
		[]byte{unix.AF_INET, bits, 0, unix.RT_SCOPE_UNIVERSE}, word(index), attribute(unix.IFA_LOCAL, address[:]))
}

func (r *routing) addRoute(kind, scope byte, index int, bits byte, attributes []byte) {
	r.request("add a route", unix.RTM_NEWROUTE, createNew,
		[]byte{unix.AF_INET, bits, 0, 0, routeTable, unix.RTPROT_STATIC, scope, kind}, word(0), attribute(unix.RTA_OIF, word(index)), attributes)
}

// addRule has what matches the attributes use the routes of addRoute.
func (r *routing) addRule(attributes []byte) {
	r.request("add a routing rule", unix.RTM_NEWRULE, createNew,
		[]byte{unix.AF_INET, 0, 0, 0, routeTable, 0, 0, unix.FR_ACT_TO_TBL}, word(0), attributes)
}
