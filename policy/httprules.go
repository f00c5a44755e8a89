package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/document"
	"github.com/isolate/isolate/internal/glob"
	"github.com/isolate/isolate/policy/internal/hostname"
	"github.com/isolate/isolate/policy/internal/urlpath"
	"github.com/isolate/isolate/report"
)

const (
	keyHTTP = "network.http"
	// maxInspected bounds the credentials, the HTTP rules, and the lists in each. A child
	// policy chooses them, and they are compared in pairs.
	maxInspected = 200
)

// An httpRule allows some requests to a host. A host that has one takes no others, on any port.
type httpRule struct {
	// methods are in upper case, and "*" stands for all.
	methods []string
	host    hostname.Entry
	// paths are patterns in the spelling of [urlpath.Pattern].
	paths []string
}

// String returns the rule as the values of --allow-http, each in quotes.
func (r httpRule) String() string {
	var flags []string
	for _, path := range r.paths {
		flags = append(flags, shellQuote(strings.Join(r.methods, ",")+" "+r.host.String()+path))
	}
	return strings.Join(flags, ", ")
}

func (r httpRule) takes(method string) bool {
	return slices.Contains(r.methods, "*") || slices.Contains(r.methods, method)
}

func httpKey() key {
	return key{
		name: keyHTTP, shape: shapeRules, set: setHTTPRule, bind: bindHTTPRule, tables: httpTables, subset: httpWithin,
		reset: func(p *Policy) { p.network.http = nil },
	}
}

// setHTTPRule reads METHODS HOST[:PORT]/GLOB.
func setHTTPRule(p *Policy, s string, _ origin) error {
	words := strings.Fields(s)
	if len(words) < 2 {
		return fmt.Errorf("%q is not METHODS HOST/GLOB, such as 'GET,HEAD example.com/docs/**'", withoutPassword(s))
	}
	target := words[len(words)-1]
	start := 0
	if scheme, _, isURL := strings.Cut(target, "://"); isURL && !strings.Contains(scheme, "/") {
		start = len(scheme + "://")
	}
	slash := strings.IndexByte(target[start:], '/')
	if slash < 0 {
		return fmt.Errorf("%[1]q has no path: write %[1]s/** for every path", withoutPassword(target))
	}
	methods := strings.Fields(strings.ReplaceAll(strings.Join(words[:len(words)-1], " "), ",", " "))
	return p.addHTTPRule(methods, target[:start+slash], []string{target[start+slash:]})
}

func bindHTTPRule(b binder, table *document.Node) error {
	fields, err := b.fields(keyHTTP, table, []string{"host"}, []string{"methods", "paths"})
	if err != nil {
		return err
	}
	if err := b.policy.addHTTPRule(fields["methods"], fields.text("host"), fields["paths"]); err != nil {
		return b.doc.Errorf(table.At, "%s: %w", keyHTTP, err)
	}
	return nil
}

func (p *Policy) addHTTPRule(methods []string, host string, paths []string) error {
	if len(methods) == 0 || host == "" || len(paths) == 0 {
		return errors.New("a rule needs methods, a host and paths")
	}
	if max(len(p.network.http)+1, len(methods), len(paths)) > maxInspected {
		return fmt.Errorf("a policy has at most %d HTTP rules, each with as many methods and paths", maxInspected)
	}
	e, hadPath, err := hostname.Parse(host)
	switch {
	case err != nil:
		return fmt.Errorf("%.300q: %w", withoutPassword(host), err)
	case hadPath:
		return errors.New("the host has a path, which belongs in paths")
	case e.Host == "localhost":
		return errOwnLoopback
	}
	rule := httpRule{host: e}
	for _, method := range methods {
		if method = strings.ToUpper(strings.TrimSpace(method)); method != "*" && (method == "" || !madeOf(method, "-_")) {
			return fmt.Errorf("%.80q is not an HTTP method, or * for all", method)
		}
		rule.methods = added(rule.methods, method)
	}
	for _, path := range paths {
		pattern, err := urlpath.Pattern(path)
		if err != nil {
			return fmt.Errorf("the path %.300q: %w", withoutPassword(path), err)
		}
		rule.paths = added(rule.paths, pattern)
	}
	if !slices.ContainsFunc(p.network.http, rule.equal) {
		p.network.http = append(slices.Clip(p.network.http), rule)
	}
	return nil
}

func (r httpRule) equal(other httpRule) bool {
	return r.host == other.host && slices.Equal(r.methods, other.methods) && slices.Equal(r.paths, other.paths)
}

func httpTables(p *Policy, s syntax) (tables [][]string) {
	for _, r := range p.network.http {
		tables = append(tables, []string{s.pair("methods", s.list(r.methods)), s.pair("host", s.quote(r.host.String())), s.pair("paths", s.list(r.paths))})
	}
	return tables
}

// RuledHosts returns the names, patterns and addresses that have HTTP rules, without ports.
func (n *Network) RuledHosts() (hosts []string) {
	for _, r := range n.table.http {
		hosts = added(hosts, r.host.Host)
	}
	return hosts
}

// HasRules reports whether only the requests that [Network.CheckRequest] allows may go to a
// name or IP address, in any spelling. That holds for all of its ports.
func (n *Network) HasRules(host string) bool { return len(n.rulesFor(host)) > 0 }

