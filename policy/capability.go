package policy

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/isolate/isolate/internal/glob"
	"github.com/isolate/isolate/internal/spelling"
	"github.com/isolate/isolate/policy/internal/units"
)

// Kind is a kind of [Capability].
type Kind string

// The kinds of capability. The Llm, Ofp and Econ kinds and AgentKill guard
// things that isolate does not do itself: embedders ask [Policy.Check].
const (
	FileRead     Kind = "FileRead"
	FileWrite    Kind = "FileWrite"
	NetConnect   Kind = "NetConnect"
	NetListen    Kind = "NetListen"
	ToolInvoke   Kind = "ToolInvoke"
	ToolAll      Kind = "ToolAll"
	LlmQuery     Kind = "LlmQuery"
	LlmMaxTokens Kind = "LlmMaxTokens"
	AgentSpawn   Kind = "AgentSpawn"
	AgentMessage Kind = "AgentMessage"
	AgentKill    Kind = "AgentKill"
	MemoryRead   Kind = "MemoryRead"
	MemoryWrite  Kind = "MemoryWrite"
	ShellExec    Kind = "ShellExec"
	EnvRead      Kind = "EnvRead"
	OfpDiscover  Kind = "OfpDiscover"
	OfpConnect   Kind = "OfpConnect"
	OfpAdvertise Kind = "OfpAdvertise"
	EconSpend    Kind = "EconSpend"
	EconEarn     Kind = "EconEarn"
	EconTransfer Kind = "EconTransfer"
)

// operand is what a kind's value is, which decides how it parses and matches.
type operand uint8

const (
	operandNone operand = iota + 1
	operandText
	operandVariable
	operandPath
	operandProgram
	operandHost
	operandPort
	operandCount
	operandAmount
)

var kinds = [...]struct {
	kind    Kind
	operand operand
}{
	{FileRead, operandPath}, {FileWrite, operandPath},
	{NetConnect, operandHost}, {NetListen, operandPort},
	{ToolInvoke, operandText}, {ToolAll, operandNone},
	{LlmQuery, operandText}, {LlmMaxTokens, operandCount},
	{AgentSpawn, operandNone}, {AgentMessage, operandText}, {AgentKill, operandText},
	{MemoryRead, operandText}, {MemoryWrite, operandText},
	{ShellExec, operandProgram}, {EnvRead, operandVariable},
	{OfpDiscover, operandNone}, {OfpConnect, operandText}, {OfpAdvertise, operandNone},
	{EconSpend, operandAmount}, {EconEarn, operandNone}, {EconTransfer, operandText},
}

// operand returns 0 for an unknown kind.
func (k Kind) operand() operand {
	for _, row := range kinds {
		if row.kind == k {
			return row.operand
		}
	}
	return 0
}

// Capability is a grant or a request. In a grant the value is a pattern, in
// which \* stands for an asterisk. In a request it is taken literally.
type Capability struct {
	Kind  Kind
	Value string
}

// String returns the form Kind(value), or Kind alone where it takes no value.
func (c Capability) String() string {
	if c.Value == "" && c.Kind.operand() == operandNone {
		return string(c.Kind)
	}
	return string(c.Kind) + "(" + c.Value + ")"
}

// ParseCapability reads a grant written Kind(value). A relative path in it is
// relative to the current folder.
func ParseCapability(s string) (Capability, error) { return parseCapability(s, origin{}) }

func splitCapability(s string) (Capability, error) {
	name, value, open := strings.Cut(strings.TrimSpace(s), "(")
	value, closed := strings.CutSuffix(value, ")")
	if open && !closed {
		return Capability{}, fmt.Errorf("%q does not end in \")\"", s)
	}
	name, value = strings.TrimSpace(name), strings.TrimSpace(value)
	if n := len(value); n >= 2 && value[0] == value[n-1] && (value[0] == '"' || value[0] == '\'') {
		value = value[1 : n-1]
	}
	var names []string
	for _, row := range kinds {
		if !strings.EqualFold(name, string(row.kind)) {
			names = append(names, string(row.kind))
			continue
		}
		if row.operand == operandNone && value != "" {
			return Capability{}, fmt.Errorf("%s takes no value", row.kind)
		}
		if row.operand != operandNone && value == "" {
			return Capability{}, fmt.Errorf("%[1]s needs a value, as in %[1]s(*)", row.kind)
		}
		return Capability{row.kind, value}, nil
	}
	return Capability{}, fmt.Errorf("unknown capability %q %s", name, spelling.Hint(name, names))
}

