package meter

func (m *Module) readSection(id byte, r *reader) {
	each := func(what string, limit int, read func(*reader)) {
		for n := r.count(what, limit); n > 0 && r.ok(); n-- {
			read(r)
		}
	}
	// renumbered is each for a section whose items name functions.
	renumbered := func(what string, limit int, rewrite func([]byte, *reader) []byte) {
		n := r.count(what, limit)
		out := appendU32(nil, uint32(n))
		for ; n > 0 && r.ok(); n-- {
			out = rewrite(out, r)
		}
		m.sections[id] = out
	}
	total := 0
	switch id {
	case sectionType:
		each("types", maxTypes, func(r *reader) {
			if total += m.readType(r); total > maxTypeValues {
				r.failf("the types have more than %d parameters and results", maxTypeValues)
			}
		})
	case sectionImport:
		each("imports", maxImports, m.readImport)
		m.importedFunctions = len(m.functions)
	case sectionFunction:
		each("functions", maxFunctions, m.readFunction)
	case sectionTable:
		each("tables", maxTables, m.readTable)
	case sectionMemory:
		each("memories", 1, m.readMemory)
	case sectionGlobal:
		renumbered("globals", maxGlobals, func(out []byte, r *reader) []byte {
			out = m.constant(append(out, r.valueType(), r.byte()), r)
			m.globals++
			return out
		})
	case sectionExport:
		renumbered("exports", maxExports, m.export)
	case sectionStart:
		m.sections[id] = appendU32(nil, m.renumber(r.index("function", len(m.functions))))
	case sectionElement:
		renumbered("element segments", maxSegments, func(out []byte, r *reader) []byte { return m.elements(out, r, &total) })
	case sectionDataCount:
		r.u32()
	case sectionCode:
		each("functions", maxFunctions, func(r *reader) { m.bodies = append(m.bodies, r.sized()) })
	case sectionData:
		each("data segments", maxSegments, m.readData)
	}
}

// renumber makes room for the meter's imports, which come after the module's own.
func (m *Module) renumber(function uint32) uint32 {
	if int(function) < m.importedFunctions {
		return function
	}
	return function + hostFunctions
}

// declare reads a function's index outside a function body.
func (m *Module) declare(out []byte, r *reader) []byte {
	function := r.index("function", len(m.functions))
	m.declared[function] = true
	return appendU32(out, m.renumber(function))
}

func (m *Module) readType(r *reader) (values int) {
	list := func(what string) string {
		n := r.count(what, maxValues)
		start := r.pos
		for range n {
			r.valueType()
		}
		return string(r.since(start))
	}
	if form := r.byte(); form != 0x60 {
		r.failf("type form %#x is not in WebAssembly 2.0", form)
	}
	s := signature{list("parameters"), list("results")}
	m.types = append(m.types, s)
	return len(s.params) + len(s.results)
}

func (m *Module) readImport(r *reader) {
	e := Extern{Module: r.name(), Name: r.name(), kind: r.byte()}
	if e.Module == reserved {
		r.failf("nothing can be imported from %q", reserved)
	}
	switch e.kind {
	case kindFunc:
		m.readFunction(r)
		if r.ok() {
			e.signature = m.typeOf(uint32(len(m.functions) - 1))
		}
	case kindTable:
		m.readTable(r)
	case kindMemory:
		m.readMemory(r)
	case kindGlobal:
		r.valueType()
		m.constants = append(m.constants, r.byte() == 0)
		m.globals++
	default:
		r.failf("import kind %d is not in WebAssembly 2.0", e.kind)
	}
	m.Imports = append(m.Imports, e)
}

func (m *Module) typeOf(function uint32) signature { return m.types[m.functions[function]] }

func (m *Module) readFunction(r *reader) {
	m.functions = append(m.functions, r.index("type", len(m.types)))
}

func minimum(r *reader) uint32 {
	flags, least := r.byte(), r.u32()
	if flags == 1 {
		r.u32()
	} else if flags != 0 {
		r.failf("shared and 64-bit memories and tables are not in WebAssembly 2.0")
	}
	return least
}

