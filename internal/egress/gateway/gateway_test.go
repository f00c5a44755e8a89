package gateway

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// A bench is a gateway whose every connection leads to serve, over a loopback socket.
type bench struct {
	*Gateway
	mu     sync.Mutex
	events []string
}

func (b *bench) note(event ...any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.events = append(b.events, strings.TrimSpace(fmt.Sprintln(event...)))
}

func (b *bench) want(t *testing.T, events ...string) {
	t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.Equal(b.events, events) {
		t.Errorf("got events %q, want %q", b.events, events)
	}
	b.events = nil
}

func socketPair() (near, far net.Conn, err error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	defer l.Close()
	if near, err = net.Dial("tcp", l.Addr().String()); err == nil {
		far, err = l.Accept()
	}
	return near, far, err
}

func newBench(t testing.TB, serve func(net.Conn)) *bench {
	p, err := policy.Parse([]byte("[network]\nallow = ['a.test', '*.wild.test']"))
	if err != nil {
		t.Fatal(err)
	}
	b := new(bench)
	b.Gateway = New(egress.NewDialer(p.Network(), egress.Host{
		Lookup: func(_ context.Context, name string) ([]netip.Addr, error) {
			b.note("lookup", name)
			return []netip.Addr{netip.MustParseAddr("93.184.215.14")}, nil
		},
		Connect: func(context.Context, netip.AddrPort) (net.Conn, error) {
			if serve == nil {
				return nil, errors.New("down")
			}
			near, far, err := socketPair()
			if err == nil {
				go func() { serve(far); far.Close() }()
			}
			return near, err
		},
		Addresses: func() ([]netip.Addr, error) { return nil, nil },
		Getenv:    func(string) string { return "" },
	}), Events{
		Violated:  func(v report.Violation) { b.note(v.Category, v.Target) },
		Connected: func(c report.Connection) { b.note("reached", c.Host) },
		Failed:    func(string) { b.note("failed") },
	})
	t.Cleanup(b.Close)
	return b
}

// proxyClient returns a new connection to the proxy.
func (b *bench) proxyClient(t *testing.T) net.Conn {
	near, far, err := socketPair()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { near.Close() })
	b.tasks.Go(func() { b.serveProxy(far) })
	return near
}

func query(name string, kind dnsmessage.Type) []byte {
	m := dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}}}
	packed, _ := m.Pack()
	return packed
}

func TestTheNameServerAsksNoOne(t *testing.T) {
	b := newBench(t, nil)
	for _, c := range []struct {
		name   string
		kind   dnsmessage.Type
		want   string
		events []string
	}{
		{"a.test.", dnsmessage.TypeA, "198.18.1.0", nil},
		{"x.wild.test.", dnsmessage.TypeA, "198.18.1.1", nil},
		{"A.tEsT.", dnsmessage.TypeA, "198.18.1.0", nil},
		{"a.test.", dnsmessage.TypeAAAA, "RCodeSuccess", nil},
		{"x.wild.test.", dnsmessage.TypeTXT, "RCodeSuccess", nil},
		{"_http._tcp.a.test.", dnsmessage.TypeSRV, "RCodeSuccess", nil},
		{"app.localhost.", dnsmessage.TypeA, "127.0.0.1", nil},
		{"0.1.18.198.in-addr.arpa.", dnsmessage.TypePTR, "RCodeNameError", nil},
		{"wild.test.", dnsmessage.TypeA, "RCodeNameError", []string{"allowlist wild.test"}},
		{"data.a.test.", dnsmessage.TypeTXT, "RCodeNameError", []string{"allowlist data.a.test"}},
		{"\x1b.wild.test.", dnsmessage.TypeA, "RCodeNameError", []string{`malformed \x1b.wild.test.:443`}},
	} {
		var m dnsmessage.Message
		if err := m.Unpack(b.answer(query(c.name, c.kind))); err != nil {
			t.Fatal(err)
		}
		got := m.RCode.String()
		if len(m.Answers) > 0 {
			got = netip.AddrFrom4(m.Answers[0].Body.(*dnsmessage.AResource).A).String()
		}
		if got != c.want {
			t.Errorf("%s %s: got %s, want %s", c.name, c.kind, got, c.want)
		}
		b.want(t, c.events...)
	}
}

func TestNamesAreBoundedAndAForgottenAddressLeadsNowhere(t *testing.T) {
	n := names{next: madeUpCount - 5}
	first := n.address("first.test")
	for i := range maxNames {
		if name := fmt.Sprint(i, ".test"); n.host(n.address(name)) != name {
			t.Fatalf("%s is lost", name)
		}
	}
	if len(n.byName) != maxNames || len(n.byAddr) != maxNames || n.host(first) != first.String() {
		t.Errorf("%d names and %d addresses; the first is %s", len(n.byName), len(n.byAddr), n.host(first))
	}
}

func TestAFloodHidesNoOtherKindOfDenial(t *testing.T) {
	b, now := newBench(t, nil), time.Now()
	b.log.now = func() time.Time { return now }
	deny := func(host string) { _, _ = b.dial(host, 80, false) }
	for i := range maxDenials {
		deny(fmt.Sprint(i, ".test"))
	}
	b.events = nil
	deny("more.test")
	deny("0.test")
	deny("10.0.0.1")
	now = now.Add(2 * period)
	deny("later.test")
	b.want(t, "denials network", "allowlist 0.test:80", "private 10.0.0.1:80", "allowlist later.test:80")
}

