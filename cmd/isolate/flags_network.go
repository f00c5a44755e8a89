package main

import (
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

var networkFlags = []keyFlag{
	{"allow-host", "HOST[:PORT]", "network.allow", "let the command reach a host (default ports: 80 and 443); either part may hold *"},
	{"allow-private", "", "network.allow_private", "let listed hosts have private or loopback addresses"},
	{"resolve", "NAME=IP", "network.resolve", "give a name this address, in the place of DNS"},
	{"publish", "PORT", "network.publish", "make a port inside reachable on the host's loopback"},
	{"host-port", "PORT", "network.host_ports", "make a port on the host's loopback reachable inside"},
}

// judgeConnect adds to the policy's verdict what the SSRF guard can tell with no lookup.
func judgeConnect(p *policy.Policy, target string) policy.Verdict {
	v := p.Check(policy.Capability{Kind: policy.NetConnect, Value: target})
	host, digits, _ := net.SplitHostPort(v.Request.Value) // if it is no host, the guard has nothing to add
	port, _ := strconv.Atoi(digits)
	if v.Kind == report.KindRing {
		return v
	}
	if host == "localhost" && slices.Contains(p.Network().HostPorts(), port) {
		return policy.Verdict{Allowed: true, Request: v.Request, Rule: "listed in network.host_ports"}
	}
	if denial := egress.NewDialer(p.Network(), egress.Host{}).Foresee(host, port); denial != nil && denial.Kind == report.KindSSRF {
		_, rule, _ := strings.Cut(denial.Detail, denial.Target+": ")
		return policy.Verdict{Kind: denial.Kind, Request: v.Request, Rule: rule, Flag: strings.TrimPrefix(denial.Hint, egress.HintPrefix)}
	}
	if v.Allowed {
		v.Rule += "; its address must still pass the SSRF guard"
	}
	return v
}
