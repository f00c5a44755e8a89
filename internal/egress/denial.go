package egress

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/isolate/isolate/report"
)

// A Denial is the error of a connection that the policy or the guard refused. Its
// kind is network or ssrf.
type Denial struct{ report.Violation }

func (d *Denial) Error() string { return d.Detail }

// HintPrefix starts a hint whose rest is flags that can be pasted into a shell.
const HintPrefix = "allow it with: "

// Refuse returns a denial of the network kind that no flag would lift.
func Refuse(category, host string, port int, why string) *Denial {
	target := HostPort(host, port)
	return &Denial{report.Violation{
		Kind: report.KindNetwork, Category: category, Target: target,
		Detail: "denied: connect to " + target + ": " + why,
	}}
}

func malformed(host string, port int) *Denial {
	return Refuse("malformed", fmt.Sprintf("%.80s", report.Printable(host)), port, "not a valid host and port")
}

// allowFlag returns the flag that lists a normalized host.
func allowFlag(host string, port int) string {
	entry := bracketed(host)
	if port != 80 && port != 443 {
		entry = HostPort(host, port)
	}
	if strings.HasPrefix(entry, "[") {
		entry = "'" + entry + "'" // or else it is a glob
	}
	return "--allow-host " + entry
}

func unlisted(host string, port int) *Denial {
	d := Refuse("allowlist", host, port, "not on the allowlist")
	d.Hint = HintPrefix + allowFlag(host, port)
	return d
}

// guarded returns the denial of a host that is of a class, or leads to addr, which is.
func guarded(host string, port int, addr netip.Addr, c class) *Denial {
	why := "it is " + c.noun
	if addr.IsValid() && addr.String() != host {
		why = "it resolves to " + addr.String() + ", " + c.noun
	}
	d := Refuse(c.category, host, port, why)
	d.Kind = report.KindSSRF
	switch {
	case c.never:
		d.Detail += ", which no flag allows"
	case host == "localhost" || c == loopback && addr.String() == host:
		d.Hint = HintPrefix + "--host-port " + strconv.Itoa(port)
	default:
		d.Hint = HintPrefix + allowFlag(host, port) + " --allow-private"
	}
	return d
}