func TestOneProxyConnectionServesSeveralHosts(t *testing.T) {
	b := newBench(t, func(c net.Conn) {
		for from := bufio.NewReader(c); ; {
			r, err := http.ReadRequest(from)
			if err != nil {
				return
			}
			seen := fmt.Sprint(r.Host, r.RequestURI, len(r.Header))
			fmt.Fprintf(c, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(seen), seen)
		}
	})
	client := b.proxyClient(t)
	from := bufio.NewReader(client)
	for _, c := range [][2]string{{"a.test", "a.test/x0"}, {"a.test", "a.test/x0"}, {"x.wild.test", "x.wild.test/x0"}, {"b.test", "isolate: denied"}} {
		fmt.Fprintf(client, "GET http://%s/x HTTP/1.1\r\nHost: %[1]s\r\nProxy-Connection: keep-alive\r\n\r\n", c[0])
		resp, err := http.ReadResponse(from, nil)
		if err != nil {
			t.Fatal(err)
		}
		if body, _ := io.ReadAll(resp.Body); !strings.HasPrefix(string(body), c[1]) {
			t.Errorf("got %q, want %q", body, c[1])
		}
		resp.Body.Close()
	}
	b.want(t, "lookup a.test", "reached a.test", "lookup x.wild.test", "reached x.wild.test", "allowlist b.test:80")
}

func TestProxyRefusals(t *testing.T) {
	b := newBench(t, nil)
	for request, status := range map[string]string{
		"CONNECT a.test:443": "502", "CONNECT a.test:22": "403", "CONNECT a.test": "403", "CONNECT a.test:65979": "403", "CONNECT [::1]:443": "403",
		"GET http://a.test@b.test/": "403", "GET /": "400", "GET https://a.test/": "400", "GET  /": "400",
	} {
		client := b.proxyClient(t)
		fmt.Fprint(client, request, " HTTP/1.1\r\nHost: a.test\r\n\r\n")
		if got, _ := io.ReadAll(client); !strings.HasPrefix(string(got), "HTTP/1.1 "+status) {
			t.Errorf("%s: got %q", request, got)
		}
	}
}

func TestALongStreakOfDenialsGetsNoAnswer(t *testing.T) {
	b, now := newBench(t, func(net.Conn) {}), time.Now()
	b.log.now = func() time.Time { return now }
	want := func(host, status string) {
		t.Helper()
		client := b.proxyClient(t)
		defer client.Close()
		fmt.Fprint(client, "CONNECT ", host, ":443 HTTP/1.1\r\nHost: ", host, "\r\n\r\n")
		if got, _ := bufio.NewReader(client).ReadString('\r'); got != status {
			t.Fatalf("%s: got %q, want %q", host, got, status)
		}
	}
	const forbidden = "HTTP/1.1 403 Forbidden\r"
	for range maxStreak {
		want("b.test", forbidden)
	}
	b.events = nil
	want("b.test", "")
	b.want(t, "allowlist b.test:443")
	want("c.test", forbidden)
	want("a.test", "HTTP/1.1 200 Connection established\r")
	now = now.Add(2 * streakPause)
	want("b.test", forbidden)
}

func TestAResetIsNotPassedOnAsAnEnd(t *testing.T) {
	b := newBench(t, func(c net.Conn) {
		_, _ = c.Read(make([]byte, 1))
		abort(c)
	})
	client := b.proxyClient(t)
	fmt.Fprint(client, "CONNECT a.test:443 HTTP/1.1\r\n\r\n\x00")
	if got, err := io.ReadAll(client); err == nil {
		t.Errorf("got %q and a clean end", got)
	}
}

func TestAnUploadThatCloseCutsShortIsNotPassedOnAsWhole(t *testing.T) {
	arrived, closed, result := make(chan struct{}), make(chan struct{}), make(chan error)
	b := newBench(t, func(c net.Conn) {
		_, _ = c.Read(make([]byte, 1))
		close(arrived)
		<-closed
		_, err := io.Copy(io.Discard, c)
		result <- err
	})
	client := b.proxyClient(t)
	fmt.Fprint(client, "CONNECT a.test:443 HTTP/1.1\r\n\r\n")
	go func() { _, _ = client.Write(make([]byte, 64<<20)) }() // more than the sockets hold
	<-arrived
	b.Close()
	close(closed)
	if err := <-result; err == nil {
		t.Error("the server saw a clean end")
	}
	b.want(t, "lookup a.test", "reached a.test", "failed")
}

func FuzzAnswer(f *testing.F) {
	f.Add(query("a.test.", dnsmessage.TypeA))
	f.Add(query("_a._b.", dnsmessage.TypeSRV))
	b := newBench(f, nil)
	f.Fuzz(func(t *testing.T, packet []byte) {
		b.events = nil
		if answer := b.answer(packet); answer != nil {
			if err := new(dnsmessage.Message).Unpack(answer); err != nil || len(answer) > 512 {
				t.Errorf("an answer of %d bytes: %v", len(answer), err)
			}
		}
		for _, event := range b.events {
			if strings.HasPrefix(event, "lookup") || report.Printable(event) != event {
				t.Errorf("got %q", event)
			}
		}
	})
}

func FuzzParseSYN(f *testing.F) {
	header := make([]byte, 24)
	header[12], header[13] = 6<<4, flagSYN
	f.Add(packet(flow{netip.AddrPortFrom(SandboxAddress(), 40000), netip.AddrPortFrom(Address(), 53)}, header))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, ok := parseSYN(data)
		if !ok {
			return
		}
		if again, ok := parseSYN(s.again()); !ok || again.flow != s.flow {
			t.Errorf("%v came back as %v", s.flow, again.flow)
		}
		if _, ok := parseSYN(s.refusal()); ok {
			t.Error("a refusal is a SYN")
		}
	})
}
