package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/document"
	"github.com/isolate/isolate/internal/glob"
	"github.com/isolate/isolate/policy/internal/hostname"
)

const keyCredentials = "network.credentials"

// A Credential is a variable for which commands get a placeholder. isolate puts the value
// into their HTTPS requests to the credential's hosts. A policy never holds the value.
type Credential struct {
	// Env names the variable.
	Env string
	// Hosts are written as in the allowlist, and each has its port.
	Hosts []string
	// Header is the only header that gets the value, in lower case. If it is empty, the
	// usual authentication headers do.
	Header string
	// Optional lets a run start without a value. The command then has no such variable.
	Optional bool
}

// GoesTo reports whether c may be sent to a name or IP address, in any spelling, on a port.
func (c Credential) GoesTo(host string, port int) bool {
	return (&Network{entries: c.entries()}).Allows(host, port)
}

func (c Credential) entries() (entries []hostname.Entry) {
	for _, host := range c.Hosts {
		if e, _, err := hostname.Parse(host); err == nil {
			entries = append(entries, e)
		}
	}
	return entries
}

func (c Credential) equal(other Credential) bool {
	return c.Env == other.Env && c.Header == other.Header && c.Optional == other.Optional && slices.Equal(c.Hosts, other.Hosts)
}

// Credentials returns p's credentials, whatever the ring. Several may name one variable.
func (p *Policy) Credentials() []Credential {
	credentials := slices.Clone(p.network.credentials)
	for i := range credentials {
		credentials[i].Hosts = slices.Clone(credentials[i].Hosts)
	}
	return credentials
}

func (p *Policy) isCredential(name string) bool {
	return slices.ContainsFunc(p.network.credentials, func(c Credential) bool { return c.Env == name })
}

func credentialKey() key {
	return key{
		name: keyCredentials, shape: shapeRules, set: setCredential, bind: bindCredential, tables: credentialTables,
		subset: credentialsWithin, validate: credentialsStayOut,
		reset: func(p *Policy) { p.network.credentials = nil },
	}
}

// setCredential reads NAME=HOST[:PORT][,…]. What follows "=" may be the value by mistake,
// so no error quotes it.
func setCredential(p *Policy, s string, from origin) error {
	name, hosts, ok := strings.Cut(s, "=")
	if !ok {
		return errors.New("expected NAME=HOST, such as API_KEY=api.example.com")
	}
	return p.addCredential(Credential{Env: name, Hosts: strings.Split(hosts, ",")}, from)
}

func bindCredential(b binder, table *document.Node) error {
	fields, err := b.fields(keyCredentials, table, []string{"env", "header", "optional"}, []string{"hosts"})
	if err != nil {
		return err
	}
	c := Credential{Env: fields.text("env"), Hosts: fields["hosts"], Header: fields.text("header")}
	if fields["optional"] != nil {
		c.Optional, err = parseBool(fields.text("optional"), b.from)
	}
	if c.Env == "" || len(c.Hosts) == 0 {
		err = errors.New("a credential needs env and hosts")
	}
	if err == nil {
		err = b.policy.addCredential(c, b.from)
	}
	if err != nil {
		return b.doc.Errorf(table.At, "%s: %w", keyCredentials, err)
	}
	return nil
}

func (p *Policy) addCredential(c Credential, from origin) (err error) {
	if c.Env, err = parseEnvName(c.Env, from); err != nil {
		return err
	}
	if safeVariable(c.Env) {
		return fmt.Errorf("commands need the real value of %s", c.Env)
	}
	if c.Header = strings.ToLower(strings.TrimSpace(c.Header)); c.Header != "" && (!madeOf(c.Header, "-_.") || c.Header == "host") {
		return fmt.Errorf("%q is not a header that can hold a credential", c.Header)
	}
	for i, host := range c.Hosts {
		if c.Hosts[i], err = parseCredentialHost(host); err != nil {
			return fmt.Errorf("the hosts of %s: %w", c.Env, err)
		}
	}
	c.Hosts = unique(c.Hosts)
	if len(p.network.credentials) >= maxInspected || len(c.Hosts) > maxInspected {
		return fmt.Errorf("a policy has at most %d credentials, each with as many hosts", maxInspected)
	}
	if !slices.ContainsFunc(p.network.credentials, c.equal) {
		p.network.credentials = append(slices.Clip(p.network.credentials), c)
	}
	return nil
}

