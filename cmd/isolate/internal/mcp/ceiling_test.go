package mcp

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/policy"
)

// This test is of policy.Narrow. It is here because only this package can ask in every
// way that a front end does, MCP's tools included.

// choices holds the TOML values that random policies are made of. The keys in lists
// take several of them.
var choices = map[string][]string{
	"trust":                 {"0.5", "0.7", "0.9"},
	"sandbox.root":          {"'/up/ws'", "'none'"},
	"network.registries":    {"true", "false"},
	"network.allow_private": {"true", "false"},
	"network.resolve":       {"{}", "{'a.test' = '192.0.2.1'}", "{'a.test' = '192.0.2.2'}"},
	"env.set":               {"{}", "{A = 'set'}", "{HOME = 'set'}"},
}

var lists = map[string][]string{
	"capabilities": quoted(`ToolInvoke(read_file) ToolInvoke(file_*) ToolInvoke(run) ToolInvoke(*) ToolAll AgentSpawn
		ShellExec(git) ShellExec(/bin/*) ShellExec(*) EnvRead(A*) NetConnect(*.test:22) NetListen(80) MemoryRead(a*) MemoryRead(ab)
		FileRead(/data/**) FileWrite(/data/**) FileRead(/data/a/**) FileRead(/up/ws/*) FileWrite(/up/ws/a/**)
		FileRead(/up/*/key) FileRead(/**/key) FileWrite(/up/ws/*/*)`),
	"sandbox.read_only":  quoted("/data /data/a /up /up/ws/a"),
	"sandbox.read_write": quoted("/data /data/a /up /up/ws/a"),
	"env.pass":           quoted("A AB A* * HOME"),
	"env.secrets":        quoted("A AB HOME"),
	"network.allow":      quoted("a.test a.test:22 *.test b.a.test *"),
	"network.publish":    {"80", "81", "'82:80'"},
	"network.host_ports": {"80", "81"},
	"files":              {"{pattern = '/key', permission = 'none'}", "{pattern = '/a/**', permission = 'read'}", "{pattern = 'key', permission = 'view'}"},
}

func quoted(words string) (values []string) {
	for word := range strings.FieldsSeq(words) {
		values = append(values, "'"+word+"'")
	}
	return values
}

