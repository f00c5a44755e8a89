// Package registries learns which package registries the user's own tools are set to.
//
// It reads the user's settings, and finds the defaults in the files of the installed
// tools. It runs none of them, and believes nothing in a folder that commands can write.
// It knows no registry's host by itself.
package registries

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// A Registry is one port of a host that a package manager installs from.
type Registry struct {
	// Tool is the package manager, such as "npm".
	Tool string
	// Host is normalized. Every name for the loopback is "localhost".
	Host string
	Port int
	// Chosen is set if the user's own settings name it. It may then be private.
	Chosen bool
	// hearsay is set if only an index on the network names it. It may then never be private.
	hearsay bool
}

// Loopback reports whether r is on the host's loopback, where a sandbox can reach it only
// through a port of its own loopback.
func (r Registry) Loopback() bool {
	addr, _ := netip.ParseAddr(r.Host) // a name gives the zero address, which is no loopback
	return r.Host == "localhost" || addr.IsLoopback()
}

// String returns the host and the port.
func (r Registry) String() string { return egress.HostPort(r.Host, r.Port) }

// Origin says in words why r counts.
func (r Registry) Origin() string {
	if r.Chosen {
		return "your settings for " + r.Tool + " name it"
	}
	return r.Tool + " installs from it"
}

// A Set is the registries of one user, and is safe for many goroutines. It grows when an
// index tells where its files are; see [Set.Discover].
type Set struct {
	// Gaps tell the user of each installed tool whose default could not be learnt.
	Gaps []string
	// PrivateDefaults lets the tools' defaults have private addresses too. Set it before use.
	PrivateDefaults bool

	memory *memory
	// asking lets one goroutine at a time ask the indexes.
	asking sync.Mutex

	mu      sync.Mutex
	list    []Registry
	indexes []*index
}

// Learn finds the registries. It sends nothing to the network.
func Learn(h hostview.Host) *Set {
	s := &Set{memory: recall(h)}
	variables := h.RegistryVariables()
	for _, t := range tools() {
		t.learn(&learner{Host: h, set: s, tool: t.name, programs: strings.Fields(t.programs), variables: variables})
	}
	s.memory.save()
	return s
}

// All returns the registries that are known so far.
func (s *Set) All() []Registry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.list)
}

// Find returns the registry at a normalized host and a port. Port 0 stands for any.
func (s *Set) Find(host string, port int) (Registry, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.list, func(r Registry) bool { return r.Host == host && (port == 0 || r.Port == port) })
	if i < 0 {
		return Registry{}, false
	}
	return s.list[i], true
}

// Lists is [Set.Find] for an [egress.Dialer], which is not the way to a loopback.
func (s *Set) Lists(host string, port int) (listed, mayBePrivate bool) {
	r, found := s.Find(host, port)
	listed = found && !r.Loopback()
	return listed, listed && (r.Chosen || s.PrivateDefaults && !r.hearsay)
}

// add takes in the host of a URL, unless it is none that may be reached.
// The other fields come from r.
func (s *Set) add(address string, r Registry) {
	at, ok := parse(address)
	r.Host, r.Port = at.Host, at.Port
	if !ok || r.Loopback() && !r.Chosen {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.list, func(old Registry) bool { return old.Host == r.Host && old.Port == r.Port }); i < 0 {
		s.list = append(s.list, r)
	} else if r.Chosen && !s.list[i].Chosen {
		s.list[i] = r
	}
}

// parse returns the host and port of an http or https URL.
func parse(address string) (Registry, bool) {
	u, err := url.Parse(strings.TrimPrefix(address, "sparse+"))
	if err != nil {
		return Registry{}, false
	}
	host, err := policy.NormalizeHost(u.Hostname())
	if addr, _ := netip.ParseAddr(host); addr.IsUnspecified() || strings.HasSuffix(host, ".localhost") {
		host = "localhost"
	} else if addr.Is4In6() {
		host = addr.Unmap().String()
	}
	r := Registry{Host: host, Port: egress.URLPort(u)}
	return r, err == nil && r.Port != 0
}

// A learner finds the registries of one tool.
type learner struct {
	hostview.Host
	set       *Set
	tool      string
	programs  []string
	variables map[string]string
}

// choose adds registries that the user's settings name.
func (l *learner) choose(addresses ...string) {
	for _, address := range addresses {
		l.set.add(address, Registry{Tool: l.tool, Chosen: true})
	}
}

// chooseOrDefault adds the URLs that the user has chosen, or if there are none, what find
// returns for the first installation that has the default. It returns what it added.
func (l *learner) chooseOrDefault(chosen []string, find func(program string) []string) []string {
	if len(chosen) > 0 {
		l.choose(chosen...)
		return chosen
	}
	installed, onlyUntrusted := l.installations()
	for _, program := range installed {
		if found := find(program); len(found) > 0 {
			for _, address := range found {
				l.set.add(address, Registry{Tool: l.tool})
			}
			return found
		}
	}
	var why string
	switch {
	case len(installed) > 0:
		why = "it is not in the files of " + report.Printable(installed[0])
	case onlyUntrusted != "":
		why = report.Printable(onlyUntrusted) + " is in a folder that commands can write"
	default:
		return nil
	}
	if gap := fmt.Sprintf("the default registry of %s is not known: %s\n  name it with: --allow-host HOST", l.tool, why); !slices.Contains(l.set.Gaps, gap) {
		l.set.Gaps = append(l.set.Gaps, gap)
	}
	return nil
}
