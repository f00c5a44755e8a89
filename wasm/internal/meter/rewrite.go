package meter

import (
	"bytes"
	"encoding/binary"
	"slices"
	"unicode/utf8"
)

// reserved names both the module that rewritten code imports from and the counter
// that it exports.
const reserved = "isolate:meter"

// The host's functions, in the order in which they are imported.
const (
	hostRefill = iota
	hostFill
	hostCopy
	hostFunctions
)

var hostNames = [hostFunctions]string{"refill", "fill", "copy"}

// bulkOperands is the type of memory.fill and memory.copy.
var bulkOperands = signature{params: "\x7f\x7f\x7f"}

// rewriter holds what is added to a module as its functions are rewritten.
type rewriter struct {
	*Module
	added     map[signature]uint32
	newTypes  []byte
	refs      map[uint32]uint32 // from a function to the global that refers to it
	newRefs   []byte
	allLocals int
	work      int
}

// Rewrite returns the metered module. It imports what [Budget.Link] provides.
func (m *Module) Rewrite() ([]byte, error) {
	w := &rewriter{Module: m, added: map[signature]uint32{}, refs: map[uint32]uint32{}}
	sections := m.sections

	code := appendU32(make([]byte, 0, len(sections[sectionCode])*3/2), uint32(len(m.bodies)))
	f := function{rewriter: w}
	for i, body := range m.bodies {
		var err error
		r := reader{body.data, body.pos, body.end, &err}
		f.rewrite(&r, m.typeOf(uint32(m.importedFunctions+i)))
		if err != nil {
			return nil, err
		}
		code = appendSized(code, f.out)
	}
	sections[sectionCode] = code

	var imports []byte
	for i, s := range [hostFunctions]signature{{}, bulkOperands, bulkOperands} {
		imports = appendU32(append(appendSized(appendSized(imports, reserved), hostNames[i]), kindFunc), w.typeIndex(s))
	}
	counter := []byte{i64, 1, opI64Const, 0, opEnd}
	sections[sectionImport] = extend(sections[sectionImport], hostFunctions, imports)
	sections[sectionType] = extend(sections[sectionType], len(w.added), w.newTypes)
	sections[sectionGlobal] = extend(sections[sectionGlobal], 1+len(w.refs), append(counter, w.newRefs...))
	sections[sectionExport] = extend(sections[sectionExport], 1, appendU32(append(appendSized(nil, reserved), kindGlobal), w.counter()))

	out := []byte(header)
	for _, id := range sectionOrder {
		if sections[id] != nil {
			out = appendSized(append(out, id), sections[id])
		}
	}
	return m.appendNames(out), nil
}

// Hollow returns what [Module.Rewrite] did with every function's body a trap.
func Hollow(metered []byte) []byte {
	var err error
	out := []byte(header)
	for r := (reader{metered, len(header), len(metered), &err}); r.more(); {
		start := r.pos
		if id, content := r.byte(), r.sized(); id == sectionCode {
			n := int(content.u32())
			out = appendSized(append(out, id), extend(nil, n, bytes.Repeat([]byte{3, 0, opUnreachable, opEnd}, n)))
		} else {
			out = append(out, r.since(start)...)
		}
	}
	return out
}

// extend adds n items to a vector, which may be missing.
func extend(vector []byte, n int, items []byte) []byte {
	count, size := binary.Uvarint(vector)
	return slices.Concat(appendU32(nil, uint32(count)+uint32(n)), vector[size:], items)
}

// counter is the index of the global that holds fuel and depth between functions.
func (w *rewriter) counter() uint32 { return uint32(w.globals) }

func (w *rewriter) typeIndex(s signature) uint32 {
	index, ok := w.added[s]
	if !ok {
		index = uint32(len(w.types) + len(w.added))
		w.added[s] = index
		w.newTypes = appendSized(appendSized(append(w.newTypes, 0x60), s.params), s.results)
	}
	return index
}

func (w *rewriter) blockType(s signature) int64 {
	switch {
	case s.params != "" || len(s.results) > 1:
		return int64(w.typeIndex(s))
	case s.results != "":
		return int64(s.results[0]) - 0x80
	}
	return emptyBlock
}

// reference returns a global that holds what ref.func gives. wazero allocates
// at each ref.func and frees nothing, so a loop of them would pass the memory limit.
func (w *rewriter) reference(function uint32) uint32 {
	global, ok := w.refs[function]
	if !ok {
		global = w.counter() + 1 + uint32(len(w.refs))
		w.refs[function] = global
		w.newRefs = append(appendU32(append(w.newRefs, funcref, 0, opRefFunc), w.renumber(function)), opEnd)
	}
	return global
}

// appendNames keeps the names of functions, for stack traces. As the specification
// asks, a fault in them does not fail the module.
func (m *Module) appendNames(out []byte) []byte {
	const functionNames = 1
	if m.names == nil {
		return out
	}
	var err error
	for r := (reader{m.names.data, m.names.pos, m.names.end, &err}); r.more(); {
		id, content := r.byte(), r.sized()
		if id != functionNames {
			continue
		}
		var names []byte
		kept := 0
		for n := content.count("names", len(m.functions)); n > 0 && content.ok(); n-- {
			function, name := content.index("function", len(m.functions)), content.bytes(content.u32())
			if len(name) <= maxName && utf8.Valid(name) {
				names, kept = appendSized(appendU32(names, m.renumber(function)), name), kept+1
			}
		}
		if err == nil {
			section := appendSized(append(appendSized(nil, "name"), functionNames), extend(nil, kept, names))
			return appendSized(append(out, sectionCustom), section)
		}
	}
	return out
}
