package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

type variable struct{ name, value string }

type environment struct {
	pass, secrets []string
	set           []variable // sorted by name, once it is validated
}

func (e *environment) sets(name string) bool {
	_, found := slices.BinarySearchFunc(e.set, name, func(v variable, name string) int { return strings.Compare(v.name, name) })
	return found
}

func envKeys() []key {
	return []key{
		list("env.pass", text(parseEnvPattern), func(p *Policy) *[]string { return &p.env.pass }).
			narrowedBy(grantsWithin(EnvRead)),
		list("env.secrets", text(parseEnvName), func(p *Policy) *[]string { return &p.env.secrets }).
			narrowedBy(secretsWithin).validatedBy(secretsAreNotSet),
		{
			name: "env.set", shape: shapeTable, set: setVariable, get: getVariables, subset: variablesWithin,
			reset: func(p *Policy) { p.env.set = nil },
			validate: func(p *Policy) error {
				p.env.set = sortedTable(p.env.set, func(v variable) string { return v.name })
				return nil
			},
		},
	}
}

func parseEnvPattern(s string, _ origin) (string, error) {
	s = strings.TrimSpace(s)
	// What follows "=" may be a secret, so it stays out of the error.
	if name, _, ok := strings.Cut(s, "="); ok {
		return "", fmt.Errorf("give the name %q alone: its value comes from the environment", name)
	}
	if s == "" || !madeOf(s, "_*.-") {
		if strings.ContainsFunc(s, unicode.IsSpace) || strings.Contains(s, ",") {
			return "", fmt.Errorf("%q is not one variable: give each name by itself", s)
		}
		return "", fmt.Errorf("%q is not the name of a variable (the only wildcard is *)", s)
	}
	return s, nil
}

func parseEnvName(s string, from origin) (string, error) {
	name, err := parseEnvPattern(s, from)
	if strings.Contains(name, "*") {
		return "", fmt.Errorf("%q must be one name, without a wildcard", name)
	}
	return name, err
}

func setVariable(p *Policy, s string, from origin) error {
	name, value, ok := strings.Cut(s, "=")
	if !ok {
		return errors.New("expected NAME=VALUE")
	}
	name, err := parseEnvName(name, from)
	p.env.set = append(p.env.set, variable{name, value})
	return err
}

func getVariables(p *Policy) (items []string) {
	for _, v := range p.env.set {
		items = append(items, v.name+"="+v.value)
	}
	return items
}

// secretsAreNotSet keeps secrets' values out of policies, which get printed.
func secretsAreNotSet(p *Policy) error {
	secrets := setOf(p.env.secrets)
	for _, v := range p.env.set {
		if secrets[v.name] {
			return fmt.Errorf("%s is both a secret and given a value by env.set or --env: put the value in isolate's own environment instead", v.name)
		}
	}
	return nil
}

func secretsWithin(child, parent *Policy) error {
	mine, theirs := setOf(child.env.secrets), setOf(parent.env.secrets)
	childPasses, parentPasses := child.passes(), parent.passes()
	for _, name := range child.env.secrets {
		if !theirs[name] && (!parentPasses(name) || parent.env.sets(name)) {
			return fmt.Errorf("the parent does not pass %s", name)
		}
	}
	for _, name := range parent.env.secrets {
		if !mine[name] && childPasses(name) && !child.env.sets(name) && !child.isCredential(name) {
			return fmt.Errorf("%s is the parent's secret, and would be passed unmasked", name)
		}
	}
	return nil
}

// variablesWithin lets a child set what it likes, as its command could. It may
// not uncover a host value that the parent replaces.
func variablesWithin(child, parent *Policy) error {
	passes := child.passes()
	for _, v := range parent.env.set {
		if !child.env.sets(v.name) && passes(v.name) {
			return fmt.Errorf("the parent sets %s, and leaving it out would pass the host's value", v.name)
		}
	}
	return nil
}

func safeVariable(name string) bool {
	switch name {
	case "PATH", "HOME", "TMPDIR", "TMP", "TEMP", "LANG", "LC_ALL", "TERM":
		return true
	}
	return false
}

// passes returns a test of whether the safe list or a grant covers a host variable.
func (p *Policy) passes() func(name string) bool {
	grants := indexGrants(p.grantsOf(EnvRead))
	return func(name string) bool {
		return safeVariable(name) && !p.guest ||
			slices.ContainsFunc(grants.near(Capability{EnvRead, name}), func(c Capability) bool { return matchText(c.Value, name) })
	}
}

// Environ returns what the command gets, given the host's NAME=VALUE list: the
// safe list, what is passed or secret, and env.set, each name once. It never has
// a credential, whatever else names it.
func (p *Policy) Environ(host []string) []string {
	var env []string
	seen := map[string]bool{}
	passes, secrets := p.passes(), setOf(p.env.secrets)
	for _, entry := range host {
		name, _, ok := strings.Cut(entry, "=")
		wanted := (secrets[name] || passes(name)) && !p.isCredential(name)
		if ok && name != "" && wanted && !p.env.sets(name) && !seen[name] {
			env, seen[name] = append(env, entry), true
		}
	}
	return append(env, getVariables(p)...)
}

// NamesVariable reports whether the policy sets a variable or passes it by its
// full name. A launcher leaves those alone, and may replace the rest of the
// safe list (PATH, HOME, TMPDIR, TMP, TEMP, LANG, LC_ALL, TERM).
func (p *Policy) NamesVariable(name string) bool {
	return p.env.sets(name) || slices.Contains(p.env.secrets, name) || p.isCredential(name) ||
		slices.Contains(p.grantsOf(EnvRead), Capability{EnvRead, name})
}

// Secrets returns the names of the variables that are passed, and whose values must be
// masked. One that is also a credential is not passed, and so is not among them.
func (p *Policy) Secrets() []string {
	return slices.DeleteFunc(slices.Clone(p.env.secrets), p.isCredential)
}