// randomTOML gives each key with the chance 1/odds. A list is often empty.
func randomTOML(random *rand.Rand, odds int) string {
	var text strings.Builder
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	for _, key := range slices.Sorted(maps.Keys(choices)) {
		if random.IntN(odds) == 0 {
			fmt.Fprintf(&text, "%s = %s\n", key, pick(choices[key]))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(lists)) {
		if random.IntN(odds) == 0 || key == "capabilities" && random.IntN(3) == 0 {
			items := make([]string, random.IntN(3))
			for i := range items {
				items[i] = pick(lists[key])
			}
			fmt.Fprintf(&text, "%s = [%s]\n", key, strings.Join(items, ", "))
		}
	}
	return text.String()
}

var paths = strings.Fields("/data /data/f /data/a /data/a/f /up/f /up/ws/f /up/ws/key /up/ws/a/f /up/ws/a/key /else")

var requests = map[policy.Kind][]string{
	policy.FileRead: paths, policy.FileWrite: paths,
	policy.ShellExec:  {"git", "sh", "/bin/git", "/opt/git"},
	policy.ToolInvoke: {"run", "read_file", "file_write", "other"},
	policy.NetConnect: {"a.test", "a.test:22", "b.a.test:80", "example.com"},
	policy.NetListen:  {"80", "81"},
	policy.MemoryRead: {"a", "ab", "b"},
	policy.AgentSpawn: {""}, policy.ToolAll: {""},
}

// rights names all that p allows a native command, or a guest.
func rights(p *policy.Policy) map[string]bool {
	has := map[string]bool{"run any program": !p.RestrictsExec()}
	for kind, values := range requests {
		for _, value := range values {
			has[string(kind)+" "+value] = p.Check(policy.Capability{Kind: kind, Value: value}).Allowed
		}
	}
	for _, program := range requests[policy.ShellExec] {
		has["start with "+program] = p.CheckCommand(program).Allowed
	}
	for _, pair := range p.Environ([]string{"A=host", "AB=host", "B=host", "HOME=host"}) {
		if name, fromHost := strings.CutSuffix(pair, "=host"); fromHost {
			has["see "+name], has["print "+name] = true, !slices.Contains(p.Secrets(), name)
		}
	}
	network := p.Network()
	has["reach the registries"] = network.Registries()
	for _, host := range []string{"a.test", "b.a.test", "example.com"} {
		address, _ := network.Pinned(host)
		has["look up "+host] = network.AllowsName(host)
		for _, port := range []int{22, 443} {
			has[fmt.Sprint("reach ", host, " at ", address, port)] = network.Allows(host, port)
			has[fmt.Sprint("reach a private ", host, port)] = network.AllowsPrivate(host, port)
		}
	}
	for _, port := range []int{80, 81} {
		has[fmt.Sprint("publish ", port)] = slices.Contains(network.Publish(), port)
		has[fmt.Sprint("host port ", port)] = slices.Contains(network.HostPorts(), port)
	}
	return has
}

// allRights adds what only a native sandbox has: mounts, and MCP's tools.
func allRights(p *policy.Policy) map[string]bool {
	has := rights(p)
	for right, allowed := range rights(p.Guest()) {
		has["as a guest: "+right] = allowed
	}
	for _, name := range (&session{Sandbox: &warm.Sandbox{Policy: p}}).offered() {
		has["the tool "+name] = true
	}
	return has
}

// widerMount returns a path outside the workspace that only the child's mounts show or
// let it write, or "". Inside the workspace, CheckFile speaks for the mounts.
func widerMount(child, parent *policy.Policy) string {
	access := func(mounts []policy.Mount, path string) (level int) {
		for _, m := range mounts {
			if hostpath.Within(path, m.Path) {
				level = map[bool]int{false: 1, true: 2}[m.Writable]
			}
		}
		return level
	}
	mine, childErr := child.Mounts()
	theirs, parentErr := parent.Mounts()
	for _, path := range paths {
		if childErr == nil && parentErr == nil && !hostpath.Within(path, "/up/ws") && access(mine, path) > access(theirs, path) {
			return path
		}
	}
	return ""
}

// inWorkspace roots p as a run in /up/ws does.
func inWorkspace(p *policy.Policy) (*policy.Policy, error) {
	if p.Sandbox().Root == policy.RootNone {
		return p, nil
	}
	return p.Rooted("/up/ws")
}

func TestAnAcceptedChildIsNeverAllowedMore(t *testing.T) {
	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	for range 300 {
		parentText := randomTOML(random, 2)
		parent, err := policy.Parse([]byte(parentText))
		if err != nil {
			continue // such as a secret that is also set
		}
		rooted, err := inWorkspace(parent)
		if err != nil {
			t.Fatal(err)
		}
		ceiling := allRights(rooted)
		for range 20 {
			childText := randomTOML(random, 8)
			child, err := parent.Narrow([]byte(childText))
			if err != nil {
				continue
			}
			if child, err = inWorkspace(child); errors.Is(err, policy.ErrEscalation) {
				continue
			} else if err != nil {
				t.Fatal(err)
			}
			accepted++
			_, unmountable := child.Mounts()
			for right, allowed := range allRights(child) {
				// With a grant that no mount expresses, only a guest can run and use files.
				if unmountable != nil && strings.HasPrefix(right, "File") {
					continue
				}
				if allowed && !ceiling[right] {
					t.Fatalf("only the child has %q\nparent:\n%s\nchild:\n%s", right, parentText, childText)
				}
			}
			if path := widerMount(child, rooted); path != "" {
				t.Fatalf("the child's mounts give more of %s\nparent:\n%s\nchild:\n%s", path, parentText, childText)
			}
		}
	}
	if accepted < 1000 {
		t.Errorf("only %d children were accepted, which tests too little", accepted)
	}
}
