package gateway

import (
	"errors"
	"net"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// forAnyPort is how many ports that no entry names can be reached without the proxy.
const forAnyPort = 100

var errNoListener = errors.New("no listener is left")

// listedPorts returns the ports that must always work for an allowlist in its
// canonical spelling, and whether it allows others.
func listedPorts(hosts []string) (ports []int, anyPort bool) {
	ports = []int{dnsPort, ProxyPort, 80, 443}
	for _, entry := range hosts {
		_, digits, _ := net.SplitHostPort(entry) // an entry may have no port
		if port, err := strconv.Atoi(digits); err == nil && !slices.Contains(ports, port) {
			ports = append(ports, port)
		}
		anyPort = anyPort || digits == "*" || entry == "*"
	}
	return ports, anyPort
}

// ListenersFor returns how many listeners [Gateway.Route] needs for an allowlist in
// its canonical spelling. They must be made in advance, one for each port.
func ListenersFor(hosts []string) int {
	ports, anyPort := listedPorts(hosts)
	if anyPort {
		return len(ports) + forAnyPort
	}
	return len(ports)
}

// hasRoom reports whether a port has a listener or can get one. The lock must be held.
func (r *router) hasRoom(port int) bool {
	return r.listening[port] || slices.Contains(r.promised, port) || len(r.spare) > len(r.promised)
}

// listen makes sure that a port has a listener. The lock must be held.
func (r *router) listen(port int) error {
	switch {
	case r.listening[port]:
		return nil
	case r.serving.Err() != nil:
		return r.serving.Err()
	case !r.hasRoom(port):
		return errNoListener
	}
	socket := r.spare[0]
	r.spare, r.promised = r.spare[1:], slices.DeleteFunc(r.promised, func(p int) bool { return p == port })
	defer socket.Close()
	fd := int(socket.Fd())
	if err := errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Port: port}), unix.Listen(fd, maxConnections)); err != nil {
		return err
	}
	l, err := listener(socket)
	if err == nil {
		r.listening[port] = true
		r.accept(l, r.accepted)
	}
	return err
}
