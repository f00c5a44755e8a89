package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/isolate/isolate/policy"
)

// fakeHost answers lookups from a table and records connections. It opens no socket.
type fakeHost struct {
	// answers holds each name's answers in turn; the last one repeats.
	answers map[string][]string
	env     map[string]string
	// serve gets the far end of each connection.
	serve func(net.Conn)
	down  []string

	mu                sync.Mutex
	looked, connected []string
}

const (
	public, otherPublic = "93.184.215.14", "2606:2800::1"
	ownPublic           = "93.184.215.99"
)

func (f *fakeHost) dialer(t testing.TB, network string) *Dialer {
	t.Helper()
	p, err := policy.Parse([]byte("[network]\n" + network))
	if err != nil {
		t.Fatal(err)
	}
	return NewDialer(p.Network(), Host{
		Lookup: f.lookup, Connect: f.connect,
		Addresses: func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr(ownPublic)}, nil },
		Getenv:    func(name string) string { return f.env[name] },
	})
}

func (f *fakeHost) lookup(_ context.Context, name string) (addrs []netip.Addr, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.looked = append(f.looked, name)
	answers := f.answers[name]
	if len(answers) == 0 {
		return nil, &net.DNSError{Name: name, Server: "resolver.corp.test", IsNotFound: true}
	}
	if len(answers) > 1 {
		f.answers[name] = answers[1:]
	}
	for addr := range strings.FieldsSeq(answers[0]) {
		addrs = append(addrs, netip.MustParseAddr(addr))
	}
	return addrs, nil
}

func (f *fakeHost) connect(_ context.Context, to netip.AddrPort) (net.Conn, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.connected = append(f.connected, to.String())
	if slices.Contains(f.down, to.Addr().String()) {
		return nil, errors.New("down")
	}
	near, far := net.Pipe()
	if f.serve != nil {
		go func() {
			defer far.Close()
			f.serve(far)
		}()
	}
	return near, nil
}

// verdict returns the category of the denial, "" for a connection, or "error".
func verdict(d *Dialer, host string, port int) string {
	_, err := d.Dial(context.Background(), host, port)
	var denial *Denial
	if errors.As(err, &denial) {
		return denial.Category
	} else if err != nil {
		return "error"
	}
	return ""
}

var addressVerdicts = map[string]string{
	"":              "1.0.0.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 198.17.255.255 198.20.0.0 223.255.255.255 2606:2800::1 2001:200::1",
	"loopback":      "127.0.0.1 127.255.255.254 ::1",
	"private":       "10.0.0.1 10.255.255.255 172.16.0.0 172.31.255.255 192.168.0.1",
	"link_local":    "169.254.0.1 fe80::1 febf::1",
	"carrier_nat":   "100.64.0.0 100.127.255.255",
	"unique_local":  "fc00::1 fdff::1",
	"multicast":     "224.0.0.1 239.255.255.255 ff02::1",
	"unspecified":   "0.0.0.0 0.1.2.3 ::",
	"reserved":      "192.0.0.1 192.0.2.1 192.88.99.1 198.18.0.1 198.19.255.255 198.51.100.1 203.0.113.1 240.0.0.1 255.255.255.255 100::1 2001:db8::1 2001:2::1 3fff::1 5f00::1 fec0::1",
	"own_address":   ownPublic,
	"embedded_ipv4": "::ffff:127.0.0.1 ::ffff:93.184.215.14 ::10.0.0.1 ::ffff:0:a00:1 64:ff9b::a00:1 64:ff9b:1::a00:1 2002:7f00:1:: 2001:0:1:2::3",
	"metadata": "169.254.169.254 169.254.170.2 100.100.100.200 192.0.0.192 168.63.129.16 fd00:ec2::254 ::ffff:169.254.169.254 ::169.254.169.254 " +
		"169.254.169.252 169.254.42.42 100.96.0.96 fd00:c1::a9fe:a9fe fd00:a9fe:a9fe::1 fd00:42::42 fe80::a9fe:a9fe ::ffff:169.254.42.42 " +
		"64:ff9b::a9fe:a9fe 64:ff9b:1:a9fe:a9:fe00:: 2002:a9fe:a9fe:: 2001::5601:5601",
}

func TestGuardJudgesEachAddressHoweverItIsReached(t *testing.T) {
	for category, addrs := range addressVerdicts {
		for addr := range strings.FieldsSeq(addrs) {
			listed := `allow = ["a.test", "pinned.test", "` + bracketed(addr) + `"]` + "\nresolve = {'pinned.test' = '" + addr + "'}\n"
			lifted := ""
			if category == "metadata" {
				lifted = category
			}
			for network, want := range map[string]string{
				listed:                          category,
				listed + "allow_private = true": lifted,
				"allow = ['*']\nallow_private = true\nresolve = {'pinned.test' = '" + addr + "'}": category,
			} {
				for _, host := range []string{addr, "a.test", "pinned.test"} {
					f := &fakeHost{answers: map[string][]string{"a.test": {addr}}}
					got := verdict(f.dialer(t, network), host, 443)
					if got != want || (want == "") != slices.Equal(f.connected, []string{HostPort(netip.MustParseAddr(addr).String(), 443)}) {
						t.Errorf("%s as %s: got %q and %v, want %q under\n%s", addr, host, got, f.connected, want, network)
					}
				}
			}
		}
	}
}