func (n *Network) rulesFor(host string) (rules []httpRule) {
	if len(n.table.http) == 0 {
		return nil
	}
	host, err := hostname.Normalize(host)
	for _, r := range n.table.http {
		if err == nil && matchText(r.host.Host, host) {
			rules = append(rules, r)
		}
	}
	return rules
}

// CheckRequest judges a request by its host's HTTP rules, and allows any to a host that has
// none. The path is as it was sent, without the query. The opening of a WebSocket has the
// method WEBSOCKET. Whether the host may be reached at all is for [Network.Allows] to say.
func (n *Network) CheckRequest(method, host string, port int, path string) Verdict {
	host, _ = hostname.Normalize(host) // no rule has the empty name
	at := hostname.Entry{Host: host, Port: port}
	c, rules := Capability{NetConnect, at.String()}, n.rulesFor(host)
	if len(rules) == 0 {
		return allow(c, "the host has no HTTP rule")
	}
	request, err := urlpath.Parse(path)
	for _, r := range rules {
		if err == nil && r.host.Takes(port) && r.takes(method) && slices.ContainsFunc(r.paths, request.Matches) {
			return allow(c, "allowed by the HTTP rule "+r.String())
		}
	}
	why := "the host's HTTP rules allow only " + listRules(rules)
	if err != nil {
		return deny(c, report.KindNetwork, "the path is ambiguous ("+err.Error()+"), and "+why, "")
	}
	if port == 80 || port == 443 {
		at.Port = hostname.WebPorts
	}
	flag := ""
	if pattern := request.Pattern(); len(pattern) < 512 && madeOf(method, "-_") && method == strings.ToUpper(method) {
		flag = "--allow-http " + shellQuote(method+" "+at.String()+pattern)
	}
	return deny(c, report.KindNetwork, why, flag)
}

// describeInspection returns words to follow a grant of a normalized host, which say what is
// done to its requests. It returns "" if they pass untouched.
func (p *Policy) describeInspection(host string, port int) (words string) {
	if rules := (&Network{table: p.network}).rulesFor(host); len(rules) > 0 {
		words = "; its HTTP rules allow only " + listRules(rules)
	}
	for _, c := range p.network.credentials {
		if c.GoesTo(host, port) {
			words += "; it gets the credential " + c.Env
		}
	}
	return words
}

func listRules(rules []httpRule) string {
	listed := make([]string, len(rules))
	for i, r := range rules {
		listed[i] = r.String()
	}
	return strings.Join(listed, ", ")
}

// inspectedGrants returns the grants that credentials and HTTP rules are short for.
func (t *networkTable) inspectedGrants() (grants []Capability) {
	if t.grantsOnly {
		return nil
	}
	for _, c := range t.credentials {
		for _, host := range c.Hosts {
			grants = append(grants, Capability{NetConnect, host})
		}
	}
	for _, r := range t.http {
		grants = append(grants, Capability{NetConnect, r.host.String()})
	}
	return grants
}

// httpWithin keeps each host that has rules in the parent under rules that allow no more,
// unless the child cannot reach it.
func httpWithin(child, parent *Policy) error {
	var comparison glob.Comparison
	ruled := (&Network{table: child.network}).RuledHosts()
	staysRuled := func(host string) bool {
		return slices.ContainsFunc(ruled, func(pattern string) bool { return holdsDomain(pattern, host) })
	}
	reached := hostEntries(child.grantsOf(NetConnect))
	for _, host := range (&Network{table: parent.network}).RuledHosts() {
		escapes := func(e hostname.Entry) bool { return mayOverlap(e.Host, host) && !staysRuled(e.Host) }
		// Any name may be a registry's.
		if !staysRuled(host) && (child.network.registries || slices.ContainsFunc(reached, escapes)) {
			return fmt.Errorf("the parent has HTTP rules for %s: keep at least one", host)
		}
	}
	for _, r := range child.network.http {
		if slices.ContainsFunc(parent.network.http, func(theirs httpRule) bool { return mayOverlap(r.host.Host, theirs.host.Host) }) &&
			!rulesCover(&comparison, parent.network.http, r) {
			return fmt.Errorf("the parent's HTTP rules do not cover %s", r)
		}
	}
	return grantsWithin(NetConnect)(child, parent)
}

// mayOverlap returns false only if no host matches both patterns.
func mayOverlap(a, b string) bool {
	endA, endB := a[strings.LastIndexByte(a, '*')+1:], b[strings.LastIndexByte(b, '*')+1:]
	if endA == a || endB == b {
		return matchText(a, b) || matchText(b, a)
	}
	return strings.HasSuffix(endA, endB) || strings.HasSuffix(endB, endA)
}

// rulesCover reports whether each method and path of r is within one of the wide rules.
func rulesCover(comparison *glob.Comparison, wide []httpRule, r httpRule) bool {
	wide = slices.DeleteFunc(slices.Clone(wide), func(w httpRule) bool { return !hostsCover(comparison, []hostname.Entry{w.host}, r.host) })
	if slices.ContainsFunc(wide, r.equal) {
		return true
	}
	for _, method := range r.methods {
		var patterns []string
		for _, w := range wide {
			if w.takes(method) {
				patterns = append(patterns, w.paths...)
			}
		}
		if !urlpath.Cover(comparison, patterns, r.paths) {
			return false
		}
	}
	return true
}
