// Package meter rewrites a WebAssembly 2.0 module so that it counts its own fuel
// and call depth, and supplies the host functions that the result imports.
//
// It checks a module's structure, sizes and indexes, and leaves types to wazero.
// What it inserts leaves the operand stack as it was, so a module with a type
// error still has one afterwards.
package meter

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
)

const header = "\x00asm\x01\x00\x00\x00"

const (
	sectionCustom = iota
	sectionType
	sectionImport
	sectionFunction
	sectionTable
	sectionMemory
	sectionGlobal
	sectionExport
	sectionStart
	sectionElement
	sectionCode
	sectionData
	sectionDataCount
)

var sectionOrder = [...]byte{
	sectionType, sectionImport, sectionFunction, sectionTable, sectionMemory, sectionGlobal,
	sectionExport, sectionStart, sectionElement, sectionDataCount, sectionCode, sectionData,
}

const (
	i32       = 0x7f
	i64       = 0x7e
	funcref   = 0x70
	externref = 0x6f
)

func typeName(t byte) string {
	switch {
	case t <= i32 && t >= 0x7b:
		return [...]string{"i32", "i64", "f32", "f64", "v128"}[i32-t]
	case t == funcref:
		return "funcref"
	case t == externref:
		return "externref"
	}
	return ""
}

// The kinds of import and export.
const (
	kindFunc = iota
	kindTable
	kindMemory
	kindGlobal
)

// signature is a function type. Each byte of its fields is a value type.
type signature struct{ params, results string }

func (s signature) String() string {
	list := func(types string) string {
		names := make([]string, len(types))
		for i := range names {
			names[i] = typeName(types[i])
		}
		return strings.Join(names, ", ")
	}
	if len(s.results) > 1 {
		return "func(" + list(s.params) + ") (" + list(s.results) + ")"
	}
	return strings.TrimSpace("func(" + list(s.params) + ") " + list(s.results))
}

// Extern is an import or an export.
type Extern struct {
	// Module is empty in an export.
	Module, Name string
	kind         byte
	signature    signature
}

// Type is "memory", "table", "global", or a function's, as in "func(i32, i32) i64".
func (e Extern) Type() string {
	if e.kind == kindFunc {
		return e.signature.String()
	}
	return [...]string{kindTable: "table", kindMemory: "memory", kindGlobal: "global"}[e.kind]
}

// Module is a parsed module, whose function bodies have not been looked at yet.
type Module struct {
	Imports, Exports []Extern
	// Pages is the size that its memory starts with.
	Pages uint32
	// Overflows is set if an element segment lies outside the size that its table starts
	// with. Instantiation must then fail, but wazero skips it and all that follow.
	Overflows bool

	types             []signature
	functions         []uint32 // the type of each, imports first
	importedFunctions int
	tables            []uint32 // the size that each starts with
	memories, globals int
	// constants says of each imported global whether it is immutable.
	constants []bool
	// declared marks the functions that ref.func may name.
	declared map[uint32]bool
	bodies   []*reader
	names    *reader
	// sections holds each section's content, with functions renumbered.
	sections [sectionDataCount + 1][]byte
	// original is the module's sections as they came, without the custom ones.
	original [][]byte
}

// Parse reads all but the function bodies. The module keeps a reference to binary.
func Parse(binary []byte) (*Module, error) {
	switch {
	case len(binary) > MaxSize:
		return nil, fmt.Errorf("the module is larger than %d MiB", MaxSize>>20)
	case bytes.HasPrefix(binary, []byte("(")), bytes.HasPrefix(binary, []byte(";;")):
		return nil, errors.New("not a WebAssembly binary, but text\n  convert it with: wat2wasm")
	case !bytes.HasPrefix(binary, []byte(header[:4])):
		return nil, errors.New("not a WebAssembly binary")
	case !bytes.HasPrefix(binary, []byte(header)):
		return nil, errors.New("not a core WebAssembly module of version 1: components are not supported")
	}
	var err error
	m := &Module{declared: map[uint32]bool{}, original: [][]byte{[]byte(header)}}
	r := &reader{binary, len(header), len(binary), &err}
	for next := 0; r.more(); {
		start := r.pos
		id := r.byte()
		content := r.sized()
		if id == sectionCustom {
			if content.name() == "name" {
				m.names = content
			}
			continue
		}
		place := bytes.IndexByte(sectionOrder[next:], id)
		if place < 0 {
			r.failf("section %d is unknown, repeated or out of order", id)
			break
		}
		next += place + 1
		m.original = append(m.original, r.since(start))
		m.sections[id] = r.since(content.pos)
		m.readSection(id, content)
		content.finish()
	}
	if len(m.bodies) != len(m.functions)-m.importedFunctions {
		r.failf("the function and code sections differ in length")
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Stripped returns the module without its custom sections, whose sizes have not
// been checked.
func (m *Module) Stripped() []byte { return bytes.Join(m.original, nil) }

// Export returns the type of an export as [Extern.Type] does, or "" if there is none.
func (m *Module) Export(name string) string {
	for _, e := range m.Exports {
		if e.Name == name {
			return e.Type()
		}
	}
	return ""
}
