package gateway

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

const (
	ipHeader, tcpHeader = 20, 20
	maxSYN              = 60 + 60 // both headers with all their options

	flagSYN, flagRST, flagACK = 0x02, 0x04, 0x10
)

// A flow names a TCP connection.
type flow struct{ from, to netip.AddrPort }

// A syn is the first packet of a connection, without any data.
type syn struct {
	flow
	header []byte
}

// parseSYN reads an IPv4 packet, which may have been cut to maxSYN bytes.
func parseSYN(packet []byte) (s syn, ok bool) {
	if len(packet) < ipHeader || packet[0]>>4 != 4 || packet[9] != unix.IPPROTO_TCP {
		return s, false
	}
	start := int(packet[0]&0xf) * 4
	if start < ipHeader || len(packet) < start+tcpHeader {
		return s, false
	}
	tcp := packet[start:]
	size := int(tcp[12]>>4) * 4
	if size < tcpHeader || size > len(tcp) || tcp[13]&(flagSYN|flagRST|flagACK) != flagSYN {
		return s, false
	}
	s.from = netip.AddrPortFrom(netip.AddrFrom4([4]byte(packet[12:])), binary.BigEndian.Uint16(tcp))
	s.to = netip.AddrPortFrom(netip.AddrFrom4([4]byte(packet[16:])), binary.BigEndian.Uint16(tcp[2:]))
	s.header = append(s.header, tcp[:size]...)
	return s, true
}

// again returns the packet to be sent once more.
func (s syn) again() []byte { return packet(s.flow, s.header) }

// refusal returns the packet that makes the client's connect fail.
func (s syn) refusal() []byte {
	header := make([]byte, tcpHeader)
	binary.BigEndian.PutUint32(header[8:], binary.BigEndian.Uint32(s.header[4:])+1)
	header[12], header[13] = tcpHeader/4<<4, flagRST|flagACK
	return packet(flow{s.to, s.from}, header)
}

// packet adds an IP header, the ports and the TCP checksum. The kernel fills in the
// length and the checksum of the IP header.
func packet(f flow, header []byte) []byte {
	const ttl = 64
	b := append(make([]byte, 0, ipHeader+len(header)), 4<<4|ipHeader/4, 0, 0, 0, 0, 0, 0, 0, ttl, unix.IPPROTO_TCP, 0, 0)
	b = append(append(append(b, f.from.Addr().AsSlice()...), f.to.Addr().AsSlice()...), header...)
	tcp := b[ipHeader:]
	binary.BigEndian.PutUint16(tcp, f.from.Port())
	binary.BigEndian.PutUint16(tcp[2:], f.to.Port())
	tcp[16], tcp[17] = 0, 0
	sum := uint32(unix.IPPROTO_TCP + len(tcp))
	for i := 12; i < len(b); i += 2 { // the addresses, and then the TCP header
		sum += uint32(binary.BigEndian.Uint16(b[i:]))
	}
	sum = sum>>16 + sum&0xffff
	binary.BigEndian.PutUint16(tcp[16:], ^uint16(sum+sum>>16))
	return b
}
