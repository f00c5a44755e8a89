package policy

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/isolate/isolate/internal/document"
)

// ErrEscalation is wrapped by every error that says a child policy would be
// allowed more than its parent.
var ErrEscalation = errors.New("not a subset of the parent")

var errEveryTool = errors.New("with no ToolInvoke an MCP client is offered every tool: keep at least one of the parent's")

const maxGrants = 5000

// narrowing records a child as it was accepted, for the checks that have to
// wait until the workspace is known.
type narrowing struct{ child, parent *Policy }

// Narrow returns the child policy that untrusted TOML describes. A key that is
// left out is inherited, and a list or table that is given replaces, but network.deny
// adds. The child may extend a preset, but cannot name a file, ~, ${VAR} or a relative path.
// A value of <redacted> in env.set or sandbox.config_files stands for p's own.
// It must be a subset of p.
func (p *Policy) Narrow(toml []byte) (*Policy, error) {
	l := loader{policy: *p}
	return p.adopt(l.finish("policy", l.text("policy", toml, origin{child: true})))
}

// NarrowJSON is [Policy.Narrow] for a JSON object with the same keys.
func (p *Policy) NarrowJSON(json []byte) (*Policy, error) {
	doc, err := document.JSON("policy", json)
	if err != nil {
		return nil, err
	}
	l := loader{policy: *p}
	return p.adopt(l.finish("policy", l.document(doc, origin{child: true})))
}

// NarrowFile is [Policy.Narrow] for a file, to which its paths may be relative.
// A file can also be loaded without p, so it may not drop p's last ToolInvoke.
func (p *Policy) NarrowFile(path string) (*Policy, error) {
	l := loader{policy: *p}
	child, err := l.finish(path, l.file(path, origin{child: true}))
	if err == nil && !p.guest && p.RestrictsTools() && len(child.grantsOf(ToolInvoke)) == 0 {
		return nil, fmt.Errorf("%w: capabilities: %w", ErrEscalation, errEveryTool)
	}
	return p.adopt(child, err)
}

// NarrowGrants returns the child that has only the given capabilities, as a
// skill or a spawned guest requests them. The shorthand keys are emptied.
// HTTP rules stay, for those of their hosts that are requested.
func (p *Policy) NarrowGrants(grants []string) (*Policy, error) {
	q := *p
	q.grants, q.env.pass, q.env.secrets, q.network.allow, q.network.publish = nil, nil, nil, nil, nil
	q.mounts.readOnly, q.mounts.readWrite, q.network.registries, q.network.sshAgent = nil, nil, false, false
	q.wasmDirs, q.network.grantsOnly = nil, true
	if len(grants) > maxGrants {
		return nil, fmt.Errorf("%d capabilities were requested, and the most is %d", len(grants), maxGrants)
	}
	secrets, requested := setOf(p.env.secrets), map[Capability]bool{}
	for _, s := range grants {
		c, err := parseCapability(s, origin{child: true})
		if err != nil {
			return nil, err
		}
		requested[c] = true
		if c.Kind != EnvRead || !secrets[c.Value] {
			q.grants = append(q.grants, c)
		}
	}
	q.grants = unique(q.grants)
	passes := q.passes()
	q.env.secrets = unique(slices.DeleteFunc(p.Secrets(), func(name string) bool {
		return !passes(name) && !requested[Capability{EnvRead, name}]
	}))
	// A request for many variables must not uncover a credential among them.
	q.network.credentials = slices.DeleteFunc(p.Credentials(), func(c Credential) bool { return !passes(c.Env) })
	return p.adopt(&q, nil)
}

func (p *Policy) adopt(child *Policy, err error) (*Policy, error) {
	if err != nil {
		return nil, err
	}
	adopted := *child
	adopted.narrowed = &narrowing{child, p}
	if err := adopted.SubsetOf(p); err != nil {
		return nil, err
	}
	return &adopted, nil
}

// SubsetOf returns nil if p allows nothing that parent does not, and otherwise
// an [ErrEscalation] that names the first key at fault. What it cannot decide,
// it refuses. It reads the file system only to find symlinks in p's grants.
func (p *Policy) SubsetOf(parent *Policy) error {
	if parent.guest && !p.guest {
		return fmt.Errorf("%w: the child of a guest must be a guest", ErrEscalation)
	}
	if err := p.keysWithin(parent); err != nil {
		return fmt.Errorf("%w: %w", ErrEscalation, err)
	}
	if parent.guest {
		return nil
	}
	// Any policy can be given to a guest, which lacks what a native command has without
	// a grant: the safe list of variables, and the right to read where it may write.
	if err := p.Guest().keysWithin(parent.Guest()); err != nil {
		return fmt.Errorf("%w: %w (for a WASM guest, which has only what is granted)", ErrEscalation, err)
	}
	return nil
}

func (p *Policy) keysWithin(parent *Policy) error {
	for _, k := range keys() {
		if err := k.subset(p, parent); err != nil {
			return fmt.Errorf("%s: %w", k.name, err)
		}
	}
	return nil
}

// Rooted returns p for the workspace at root, an absolute path with symlinks
// resolved, or [RootNone]. Aliases are other absolute names of that folder.
// Only then does p understand host paths in file rules and judge workspace
// paths. It fails for a child that exceeds its parent in this workspace.
func (p *Policy) Rooted(root string, aliases ...string) (*Policy, error) {
	if root != RootNone && !filepath.IsAbs(root) {
		return nil, fmt.Errorf("the workspace %q is not an absolute path", root)
	}
	q := *p
	q.aliases = slices.Concat(aliases, p.rootNames())
	q.sandbox.Root = filepath.Clean(root)
	if err := q.validate(); err != nil {
		return nil, err
	}
	return &q, nil
}

// rootNames returns the workspace's path and its aliases, if it is known.
func (p *Policy) rootNames() (names []string) {
	if !filepath.IsAbs(p.sandbox.Root) {
		return nil
	}
	for _, name := range append([]string{p.sandbox.Root}, p.aliases...) {
		if filepath.IsAbs(name) {
			names = added(names, filepath.Clean(name))
		}
	}
	return names
}

// recheckInWorkspace repeats the subset rules that depend on where it is.
func (p *Policy) recheckInWorkspace() error {
	if !filepath.IsAbs(p.sandbox.Root) {
		return nil
	}
	for n := p.narrowed; n != nil; n = n.parent.narrowed {
		child, parent := *n.child, *n.parent
		child.sandbox.Root, child.aliases = p.sandbox.Root, p.aliases
		parent.sandbox.Root, parent.aliases = p.sandbox.Root, p.aliases
		if err := errors.Join(rulesWithin(&child, &parent), mountsWithin(&child, &parent)); err != nil {
			return fmt.Errorf("%w: %w", ErrEscalation, err)
		}
	}
	return nil
}
