package mediate

import (
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func internet(text string) address {
	return address{family: unix.AF_INET6, ip: netip.MustParseAddrPort(text)}
}

func TestOnlyWhatArrivesAtAnOwnSocketCountsAsOwn(t *testing.T) {
	stream := func(text string) binding { return binding{address: internet(text), kind: unix.SOCK_STREAM} }
	both := stream("[::]:80")
	both.bothFamilies = true
	abstract := address{family: unix.AF_UNIX, name: "\x00bus"}
	for _, c := range []struct {
		own  binding
		to   address
		want string // where it is reached, if it is
	}{
		{stream("127.0.0.1:80"), internet("127.0.0.1:80"), "127.0.0.1:80"},
		{stream("127.0.0.1:80"), internet("0.0.0.0:80"), "127.0.0.1:80"},
		{stream("127.0.0.1:80"), internet("127.0.0.1:81"), ""},
		{stream("127.0.0.2:80"), internet("127.0.0.1:80"), ""},
		{stream("127.0.0.2:80"), internet("0.0.0.0:80"), ""},
		{stream("[::1]:80"), internet("127.0.0.1:80"), ""},
		{stream("0.0.0.0:80"), internet("127.9.9.9:80"), "127.9.9.9:80"},
		{stream("0.0.0.0:80"), internet("[::1]:80"), ""},
		{stream("[::]:80"), internet("127.0.0.1:80"), ""},
		{both, internet("127.0.0.1:80"), "127.0.0.1:80"},
		{both, internet("[::]:80"), "[::1]:80"},
		{both, internet("203.0.113.9:80"), ""},
		{stream("203.0.113.9:80"), internet("203.0.113.9:80"), ""},
		{stream("224.0.0.251:80"), internet("224.0.0.251:80"), ""},
		{stream("0.0.0.0:0"), internet("127.0.0.1:0"), ""},
		{binding{address: abstract, kind: unix.SOCK_STREAM}, abstract, "\x00bus"},
		{binding{address: abstract, kind: unix.SOCK_SEQPACKET}, abstract, ""},
	} {
		got := ""
		if own, ok := findOwn(c.to, func(a address) bool { return c.own.receives(unix.SOCK_STREAM, a) }); ok && own.name != "" {
			got = own.name
		} else if ok {
			got = own.ip.String()
		}
		if got != c.want {
			t.Errorf("with a socket at %v, %v leads to %q, want %q", c.own, c.to, got, c.want)
		}
	}
}

func TestAListenerIsForgottenOnceItStops(t *testing.T) {
	for name, stop := range map[string]func(fd int){
		"closed":    func(fd int) { unix.Close(fd) },
		"shut down": func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_RDWR); t.Cleanup(func() { unix.Close(fd) }) },
	} {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			t.Fatal(err)
		}
		if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
			t.Fatal(err)
		}
		m, own := New(), bindingOf(&heldFile{fd: fd, kind: unix.SOCK_STREAM})
		if err := unix.Listen(fd, 1); err != nil {
			t.Fatal(err)
		}
		if err := m.listeners.add(fd, own); err != nil || !m.Listens(own.ip) {
			t.Fatalf("%v is not known to listen: %v", own.ip, err)
		}
		stop(fd)
		if m.Listens(own.ip) {
			t.Errorf("a socket that was %s still counts", name)
		}
		m.Close()
	}
}

func FuzzParseAddress(f *testing.F) {
	f.Add([]byte("\x02\x00\x00\x50\x7f\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00"))
	f.Add([]byte("\x0a\x00\x00\x50\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff\x7f\x00\x00\x01"))
	f.Add([]byte("\x01\x00/run/a\x00junk"))
	f.Add([]byte("\x01\x00\x00name\x00"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		a, err := parseAddress(raw)
		isInternet := a.family == unix.AF_INET || a.family == unix.AF_INET6
		if err == nil && (a.ip.IsValid() != isInternet || a.ip.Addr().Is4In6() || !a.isAbstract() && strings.Contains(a.name, "\x00")) {
			t.Errorf("%q gave %+v", raw, a)
		}
	})
}
