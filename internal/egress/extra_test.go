package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/isolate/isolate/policy"
)

func TestExtraHostsPassTheGuardToo(t *testing.T) {
	errDialled := errors.New("dialled")
	for _, c := range []struct {
		host, address string
		port          int
		want          string
	}{
		{"mirror.test", "10.0.0.1", 443, ""},
		{"mirror.test", "10.0.0.1", 22, "allowlist"},
		{"mirror.test", "169.254.169.254", 443, "metadata"},
		{"files.test", "8.8.8.8", 443, ""},
		{"files.test", "10.0.0.1", 443, "private"},
		{"other.test", "8.8.8.8", 443, "allowlist"},
	} {
		// Nothing is sent: the lookup and the connection are made up.
		d := NewDialer(policy.Default().Network(), Host{
			Lookup: func(context.Context, string) ([]netip.Addr, error) {
				return []netip.Addr{netip.MustParseAddr(c.address)}, nil
			},
			Connect: func(context.Context, netip.AddrPort) (net.Conn, error) { return nil, errDialled },
			Getenv:  func(string) string { return "" },
		})
		discovered := false
		d.Extend(Extra{
			Discover: func(string) { discovered = true },
			Lists: func(host string, port int) (bool, bool) {
				listed := (host == "mirror.test" || host == "files.test" && discovered) && (port == 0 || port == 443)
				return listed, listed && host == "mirror.test"
			},
		})
		if _, denial := d.CheckName(c.host); (denial != nil) != (c.host == "other.test") {
			t.Errorf("looking up %s: %v", c.host, denial)
		}
		_, err := d.Dial(t.Context(), c.host, c.port)
		var denial *Denial
		if c.want == "" && !errors.Is(err, errDialled) || c.want != "" && (!errors.As(err, &denial) || denial.Category != c.want) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