func parseCredentialHost(text string) (string, error) {
	e, hadPath, err := hostname.Parse(text)
	switch {
	case err != nil:
		return "", err
	case hadPath:
		return "", errors.New("a credential is for a whole host: limit the paths with --allow-http")
	case e.Host == "localhost":
		return "", errOwnLoopback
	case !strings.ContainsAny(e.Host, ".:") && e.Named() && e.Port == hostname.WebPorts:
		// Most likely this is the value, which must not get into a log as a host's name.
		return "", errors.New(`what follows "=" is a host such as api.example.com, not the value (a name with no dot needs its port)`)
	case broadHost(e.String()) != "":
		return "", errors.New("anyone could own a host that matches: put the wildcard before a domain, as in *.example.com")
	case e.Port == hostname.AnyPort:
		return "", errors.New("name each port that speaks HTTPS, in the place of *")
	case e.Port == 80:
		return "", errors.New("a credential is never sent over plain HTTP")
	case e.Port == hostname.WebPorts:
		e.Port = 443
	}
	return e.String(), nil
}

func credentialTables(p *Policy, s syntax) (tables [][]string) {
	for _, c := range p.network.credentials {
		pairs := []string{s.pair("env", s.quote(c.Env)), s.pair("hosts", s.list(c.Hosts))}
		if c.Header != "" {
			pairs = append(pairs, s.pair("header", s.quote(c.Header)))
		}
		if c.Optional {
			pairs = append(pairs, s.pair("optional", "true"))
		}
		tables = append(tables, pairs)
	}
	return tables
}

// credentialsStayOut keeps credentials' values out of policies, which get printed.
func credentialsStayOut(p *Policy) error {
	for _, c := range p.network.credentials {
		if p.env.sets(c.Env) {
			return fmt.Errorf("%s is both a credential and given a value by env.set or --env: put the value in isolate's own environment instead", c.Env)
		}
		if slices.Contains(p.expanded, c.Env) {
			return fmt.Errorf("%s is a credential, and network.allow would copy it into reports and logs", c.Env)
		}
	}
	return nil
}

// credentialsWithin lets a child send a credential only where the parent does, and never
// read one. A variable that the parent's command could read may become a credential.
func credentialsWithin(child, parent *Policy) error {
	childPasses, parentPasses := child.passes(), parent.passes()
	for _, c := range parent.network.credentials {
		read := childPasses(c.Env) && !child.env.sets(c.Env) || slices.Contains(child.env.secrets, c.Env)
		if read && !child.isCredential(c.Env) {
			return fmt.Errorf("%s is the parent's credential, and the command would get its value", c.Env)
		}
	}
	var comparison glob.Comparison
	for _, c := range child.network.credentials {
		if !parent.isCredential(c.Env) {
			if !slices.Contains(parent.env.secrets, c.Env) && (!parentPasses(c.Env) || parent.env.sets(c.Env)) {
				return fmt.Errorf("the parent has no credential or variable %s", c.Env)
			}
			continue
		}
		var allowed []hostname.Entry
		for _, theirs := range parent.network.credentials {
			if theirs.Env == c.Env && theirs.Header == c.Header {
				allowed = append(allowed, theirs.entries()...)
			}
		}
		for _, e := range c.entries() {
			if !hostsCover(&comparison, allowed, e) {
				return fmt.Errorf("the parent does not send %s to %s in that header", c.Env, e)
			}
		}
	}
	return grantsWithin(NetConnect)(child, parent)
}
