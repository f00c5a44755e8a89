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
type Denial struct {
	report.Violation
	// Reason is why, such as "not on the allowlist". Detail ends with it.
	Reason string
	// Flag would allow it, and is quoted for a shell. It is "" where no flag would.
	Flag string
	// HostLoopback is set if the target is a port on the host's loopback, and Flag
	// would make that port appear on the sandbox's own.
	HostLoopback bool
}

func (d *Denial) Error() string { return d.Detail }

// Summary says what was refused and why, for use inside another message.
func (d *Denial) Summary() string { return "connect to " + d.Target + ": " + d.Reason }

// ofLookup rewords d as the denial of a lookup of name, and returns it.
func (d *Denial) ofLookup(name string) *Denial {
	d.Target, d.Detail = name, "denied: look up "+name+": "+d.Reason
	return d
}

// allowWith names the flag that would allow what was denied.
func (d *Denial) allowWith(flag string) { d.Flag, d.Hint = flag, "allow it with: "+flag }

// Refuse returns a denial of the network kind that no flag would lift.
func Refuse(category, host string, port int, why string) *Denial {
	d := &Denial{Violation: report.Violation{Kind: report.KindNetwork, Category: category, Target: HostPort(host, port)}, Reason: why}
	d.Detail = "denied: " + d.Summary()
	return d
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
	d.allowWith(allowFlag(host, port))
	return d
}

// guarded returns the denial of a host that is of a class, or leads to addr, which is.
func guarded(host string, port int, addr netip.Addr, c class) *Denial {
	why := "it is " + c.noun
	if addr.IsValid() && addr.String() != host {
		why = "it resolves to " + addr.String() + ", " + c.noun
	}
	if c.never {
		why += ", which no flag allows"
	}
	d := Refuse(c.category, host, port, why)
	d.Kind = report.KindSSRF
	switch {
	case c.never:
	case host == "localhost" || c == loopback && addr.String() == host:
		d.HostLoopback = true
		d.allowWith("--host-port " + strconv.Itoa(port))
	default:
		d.allowWith(allowFlag(host, port) + " --allow-private")
	}
	return d
}
