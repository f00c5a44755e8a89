package mediate

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/report"
)

// connect connects a command's socket to a server of the sandbox's own, to a Unix socket
// that was granted, or to the [Network].
func connect(r request) intercept.Answer {
	to, err := r.readAddress(r.Args[1], r.int(2))
	if err != nil {
		return result(err)
	} else if to.family == unix.AF_NETLINK {
		return result(nil) // such a socket talks to the kernel, connected or not
	}
	h, err := r.borrowSocket()
	if err != nil {
		return result(err)
	}
	defer unix.Close(h.fd)
	if h.kind == unix.SOCK_DGRAM {
		return result(r.connectDatagrams(&h, to))
	}
	switch {
	case to.family != h.family:
		err = unix.EAFNOSUPPORT
	case to.family == unix.AF_UNIX:
		err = r.connectUnix(&h, to)
	default:
		err = r.connectTCP(&h, to)
	}
	if err == nil || errors.Is(err, unix.EINPROGRESS) {
		r.held.release(h.link)
	}
	return result(err)
}

// Listens reports whether a TCP connection to an address would reach one of the sandbox's servers.
func (m *Mediator) Listens(to netip.AddrPort) bool {
	// A socket that has just begun to listen is recorded before the lock is free.
	m.sharing.Lock()
	defer m.sharing.Unlock()
	return to.Addr().IsLoopback() && m.listens(unix.SOCK_STREAM, address{family: unix.AF_INET, ip: to})
}

func (m *Mediator) listens(kind int, to address) bool {
	return m.listeners.any(func(b binding) bool { return b.receives(kind, to) })
}

func (r request) connectTCP(h *heldFile, to address) error {
	if own, ok := findOwn(to, func(a address) bool { return r.listens(h.kind, a) }); ok {
		return r.connectOnLoopback(h, own.ip)
	}
	return r.Network.Connect(r.Context, to.ip, func() (net.Conn, error) { return r.attach(h, to.ip.Addr()) })
}

// attachTime is how long a connection on the loopback may take.
const attachTime = 10 * time.Second

// attach connects a command's socket to this process, and returns the other end. The port
// is open only for that moment, and whoever else connects to it is turned away.
func (r request) attach(h *heldFile, family netip.Addr) (net.Conn, error) {
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(loopbackFor(family, 0)))
	if err != nil {
		return nil, err
	}
	defer l.Close()
	err = r.connectOnLoopback(h, loopbackFor(family, l.Addr().(*net.TCPAddr).AddrPort().Port()))
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return nil, err
	}
	if err := l.SetDeadline(time.Now().Add(attachTime)); err != nil {
		return nil, err
	}
	for command := bindingOf(h).ip; ; {
		conn, err := l.AcceptTCP()
		if err != nil {
			return nil, unix.ETIMEDOUT
		}
		if peer := conn.RemoteAddr().(*net.TCPAddr).AddrPort(); peer.Addr().Unmap() == command.Addr() && peer.Port() == command.Port() {
			return conn, nil
		}
		conn.Close()
	}
}

// connectOnLoopback makes the call for TCP. It blocks while the server's queue is full, and
// is aborted if the command ends first.
func (r request) connectOnLoopback(h *heldFile, to netip.AddrPort) error {
	aborted := make(chan struct{})
	stop := context.AfterFunc(r.Context, func() {
		defer close(aborted)
		_ = unix.Shutdown(h.fd, unix.SHUT_RDWR) // it may have failed already
	})
	err := connectSocket(h.fd, sockaddr(h.family, to))
	if !stop() {
		<-aborted
	}
	return err
}

// connectByName makes the call for a Unix socket. Nothing aborts its wait for a full queue,
// so it has a descriptor of its own, and is left behind if the command ends first.
func (r request) connectByName(h *heldFile, name string) error {
	fd, err := unix.FcntlInt(uintptr(h.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() {
		done <- withoutCapabilities(func() error {
			defer unix.Close(fd)
			return connectSocket(fd, &unix.SockaddrUnix{Name: name})
		})
	}()
	select {
	case err := <-done:
		return err
	case <-r.Context.Done():
		return unix.ESRCH
	}
}

// connectSocket returns EINPROGRESS only if the connection is still being made. On the
// loopback it is usually made at once, and a second call tells how it went.
func connectSocket(fd int, to unix.Sockaddr) error {
	err := unix.Connect(fd, to)
	for errors.Is(err, unix.EINTR) {
		err = unix.Connect(fd, to)
	}
	if errors.Is(err, unix.EINPROGRESS) {
		if err = unix.Connect(fd, to); errors.Is(err, unix.EALREADY) {
			return unix.EINPROGRESS
		}
	}
	return err
}

func (r request) connectUnix(h *heldFile, to address) error {
	if to.isAbstract() {
		if !r.listens(h.kind, to) {
			return unix.ECONNREFUSED
		}
		return r.connectByName(h, to.name)
	}
	socket, err := r.openSocketFile(to.name)
	if err != nil {
		return err
	}
	defer socket.Close()
	return r.connectByName(h, file(socket.Fd()).path())
}

// systemServices are the folders of the sockets that the C library tries unasked, for
// names, accounts and logs. It does without them, so a denial is not reported.
var systemServices = [...]string{"/run/nscd", "/var/run/nscd", "/run/systemd", "/var/lib/sss", "/run/samba", "/run/avahi-daemon", "/run/dbus", "/dev/log"}

// openSocketFile opens the file of a Unix socket that commands may reach: one that was
// granted, or one that was made in a writable tree since the sandbox started.
func (r request) openSocketFile(path string) (*os.File, error) {
	f, err := r.openPath(unix.AT_FDCWD, path, true)
	if err != nil {
		return nil, err
	}
	location := f.location()
	switch {
	case f.kind() != unix.S_IFSOCK:
		err = unix.ECONNREFUSED
	case slices.Contains(r.Writable, location), f.in(r.Writable) && !f.madeBefore(r.began):
		return os.NewFile(uintptr(f), location), nil
	case f.in(r.Writable) && isStale(f):
		err = unix.ECONNREFUSED // programs take this as leave to remove the file
	default:
		err = unix.EACCES
		if !hostpath.WithinAny(location, systemServices[:]) {
			r.Violated(report.Violation{
				Kind: report.KindPath, Category: "socket", Target: location,
				Detail: "denied: connect to " + report.Printable(location) + ": the socket is the host's",
				Hint:   "allow it with: --rw " + report.Printable(location),
			})
		}
	}
	f.close()
	return nil, err
}

// madeBefore reports whether f is known to be older than t. Nothing changes a file's time of birth.
func (f file) madeBefore(t unix.Timespec) bool {
	var st unix.Statx_t
	err := unix.Statx(int(f), "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &st)
	return err == nil && st.Mask&unix.STATX_BTIME != 0 && time.Unix(st.Btime.Sec, int64(st.Btime.Nsec)).Before(time.Unix(t.Unix()))
}

// isStale reports whether no socket is bound to a socket file. A datagram socket can ask
// without the server's knowing.
func isStale(f file) bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return errors.Is(unix.Connect(fd, &unix.SockaddrUnix{Name: f.path()}), unix.ECONNREFUSED)
}
