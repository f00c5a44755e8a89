package gateway

import (
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// handshakeTime is how long a client has to finish connecting, once it may.
const handshakeTime = 5 * time.Second

// A router decides each connection while it is still a SYN. It connects to the
// server first, so that connect succeeds or fails inside as it would outside. Then
// it sends the SYN again, with a mark that lets it through to a listener.
type router struct {
	*Gateway
	packets *os.File

	mu sync.Mutex
	// spare are the sockets that no port has taken yet, and promised the ports that
	// one of them is kept for.
	spare     []*os.File
	promised  []int
	listening map[int]bool
	pending   map[flow]*handshake
}

// A handshake is a connection that is not yet accepted.
type handshake struct {
	admitted bool
	accepted chan net.Conn
}

func (r *router) run() {
	buffer := make([]byte, maxSYN)
	for r.serving.Err() == nil {
		n, err := r.packets.Read(buffer)
		if err != nil {
			continue // closed, or an ICMP error that the sandbox sent
		}
		if s, ok := parseSYN(buffer[:n]); ok && s.from.Addr() == SandboxAddress() {
			r.arrived(s)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, socket := range append(r.spare, r.packets) {
		socket.Close()
	}
	r.spare = nil
}

// send drops a packet that does not fit: the client will send its SYN again.
func (r *router) send(packet []byte) {
	if raw, err := r.packets.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.Sendto(int(fd), packet, 0, &unix.SockaddrInet4{Addr: [4]byte(packet[16:])})
		})
	}
}

func (r *router) arrived(s syn) {
	r.mu.Lock()
	h, repeated := r.pending[s.flow]
	admitted := repeated && h.admitted
	r.mu.Unlock()
	if admitted {
		r.send(s.again())
	}
	if repeated {
		return
	}
	host, port := r.names.host(s.to.Addr()), int(s.to.Port())
	var service func(net.Conn)
	switch ours := s.to.Addr() == Address(); {
	case ours && port == dnsPort:
		service = r.serveQueries
	case ours && port == ProxyPort:
		service = r.serveProxy
	default:
		if denial := r.checkAtOnce(host, port); denial != nil {
			r.log.denied(denial)
			r.send(s.refusal())
			return
		}
	}
	if !r.takeSlot() {
		r.send(s.refusal())
		return
	}
	h = &handshake{accepted: make(chan net.Conn, 1)}
	r.mu.Lock()
	r.pending[s.flow] = h
	r.mu.Unlock()
	r.tasks.Go(func() {
		defer r.returnSlot()
		if service == nil {
			r.connect(s, h, host, port)
		} else if conn := r.admit(s, h); conn != nil {
			service(conn)
		}
	})
}

func (r *router) connect(s syn, h *handshake, host string, port int) {
	// Asked before the dial too, so that the server sees nothing of a refused client.
	r.mu.Lock()
	room := r.hasRoom(port)
	r.mu.Unlock()
	if !room {
		r.log.outOfPorts()
		r.refuse(s)
		return
	}
	server, err := r.dial(host, port, port == 80)
	if err != nil {
		r.refuse(s)
		return
	}
	defer server.release()
	if client := r.admit(s, h); client != nil {
		r.serveDirect(client, server)
	}
}

func (r *router) refuse(s syn) {
	r.mu.Lock()
	delete(r.pending, s.flow)
	r.mu.Unlock()
	r.send(s.refusal())
}

// admit lets the handshake go on, and returns its connection, or nil.
func (r *router) admit(s syn, h *handshake) net.Conn {
	r.mu.Lock()
	err := r.listen(int(s.to.Port()))
	h.admitted = err == nil
	r.mu.Unlock()
	if err != nil {
		r.log.dialed(r.names.host(s.to.Addr()), int(s.to.Port()), err)
		r.refuse(s)
		return nil
	}
	r.send(s.again())
	timer := time.NewTimer(handshakeTime)
	defer timer.Stop()
	select {
	case conn := <-h.accepted:
		return conn
	case <-timer.C:
	case <-r.accepting.Done():
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending[s.flow] != h {
		return <-h.accepted // it came just now
	}
	delete(r.pending, s.flow)
	return nil
}

func (r *router) accepted(conn net.Conn) {
	from, _ := conn.RemoteAddr().(*net.TCPAddr)
	to, _ := conn.LocalAddr().(*net.TCPAddr)
	f := flow{from.AddrPort(), to.AddrPort()}
	r.mu.Lock()
	defer r.mu.Unlock()
	if h := r.pending[f]; h != nil && h.admitted {
		delete(r.pending, f)
		h.accepted <- conn
	} else {
		abort(conn)
	}
}
