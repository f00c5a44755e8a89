package gateway

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"
)

const (
	dnsPort  = 53
	maxQuery = 1232
	dnsTTL   = 60
	dnsIdle  = 10 * time.Second
)

func (g *Gateway) serveDatagrams(socket *os.File) {
	defer socket.Close()
	raw, err := socket.SyscallConn()
	if err != nil {
		return
	}
	query := make([]byte, maxQuery)
	// Read returns when the socket is closed. An answer that does not fit in the
	// socket is dropped, and the client asks again.
	_ = raw.Read(func(fd uintptr) bool {
		for g.serving.Err() == nil {
			n, from, err := unix.Recvfrom(int(fd), query, 0)
			if errors.Is(err, unix.EAGAIN) {
				return false
			}
			if err == nil {
				if answer := g.answer(query[:n]); answer != nil {
					_ = unix.Sendto(int(fd), answer, 0, from)
				}
			}
		}
		return true
	})
}

// serveQueries is DNS over TCP.
func (g *Gateway) serveQueries(conn net.Conn) {
	defer g.own(conn)()
	for conn.SetDeadline(time.Now().Add(dnsIdle)) == nil {
		var size uint16
		if binary.Read(conn, binary.BigEndian, &size) != nil || size > maxQuery {
			return
		}
		query := make([]byte, size)
		if _, err := io.ReadFull(conn, query); err != nil {
			return
		}
		answer := g.answer(query)
		if answer == nil {
			return
		}
		if _, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...)); err != nil {
			return
		}
	}
}

// answer returns the reply to a query, or nil if it deserves none. It asks no one:
// even an allowed name is resolved only when the sandbox connects to it.
func (g *Gateway) answer(query []byte) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: header.ID, OpCode: header.OpCode, Response: true, Authoritative: true,
		RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	switch q, err := parser.Question(); {
	case err != nil:
		reply.RCode = dnsmessage.RCodeFormatError
	case header.OpCode != 0 || q.Class != dnsmessage.ClassINET:
		reply.Questions, reply.RCode = []dnsmessage.Question{q}, dnsmessage.RCodeNotImplemented
	default:
		reply.Questions = []dnsmessage.Question{q}
		if addr, exists := g.lookUp(strings.ToLower(q.Name.String()), q.Type); !exists {
			reply.RCode = dnsmessage.RCodeNameError
		} else if q.Type == dnsmessage.TypeA {
			reply.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: dnsTTL},
				Body:   &dnsmessage.AResource{A: addr.As4()},
			}}
		}
	}
	packed, err := reply.Pack()
	if err != nil {
		return nil
	}
	return packed
}

// lookUp takes a name with its final dot. It returns an address for type A only.
func (g *Gateway) lookUp(name string, kind dnsmessage.Type) (addr netip.Addr, exists bool) {
	switch {
	case strings.HasSuffix("."+name, ".localhost."):
		return netip.AddrFrom4([4]byte{127, 0, 0, 1}), true
	case name == ".", kind == dnsmessage.TypePTR && strings.HasSuffix(name, ".arpa."):
		return addr, false // no host that a flag could allow
	}
	// apt asks for _http._tcp.NAME before NAME, and gRPC for _grpc_config.NAME.
	for kind != dnsmessage.TypeA && kind != dnsmessage.TypeAAAA && strings.HasPrefix(name, "_") && strings.Count(name, ".") > 1 {
		_, name, _ = strings.Cut(name, ".")
	}
	// Tests look up a name in .invalid to see a lookup fail, as it does everywhere.
	expected := strings.HasSuffix(name, ".invalid.")
	name, denial := g.checkName(name)
	if denial != nil {
		if !expected {
			g.log.denied(denial)
		}
		return addr, false
	}
	if kind == dnsmessage.TypeA {
		addr = g.names.address(name)
	}
	return addr, true
}
