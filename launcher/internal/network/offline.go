package network

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// pointAtLoopback gives a sandbox with no route a name server on its loopback, which
// answers "no such host". A lookup can then be named, and programs do not take the
// failure for one that may pass, as they do when no server answers.
func pointAtLoopback(l *plan.Plan) {
	const file = "/etc/resolv.conf"
	// As under systemd-resolved, which leaves 127.0.0.1 to a command's own name server.
	l.Network.NameServer = [4]byte{127, 0, 0, 53}
	if !l.Visible(file) {
		l.Add(nsinit.Mount{Kind: nsinit.File, Target: file, Source: "nameserver 127.0.0.53\n", Optional: true})
	}
}

// switchOffUpdateChecks keeps package managers from asking their registries for news
// of themselves. That denial would pass for the cause whenever a script fails.
func switchOffUpdateChecks(l *plan.Plan) {
	offerVariable(l, "NPM_CONFIG_UPDATE_NOTIFIER", "false")
	offerVariable(l, "PIP_DISABLE_PIP_VERSION_CHECK", "1")
}

// switchOffRetries is for a sandbox that can reach nothing. npm would try each package
// again for over a minute, whatever the error.
func switchOffRetries(l *plan.Plan) { offerVariable(l, "NPM_CONFIG_FETCH_RETRIES", "0") }

// offerVariable sets a variable, unless the user has passed it in either case.
func offerVariable(l *plan.Plan, name, value string) {
	if !l.Policy.NamesVariable(name) && !l.Env.Has(name) && !l.Env.Has(strings.ToLower(name)) {
		l.Env.Set(name, value)
	}
}

// OfflineHint explains the failure of a command that tried to reach an address where no
// host is allowed. Such a sandbox has no route, so nothing sees the address. The kernel
// keeps count, which is read through the process pid in it. Each attempt is explained once.
func (w *Network) OfflineHint(l *plan.Plan, pid int) []report.Violation {
	if w.shared != nil || l.Network != nil && l.Network.Listeners > 0 {
		return nil
	}
	table, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/net/snmp") // without it, no hint
	tries := counter(string(table), "Ip:", "OutNoRoutes")
	explained := w.offlineTries.Swap(tries)
	if tries <= explained {
		return w.localRegistryHint(counter(string(table), "Tcp:", "AttemptFails"))
	}
	v := report.Violation{
		Kind: report.KindNetwork, Category: "offline",
		Detail: "the command seems to have tried the network, and no host is allowed", Hint: "name each host with: --allow-host HOST",
	}
	if l.Policy.Ring() == 3 {
		v.Kind, v.Detail, v.Hint = report.KindRing, "the command seems to have tried the network, which ring 3 may not", "allow it with: --trust 0.6"
	}
	return []report.Violation{v}
}

// localRegistryHint names a registry on the host's loopback, if the count of refused
// connections has grown. Inside, that port is closed, and nothing sees who tries it.
func (w *Network) localRegistryHint(refused int64) []report.Violation {
	if explained := w.refusals.Swap(refused); refused <= explained || w.plan.Policy.Ring() == 3 {
		return nil
	}
	for _, r := range w.registries().All() {
		if r.Loopback() && !slices.Contains(w.allowed.HostPorts(), r.Port) {
			return []report.Violation{{
				Kind: report.KindNetwork, Category: "offline", Target: r.String(), Hint: "allow it with: --allow-registries",
				Detail: "a connection was refused, which may have been to " + r.String() + " (" + r.Origin() + ")",
			}}
		}
	}
	return nil
}

// counter reads /proc/net/snmp, where each protocol has a line of names and a line of
// values.
func counter(table, protocol, name string) int64 {
	column := -1
	for line := range strings.Lines(table) {
		if !strings.HasPrefix(line, protocol) {
			continue
		}
		fields := strings.Fields(line)
		if 0 < column && column < len(fields) {
			n, _ := strconv.ParseInt(fields[column], 10, 64)
			return n
		}
		column = slices.Index(fields, name)
	}
	return 0
}