func parseCapability(s string, from origin) (Capability, error) {
	if len(s) > maxValue || strings.ContainsRune(s, 0) {
		return Capability{}, fmt.Errorf("%.80q is too long or holds a NUL character", s)
	}
	c, err := splitCapability(s)
	if err != nil || c.Value == "*" {
		return c, err
	}
	if strings.Contains(c.Value, "${") {
		return Capability{}, fmt.Errorf("%q: variables are expanded only in network.allow", s)
	}
	if c.Value, err = parseOperand(c, from); err != nil {
		return Capability{}, prefixed(string(c.Kind), err)
	}
	// Such a value would change when the printed policy is read again.
	if again, _ := splitCapability(c.String()); again != c {
		return Capability{}, fmt.Errorf("%q: the value has stray quotes or spaces at its ends", s)
	}
	return c, nil
}

func parseOperand(c Capability, from origin) (string, error) {
	switch c.Kind.operand() {
	case operandVariable:
		return parseEnvPattern(c.Value, from)
	case operandProgram:
		if hasDotDot(c.Value) {
			return "", fmt.Errorf("the program path %q holds \"..\"", c.Value)
		}
		if !strings.Contains(c.Value, "/") {
			return c.Value, nil
		}
		return parsePathPattern(c.Value, from)
	case operandPath:
		return parsePathPattern(c.Value, from)
	case operandHost:
		return parseHostEntry(c.Value)
	case operandPort:
		port, err := atLeast(1, count[int](math.MaxUint16)).parse(c.Value, from)
		return strconv.Itoa(port), err
	case operandCount:
		n, err := units.Count(c.Value, 1<<53)
		return strconv.FormatInt(n, 10), err
	case operandAmount:
		f, err := units.Decimal(c.Value, 1<<53)
		return units.FormatDecimal(f), err
	}
	return c.Value, nil
}

func hasDotDot(path string) bool { return strings.Contains("/"+path+"/", "/../") }

func parsePathPattern(s string, from origin) (string, error) {
	if star := strings.IndexByte(s, '*'); star >= 0 && hasDotDot(s[star:]) {
		return "", fmt.Errorf("%q has \"..\" after a wildcard", s)
	}
	folder, rest, err := from.anchor(s)
	return filepath.Join(glob.Quote(folder), rest), err
}

// treePattern returns the pattern for a path and all beneath it.
func treePattern(path string) string { return filepath.Join(glob.Quote(path), "**") }

func matchText(pattern, s string) bool {
	if !strings.ContainsAny(pattern, `*\`) {
		return pattern == s
	}
	return glob.Text(pattern).Match(s)
}

// Grants returns the capabilities key and the capabilities that other keys are
// short for, whatever the ring. Secrets are not among them.
func (p *Policy) Grants() []Capability {
	grants := slices.Clone(p.grants)
	for _, path := range p.mounts.readOnly {
		grants = append(grants, Capability{FileRead, treePattern(path)})
	}
	for _, path := range p.mounts.readWrite {
		grants = append(grants, Capability{FileWrite, treePattern(path)})
	}
	if p.guest {
		grants = append(grants, p.wasmDirGrants()...)
	}
	for _, pattern := range p.env.pass {
		grants = append(grants, Capability{EnvRead, pattern})
	}
	for _, host := range p.network.allow {
		grants = append(grants, Capability{NetConnect, host})
	}
	grants = append(grants, p.network.inspectedGrants()...)
	for _, port := range p.network.publish {
		grants = append(grants, Capability{NetListen, strconv.Itoa(port.Host)})
	}
	return grants
}

func (p *Policy) grantsOf(kind Kind) []Capability {
	return slices.DeleteFunc(p.Grants(), func(c Capability) bool { return c.Kind != kind })
}
