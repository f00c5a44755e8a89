package network

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/report"
)

// OfflineHint explains the failure of a command that tried the network where no host is
// allowed. Such a sandbox has no gateway to say so, but the kernel keeps count, which is
// read through the process pid in it. Each attempt is explained once.
func (w *Network) OfflineHint(l *plan.Plan, pid int) []report.Violation {
	if l.Network != nil && l.Network.Listeners > 0 {
		return nil
	}
	table, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/net/snmp") // without it, no hint
	// With no resolv.conf, a lookup goes to a port of the loopback where no one is.
	tries := counter(string(table), "Ip:", "OutNoRoutes") + counter(string(table), "Udp:", "NoPorts")
	explained := w.offlineTries.Swap(tries)
	if tries <= explained {
		return nil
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