func (m *Module) readTable(r *reader) {
	r.refType()
	m.tables = append(m.tables, minimum(r))
	if len(m.tables) > maxTables {
		r.failf("more than %d tables", maxTables)
	} else if spare := m.spareElements(); spare < 0 {
		r.failf("tables of %d elements: the limit is %d", maxElements-spare, maxElements)
	}
}

// spareElements is by how much all tables together may grow.
func (m *Module) spareElements() int {
	spare := maxElements
	for _, size := range m.tables {
		spare -= int(size)
	}
	return spare
}

func (m *Module) readMemory(r *reader) {
	m.Pages = minimum(r)
	m.memories++
	if m.memories > 1 {
		r.failf("multiple memories are not in WebAssembly 2.0")
	}
}

// constant copies a constant expression.
func (m *Module) constant(out []byte, r *reader) []byte {
	start := r.pos
	switch op := r.byte(); op {
	case opRefFunc:
		out, start = m.declare(append(out, op), r), -1
	case opGlobalGet:
		if global := r.index("imported global", len(m.constants)); r.ok() && !m.constants[global] {
			r.failf("constant expression required")
		}
	case opRefNull:
		r.refType()
	case opI32Const, opI64Const, opF32Const, opF64Const:
		skipNumber(r, op)
	default:
		if op != prefixVector || r.byte() != vectorConst {
			r.failf("constant expression required")
		}
		r.bytes(16)
	}
	if start >= 0 {
		out = append(out, r.since(start)...)
	}
	if r.byte() != opEnd {
		r.failf("constant expression required")
	}
	return append(out, opEnd)
}

func (m *Module) export(out []byte, r *reader) []byte {
	e := Extern{Name: r.name(), kind: r.byte()}
	if e.Name == reserved {
		r.failf("nothing can be exported as %q", reserved)
	}
	out = append(appendSized(out, e.Name), e.kind)
	switch e.kind {
	case kindFunc:
		ahead := *r
		if function := ahead.index("function", len(m.functions)); r.ok() {
			e.signature = m.typeOf(function)
		}
		out = m.declare(out, r)
	case kindTable:
		out = appendU32(out, r.index("table", len(m.tables)))
	case kindMemory:
		out = appendU32(out, r.index("memory", m.memories))
	case kindGlobal:
		out = appendU32(out, r.index("global", m.globals))
	default:
		r.failf("export kind %d is not in WebAssembly 2.0", e.kind)
	}
	m.Exports = append(m.Exports, e)
	return out
}

func (m *Module) elements(out []byte, r *reader, total *int) []byte {
	const inactive, explicit, expressions = 1, 2, 4
	flags := r.index("kind of element segment", 8)
	out = appendU32(out, flags)
	table, offset := uint32(0), int64(-1)
	if flags&inactive == 0 {
		if flags&explicit != 0 {
			table = r.index("table", len(m.tables))
			out = appendU32(out, table)
		}
		if ahead := *r; ahead.byte() == opI32Const {
			offset = int64(uint32(ahead.signed(32)))
		}
		out = m.constant(out, r)
	}
	switch {
	case flags&(inactive|explicit) == 0:
	case flags&expressions != 0:
		out = append(out, r.refType())
	default:
		r.zero()
		out = append(out, 0)
	}
	n := r.count("elements", maxElements)
	if *total += n; *total > maxElements {
		r.failf("the segments have more than %d elements", maxElements)
	}
	if offset >= 0 && int(table) < len(m.tables) && offset+int64(n) > int64(m.tables[table]) {
		m.Overflows = true
	}
	for out = appendU32(out, uint32(n)); n > 0 && r.ok(); n-- {
		if flags&expressions != 0 {
			out = m.constant(out, r)
		} else {
			out = m.declare(out, r)
		}
	}
	return out
}

func (m *Module) readData(r *reader) {
	const passive, explicit = 1, 2
	flags := r.index("kind of data segment", 3)
	if flags == explicit {
		r.index("memory", m.memories)
	}
	if flags != passive {
		if r.more() && r.data[r.pos] == opRefFunc {
			r.failf("a data segment's offset is not a number")
		}
		var scratch [32]byte
		m.constant(scratch[:0], r)
	}
	r.bytes(r.u32())
}
