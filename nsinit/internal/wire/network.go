package wire

import "os"

// Network is the way from a sandbox to the launcher's relay. PID 1 makes sockets in
// namespaces that the launcher cannot enter, and sends them over Channel, one a
// message, in this order:
//
//   - a UDP socket in the sandbox, which keeps its network namespace alive, and is bound
//     to port 53 of NameServer unless that is zero;
//   - for each of HostPorts, listeners on 127.0.0.1 and ::1, the second of which is
//     a message with no socket where there is no IPv6;
//   - for each of HostAddresses, a listener, or no socket if the address cannot be had;
//   - unless Listeners is 0, sockets in a second namespace that all of the sandbox's
//     TCP is routed to: a raw one, which receives each SYN and sends whole packets;
//     one for UDP port 53 of Gateway; and that many for TCP, unbound, which answer
//     for any address, but only to a SYN that the raw one has sent again.
type Network struct {
	// Channel is a Unix socket of type SOCK_SEQPACKET.
	Channel *os.File
	// Gateway and Address, the sandbox's own, are IPv4 addresses in one /30.
	Gateway, Address [4]byte
	Listeners        int
	HostPorts        []int
	// HostAddresses are on the loopback. Each is 4 or 16 bytes, and then a port with its low
	// byte first.
	HostAddresses [][]byte
	// NameServer is an address of the loopback, or zero.
	NameServer [4]byte
	// With Publish, PID 1 goes on to answer each message, whose one byte is AF_INET
	// or AF_INET6, with a new TCP socket in the sandbox.
	Publish bool
}

func codeNetwork(c *codec, n *Network) {
	file(c, &n.Channel)
	for i := range n.Gateway {
		number(c, &n.Gateway[i])
		number(c, &n.Address[i])
		number(c, &n.NameServer[i])
	}
	number(c, &n.Listeners)
	list(c, &n.HostPorts, number)
	list(c, &n.HostAddresses, text)
	flag(c, &n.Publish)
}
