// Package workspace finds what a policy's file rules mean for a real tree. Its
// subpackages enforce that: mask and delta with an overlay, fusefs with FUSE.
package workspace

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"

	"github.com/isolate/isolate/policy"
)

// Name is a path or file name that survives JSON, which holds only UTF-8.
type Name string

// MarshalText writes the name with Go's escapes.
func (n Name) MarshalText() ([]byte, error) {
	quoted := strconv.Quote(string(n))
	return []byte(quoted[1 : len(quoted)-1]), nil
}

// UnmarshalText reverses [Name.MarshalText].
func (n *Name) UnmarshalText(text []byte) error {
	s, err := strconv.Unquote(`"` + string(text) + `"`)
	*n = Name(s)
	return err
}

// Rule is a [[files]] table.
type Rule struct {
	Pattern      string   `json:"pattern" toml:"pattern"`
	Permission   string   `json:"permission" toml:"permission"`
	Priority     int      `json:"priority" toml:"priority"`
	Except       []string `json:"except,omitempty" toml:"except,omitempty"`
	ExceptSource bool     `json:"except_source,omitempty" toml:"except_source,omitempty"`
}

// Ceiling caps the level of a path and all beneath it, up to the next ceiling.
type Ceiling struct {
	Path  Name         `json:"path"`
	Level policy.Level `json:"level"`
}

// Terms are a [Guard] as plain data. They are part of a delta's format.
type Terms struct {
	Root     Name      `json:"root"`
	Aliases  []Name    `json:"aliases,omitempty"`
	Rules    []Rule    `json:"rules,omitempty"`
	Ceilings []Ceiling `json:"ceilings,omitempty"`
	// Spared were the project's own files when the run started. They are UTF-8.
	Spared []string `json:"spared,omitempty"`
	// NewSource is set if rules with except_source let commands add source files. Deltas
	// from before that was so lack it. See [NewSource].
	NewSource bool `json:"new_source,omitempty"`
}

// Guard gives each path of a workspace its level: the lower of what the file
// rules say and what the sandbox protects for other reasons.
type Guard struct {
	terms    Terms
	rules    *policy.FileRules
	ceilings map[string]policy.Level
}

// NewGuard returns the guard of p's rules in the workspace at root, which the
// aliases name too.
func NewGuard(p *policy.Policy, root string, aliases ...string) (*Guard, error) {
	g := &Guard{terms: Terms{Root: Name(root)}, ceilings: map[string]policy.Level{}}
	for _, alias := range aliases {
		if path.IsAbs(alias) && alias != root {
			g.terms.Aliases = append(g.terms.Aliases, Name(alias))
		}
	}
	var err error
	if g.rules, err = p.FileRules(root, aliases...); err != nil {
		return g, err
	}
	g.terms.Spared, _ = p.Spared()
	for _, r := range p.Rules() {
		for _, pattern := range append(r.Except, r.Pattern) {
			if !utf8.ValidString(pattern) {
				return nil, fmt.Errorf("the file rule %q is not UTF-8\n  write * in the place of such bytes", pattern)
			}
		}
	}
	g.terms.Rules = rulesOf(p)
	g.terms.NewSource = slices.ContainsFunc(g.terms.Rules, exceptsSource)
	return g, nil
}

func rulesOf(p *policy.Policy) (rules []Rule) {
	for _, r := range p.Rules() {
		rules = append(rules, Rule{Pattern: r.Pattern, Permission: r.Level.String(), Priority: r.Priority, Except: r.Except, ExceptSource: r.ExceptSource})
	}
	return rules
}

// Guard rebuilds the guard that the terms came from.
func (t Terms) Guard() (*Guard, error) {
	if !path.IsAbs(string(t.Root)) {
		return nil, errors.New("the workspace is not an absolute path")
	}
	rules, err := t.compile(t.Rules)
	if err != nil {
		return nil, err
	}
	g := &Guard{terms: t, rules: rules, ceilings: map[string]policy.Level{}}
	for _, c := range t.Ceilings {
		g.ceilings[string(c.Path)] = c.Level
	}
	return g, nil
}

func (t Terms) names() []string {
	names := []string{string(t.Root)}
	for _, alias := range t.Aliases {
		names = append(names, string(alias))
	}
	return names
}

func marshalRules(rules []Rule) ([]byte, error) {
	return toml.Marshal(struct {
		Files []Rule `toml:"files,omitempty"`
	}{rules})
}

