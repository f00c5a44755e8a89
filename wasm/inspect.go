package wasm

import (
	"fmt"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/wasm/internal/meter"
	"github.com/isolate/isolate/wasm/internal/store"
)

// Description says what a guest needs and offers. Its text is the guest's own: pass
// it through [report.Printable] before it reaches a terminal.
type Description struct {
	// Name and Entry are set for a folder with a skill.toml.
	Name     string    `json:"name,omitempty"`
	Entry    string    `json:"entry,omitempty"`
	Imports  []Extern  `json:"imports"`
	Exports  []Extern  `json:"exports"`
	Requests []Request `json:"requests"`
	// Warnings are about keys of a skill.toml that look misspelt.
	Warnings []string `json:"warnings,omitempty"`
}

// Extern is an import or an export.
type Extern struct {
	// Module is empty in an export.
	Module string `json:"module,omitempty"`
	Name   string `json:"name"`
	// Type is "memory", "table", "global", or a function's, as in "func(i32, i32) i64".
	Type string `json:"type"`
}

// Request is a capability that a skill.toml asks for.
type Request struct {
	Capability string `json:"capability"`
	// Broad says why it deserves a second look, and is empty if it does not.
	Broad string `json:"broad,omitempty"`
}

// Inspect describes a module's file, or a folder with a skill.toml. It neither
// compiles nor runs anything.
func Inspect(path string) (*Description, error) {
	binary, s, err := load(path)
	if err != nil {
		return nil, err
	}
	d := &Description{Imports: []Extern{}, Exports: []Extern{}, Requests: []Request{}}
	if s != nil {
		d.Name, d.Entry, d.Warnings = s.name, s.entry, s.manifest.typos
		for i, text := range s.capabilities {
			c, err := policy.ParseCapability(text)
			if err != nil {
				return nil, s.badCapability(i, err)
			}
			d.Requests = append(d.Requests, Request{text, c.Broad()})
		}
		for _, tool := range s.tools {
			c := policy.Capability{Kind: policy.ToolInvoke, Value: tool}
			d.Requests = append(d.Requests, Request{c.String(), c.Broad()})
		}
		if s.interpreter != "" {
			return d, nil
		}
	}
	module, err := meter.Parse(binary)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrCompilation, err)
	}
	for _, e := range module.Imports {
		d.Imports = append(d.Imports, Extern{e.Module, e.Name, e.Type()})
	}
	for _, e := range module.Exports {
		d.Exports = append(d.Exports, Extern{Name: e.Name, Type: e.Type()})
	}
	return d, nil
}

// ClearCache removes the compiled code that is kept between runs, and returns the
// bytes that this freed. Running guests are not affected.
func ClearCache() (freed int64, err error) { return store.SweepCode() }