func TestSomeNamesAreRefusedWithoutALookup(t *testing.T) {
	for want, hosts := range map[string]string{
		"spelling":  "2130706433 0x7f000001 0X7F.1 0177.0.0.1 127.1 0 1.2.3.0x 127.000.0.1 ２１３０７０６４３３",
		"metadata":  "metadata.google.internal METADATA.Google.Internal. metadata api.metadata.cloud.ibm.com",
		"loopback":  "localhost",
		"malformed": "a..test a/b.test a@b.test fe80::1%eth0 \x00",
	} {
		for host := range strings.FieldsSeq(hosts) {
			f := new(fakeHost)
			d := f.dialer(t, "allow = ['*', 'metadata.google.internal', '2130706433']\nallow_private = true")
			if got := verdict(d, host, 80); got != want || len(f.looked)+len(f.connected) > 0 {
				t.Errorf("%q: got %q after %v %v, want %q", host, got, f.looked, f.connected, want)
			}
			if _, denial := d.CheckName(host); want == "metadata" && denial == nil {
				t.Errorf("%q may be looked up", host)
			}
		}
	}
}

func TestOnlyAllowedNamesAreLookedUp(t *testing.T) {
	f := &fakeHost{answers: map[string][]string{"xn--bcher-kva.test": {public}, "b.test": {public}}}
	d := f.dialer(t, `allow = ["bücher.test", "gone.test"]`)
	got := []string{verdict(d, "b.test", 443), verdict(d, "bücher.test", 22), verdict(d, "gone.test", 443), verdict(d, "BÜCHER.test.", 443)}
	if !slices.Equal(got, []string{"allowlist", "allowlist", "error", ""}) || !slices.Equal(f.looked, []string{"gone.test", "xn--bcher-kva.test"}) {
		t.Errorf("got %q after looking up %q", got, f.looked)
	}
	if _, err := d.Dial(t.Context(), "gone.test", 443); strings.Contains(err.Error(), "corp") {
		t.Errorf("the error names the host's resolver: %v", err)
	}
}

func TestANameThatChangesItsAnswerIsCheckedEachTime(t *testing.T) {
	f := &fakeHost{answers: map[string][]string{"a.test": {public, "10.0.0.1", public + " 127.0.0.1", otherPublic}}}
	d := f.dialer(t, `allow = ["a.test"]`)
	for _, want := range []string{"", "private", "loopback", ""} {
		if got := verdict(d, "a.test", 443); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if want := []string{public + ":443", "[" + otherPublic + "]:443"}; !slices.Equal(f.connected, want) || len(f.looked) != 4 {
		t.Errorf("connected to %v after %d lookups", f.connected, len(f.looked))
	}
}

func TestTheOtherFamilyIsTriedNext(t *testing.T) {
	f := &fakeHost{answers: map[string][]string{"a.test": {"2606:2800::2 2606:2800::3 64:ff9b::" + public + " " + public}}, down: []string{"2606:2800::2", "2606:2800::3"}}
	got := verdict(f.dialer(t, `allow = ["a.test"]`), "a.test", 443)
	f.mu.Lock()
	defer f.mu.Unlock()
	if got != "" || f.connected[1] != public+":443" {
		t.Errorf("got %q after %v", got, f.connected)
	}
}

func TestCheckClaim(t *testing.T) {
	for claimed, same := range map[string]bool{
		"a.test": true, "A.Test.": true, "a.test:8080": true,
		"": false, "b.test": false, "a.test.b.test": false, "a.test:80@b.test": false, "b.test#a.test": false, "a.test, b.test": false, "a.test\x00": false,
	} {
		if denial := CheckClaim("a.test", 80, "HTTP Host", claimed); (denial == nil) != same {
			t.Errorf("%q: got %v", claimed, denial)
		}
	}
}

// Whatever is asked for and whatever DNS says, nothing is dialled that the standard
// library would not call public either.
func FuzzDial(f *testing.F) {
	f.Add("a.test", []byte{10, 0, 0, 1})
	f.Add("[::ffff:7f00:1]", make([]byte, 16))
	f.Fuzz(func(t *testing.T, host string, answer []byte) {
		fake := new(fakeHost)
		if addr, ok := netip.AddrFromSlice(answer); ok {
			fake.answers = map[string][]string{"a.test": {addr.String()}}
		}
		verdict(fake.dialer(t, "allow = ['*']"), host, 80)
		for _, to := range fake.connected {
			if addr := netip.MustParseAddrPort(to).Addr(); !addr.IsGlobalUnicast() || addr.IsPrivate() || addr.Is4In6() {
				t.Errorf("%q led to %s", host, to)
			}
		}
	})
}