// policyOf returns the policy for t's workspace that has nothing but rules.
func (t Terms) policyOf(rules []Rule) (*policy.Policy, error) {
	text, err := marshalRules(rules)
	if err != nil {
		return nil, err
	}
	p, err := policy.Parse(text)
	if err != nil {
		return nil, err
	}
	return p.Rooted(string(t.Root), t.names()...)
}

func (t Terms) compile(rules []Rule) (*policy.FileRules, error) {
	p, err := t.policyOf(rules)
	if err != nil {
		return nil, err
	}
	return p.Sparing(t.Spared).FileRules(string(t.Root))
}

// Terms returns g as plain data.
func (g *Guard) Terms() Terms {
	t := g.terms
	t.Ceilings = nil
	for rel, level := range g.ceilings {
		t.Ceilings = append(t.Ceilings, Ceiling{Name(rel), level})
	}
	slices.SortFunc(t.Ceilings, func(a, b Ceiling) int { return strings.Compare(string(a.Path), string(b.Path)) })
	return t
}

// Root returns the workspace's path.
func (g *Guard) Root() string { return string(g.terms.Root) }

// Rules returns the file rules alone.
func (g *Guard) Rules() *policy.FileRules { return g.rules }

// Cap adds a ceiling. It must be called before g is shared.
func (g *Guard) Cap(rel string, level policy.Level) {
	if old, ok := g.ceilings[rel]; !ok || level < old {
		g.ceilings[rel] = level
	}
}

// Ceiling returns the most that rel may be, whatever the rules say.
func (g *Guard) Ceiling(rel string) policy.Level {
	for len(g.ceilings) > 0 {
		if level, ok := g.ceilings[rel]; ok {
			return level
		}
		if rel == "." {
			break
		}
		if slash := strings.LastIndexByte(rel, '/'); slash >= 0 {
			rel = rel[:slash]
		} else {
			rel = "."
		}
	}
	return policy.LevelWrite
}

// CapsBeneath reports whether a ceiling below write lies inside the folder rel.
func (g *Guard) CapsBeneath(rel string) bool {
	for capped, level := range g.ceilings {
		if level < policy.LevelWrite && strings.HasPrefix(capped, rel+"/") {
			return true
		}
	}
	return false
}

// Level returns the level of a path relative to the workspace.
func (g *Guard) Level(rel string, isDir bool) policy.Level {
	return min(g.rules.Level(rel, isDir), g.Ceiling(rel))
}

// Hides reports whether a rule could keep a file from being read.
func (g *Guard) Hides() bool {
	least, _ := g.rules.Root().Bounds()
	return least < policy.LevelRead
}

// writableFolders splits off the rules that make one named folder writable, such
// as /output/**. It returns those folders, and the rules that are left.
func (g *Guard) writableFolders() (folders []string, rest *policy.FileRules, err error) {
	others := slices.DeleteFunc(slices.Clone(g.terms.Rules), func(r Rule) bool {
		rel, ok := g.folderOf(r.Pattern)
		ok = ok && r.Permission == policy.LevelWrite.String()
		if ok && g.Level(rel, true) == policy.LevelWrite {
			folders = append(folders, rel)
		}
		return ok
	})
	if len(others) == len(g.terms.Rules) {
		return nil, g.rules, nil
	}
	rest, err = g.terms.compile(others)
	return folders, rest, err
}

// LeadsToWritable reports whether the folder rel is above one that a rule makes
// writable by name, and so may be created on the way there.
func (g *Guard) LeadsToWritable(rel string) bool {
	return slices.ContainsFunc(g.terms.Rules, func(r Rule) bool {
		folder, ok := g.folderOf(r.Pattern)
		return ok && strings.HasPrefix(folder, rel+"/") && g.Level(folder, true) == policy.LevelWrite
	})
}

func (g *Guard) folderOf(pattern string) (rel string, ok bool) {
	for _, root := range g.terms.names() {
		if inside, cut := strings.CutPrefix(pattern, root+"/"); cut {
			pattern = "/" + inside
			break
		}
	}
	anchored := strings.Contains(strings.TrimRight(pattern, "/"), "/")
	rel, isFolder := strings.CutSuffix(strings.TrimSuffix(pattern, "**"), "/")
	rel = strings.TrimPrefix(path.Clean("/"+rel), "/")
	return rel, anchored && isFolder && rel != "" && !strings.ContainsAny(rel, `*?[\`)
}
