package main

import (
	"net"
	"slices"
	"strconv"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/internal/registries"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// judgeConnect adds to the policy's verdict the package registries, and what the SSRF
// guard can tell with no lookup.
func judgeConnect(p *policy.Policy, target string) (policy.Verdict, error) {
	v := p.Check(policy.Capability{Kind: policy.NetConnect, Value: target})
	host, digits, _ := net.SplitHostPort(v.Request.Value) // if it is no host, the guard has nothing to add
	port, _ := strconv.Atoi(digits)
	if v.Kind == report.KindRing {
		return v, nil
	}
	network := p.Network()
	dialer := egress.NewDialer(network, egress.Host{})
	if _, denial := dialer.Check(host, port); denial != nil && denial.Category == egress.CategoryDenyList {
		return policy.Verdict{Kind: denial.Kind, Request: v.Request, Rule: denial.Reason}, nil
	}
	if host == "localhost" && slices.Contains(network.HostPorts(), port) {
		return policy.Verdict{Allowed: true, Request: v.Request, Rule: "listed in network.host_ports"}, nil
	}
	set, err := learnRegistries(p)
	if err != nil && network.Registries() {
		return v, err
	}
	registry, isRegistry := set.Find(host, port)
	switch {
	case isRegistry && network.Registries():
		v = policy.Verdict{Allowed: true, Request: v.Request, Rule: "granted by network.registries, as " + registry.Origin()}
		if registry.Loopback() {
			return v, nil
		}
		set.PrivateDefaults = network.PrivateRegistries()
		dialer.Extend(egress.Extra{Lists: set.Lists})
	case isRegistry && !v.Allowed:
		v.Rule, v.Flag = v.Rule+" ("+registry.Origin()+")", "--allow-registries"
	case network.Registries() && !v.Allowed:
		sayGaps(set)
	}
	denial := dialer.CheckIncludingPins(host, port)
	switch {
	case denial != nil && denial.Kind == report.KindSSRF:
		v = policy.Verdict{Kind: denial.Kind, Request: v.Request, Rule: denial.Reason, Flag: denial.Flag}
		if registry.Chosen && v.Flag != "" {
			v.Flag = "--allow-registries"
		}
	case v.Allowed:
		v.Rule += "; its address must still pass the SSRF guard"
	}
	return v, nil
}

// learnRegistries returns the registries that a run under p would find. Beside an error,
// the set is empty.
func learnRegistries(p *policy.Policy) (*registries.Set, error) {
	caller, err := site.Current("")
	if err != nil {
		return new(registries.Set), err
	}
	at, err := site.Locate(p, caller)
	if err != nil {
		return new(registries.Set), err
	}
	return registries.Learn(hostview.Host{Environ: caller.Environ, Home: at.Home, Hostile: at.Untrusted()}), nil
}

// sayRegistries lists what network.registries stands for here, if p has it.
func sayRegistries(p *policy.Policy) error {
	if !p.Network().Registries() {
		return nil
	}
	set, err := learnRegistries(p)
	if err != nil {
		return err
	}
	text := "network.registries allows:"
	for _, r := range set.All() {
		text += "\n" + r.String() + " (" + r.Origin() + ")"
	}
	if len(set.All()) == 0 {
		text += " nothing, since no registry was found"
	}
	say(text)
	sayGaps(set)
	return nil
}

func sayGaps(set *registries.Set) {
	for _, gap := range set.Gaps {
		say(gap)
	}
}
