package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/isolate/isolate/policy/internal/hostname"
	"github.com/isolate/isolate/report"
)

// Notices returns what was left out while p was read, such as an entry whose
// variable is not set. A run prints them.
func (p *Policy) Notices() []string { return slices.Clone(p.notes) }

// Warnings returns the notices, and a line for each grant that is broader than
// it may look or has no effect. The lines are safe to print.
func (p *Policy) Warnings() []string {
	warnings := p.Notices()
	warn := func(format string, args ...any) {
		warnings = added(warnings, report.Printable(fmt.Sprintf(format, args...)))
	}
	for _, c := range p.Grants() {
		if why := c.Broad(); why != "" {
			warn("%s %s", c, why)
		}
		if v, denied := p.checkRing(c); denied && c.Kind != ShellExec {
			warn("%s has no effect: %s", c, v.Rule)
		}
	}
	if _, err := p.plainMounts(); err != nil && !p.guest {
		warn("%v", err)
	}
	if p.network.registries && p.Ring() == 3 {
		warn("network.registries has no effect: ring 3 may not use the network")
	}
	entries := hostEntries(p.Grants())
	if p.network.allowPrivate && !p.network.registries && !slices.ContainsFunc(entries, hostname.Entry.Named) {
		warn("network.allow_private has no effect: it applies to hosts that network.allow names")
	}
	for _, pin := range p.network.pins {
		if !p.network.registries && !(&Network{entries: entries}).AllowsName(pin.name) {
			warn("network.resolve pins %s, which network.allow does not list", pin.name)
		}
	}
	for _, e := range entries {
		if rules := (&Network{table: p.network}).rulesFor(e.Host); len(rules) > 0 && e.Port > 0 &&
			!slices.ContainsFunc(rules, func(r httpRule) bool { return r.host.Takes(e.Port) }) {
			warn("%s takes no request: its host has HTTP rules, and none is for that port", e)
		}
	}
	return warnings
}

// Broad says why a grant deserves a second look, as words that follow its name.
// It returns "" for an ordinary grant.
func (c Capability) Broad() string {
	switch c.Kind.operand() {
	case operandNone:
		if c.Kind == ToolAll {
			return "allows every tool"
		}
	case operandHost:
		return broadHost(c.Value)
	case operandPath:
		if fixedPart(c.Value) == "/" {
			return "reaches the whole file system"
		}
	case operandProgram:
		if strings.Trim(c.Value, "*/") == "" {
			return "allows every program"
		}
	default:
		if strings.Trim(c.Value, "*") != "" {
			return ""
		}
		switch c.Kind {
		case EnvRead:
			return "passes every variable, tokens included"
		case MemoryRead, MemoryWrite:
			return "reaches every key in the store"
		}
		return "matches everything"
	}
	return ""
}

func broadHost(value string) string {
	e, _, err := hostname.Parse(value)
	star := strings.LastIndexByte(e.Host, '*')
	switch fixed := e.Host[star+1:]; {
	case err != nil || star < 0:
		return ""
	case !e.Named():
		return "allows every public host, so data can be sent anywhere"
	case strings.Count(fixed, ".") < 2:
		return "matches domains that anyone can register: put the wildcard before a domain, as in *.example.com"
	}
	return ""
}
