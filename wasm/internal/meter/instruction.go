package meter

const (
	opUnreachable  = 0x00
	opNop          = 0x01
	opBlock        = 0x02
	opLoop         = 0x03
	opIf           = 0x04
	opElse         = 0x05
	opEnd          = 0x0b
	opBr           = 0x0c
	opBrIf         = 0x0d
	opBrTable      = 0x0e
	opReturn       = 0x0f
	opCall         = 0x10
	opCallIndirect = 0x11
	opDrop         = 0x1a
	opSelect       = 0x1b
	opSelectTyped  = 0x1c
	opLocalGet     = 0x20
	opLocalSet     = 0x21
	opLocalTee     = 0x22
	opGlobalGet    = 0x23
	opGlobalSet    = 0x24
	opTableGet     = 0x25
	opTableSet     = 0x26
	opFirstAccess  = 0x28
	opLastAccess   = 0x3e
	opMemorySize   = 0x3f
	opMemoryGrow   = 0x40
	opI32Const     = 0x41
	opI64Const     = 0x42
	opF32Const     = 0x43
	opF64Const     = 0x44
	opFirstNumeric = 0x45
	opI64Ne        = 0x52
	opI64LtS       = 0x53
	opI64LeU       = 0x58
	opI64Add       = 0x7c
	opI64Sub       = 0x7d
	opI64And       = 0x83
	opI64Shl       = 0x86
	opI64ExtendU   = 0xad
	opLastNumeric  = 0xc4
	opRefNull      = 0xd0
	opRefIsNull    = 0xd1
	opRefFunc      = 0xd2
	prefixMisc     = 0xfc
	prefixVector   = 0xfd

	miscMemoryInit = 8
	miscDataDrop   = 9
	miscMemoryCopy = 10
	miscMemoryFill = 11
	miscTableInit  = 12
	miscElemDrop   = 13
	miscTableCopy  = 14
	miscTableGrow  = 15
	miscTableSize  = 16
	miscTableFill  = 17

	vectorConst = 12

	emptyBlock = -0x40
)

// cost is the fuel that Wasmtime 48 charges for an operator, apart from its length.
func cost(op byte) int64 {
	switch op {
	case opNop, opDrop, opBlock, opLoop, opUnreachable, opReturn, opElse, opEnd:
		return 0
	}
	return 1
}

// instruction is the one that a decoder has just read.
type instruction struct {
	op  byte
	sub uint32 // what follows a prefix
	// index is the label, function, type, local or table that it names.
	index     uint32
	blockType int64
	targets   []uint32 // of br_table, the default last
	// code is the instruction in its shortest encoding, for those that are copied.
	// wazero takes some padded opcodes and counts for several instructions, which
	// would let a module hide code from the meter.
	code []byte
}

// decoder reads the instructions of one function.
type decoder struct {
	*reader
	module *Module
	locals int
	instruction
}

// next reads an instruction that lies inside depth blocks, the function's included.
func (d *decoder) next(depth int) {
	m, op := d.module, d.byte()
	d.op, d.code = op, append(d.code[:0], op)
	switch op {
	case opUnreachable, opNop, opElse, opEnd, opReturn, opDrop, opSelect, opRefIsNull:
	case opBlock, opLoop, opIf:
		d.readBlockType()
	case opBr, opBrIf:
		d.instruction.index = d.reader.index("label", depth)
	case opBrTable:
		d.targets = d.targets[:0]
		for range d.count("targets", maxTargets) + 1 {
			d.targets = append(d.targets, d.reader.index("label", depth))
		}
	case opCall, opRefFunc:
		d.instruction.index = d.reader.index("function", len(m.functions))
	case opCallIndirect:
		d.copyIndex("type", len(m.types))
		d.copyNumbers(1)
	case opSelectTyped:
		if d.u32() != 1 {
			d.failf("select takes one type")
		}
		d.code = append(d.code, 1, d.valueType())
	case opLocalGet, opLocalSet, opLocalTee:
		d.copyIndex("local", d.locals)
	case opGlobalGet, opGlobalSet:
		d.copyIndex("global", m.globals)
	case opTableGet, opTableSet:
		d.copyIndex("table", len(m.tables))
	case opMemorySize, opMemoryGrow:
		d.copyZeros(1)
	case opI32Const, opI64Const, opF32Const, opF64Const:
		start := d.pos
		skipNumber(d.reader, op)
		d.code = append(d.code, d.since(start)...)
	case opRefNull:
		d.code = append(d.code, d.refType())
	case prefixMisc:
		d.readMisc()
	case prefixVector:
		d.readVector()
	default:
		if op >= opFirstAccess && op <= opLastAccess {
			d.copyAccess()
		} else if op < opFirstNumeric || op > opLastNumeric {
			d.failf("opcode %#x is not in WebAssembly 2.0", op)
		}
	}
}

func skipNumber(r *reader, op byte) {
	switch op {
	case opI32Const:
		r.signed(32)
	case opI64Const:
		r.signed(64)
	case opF32Const:
		r.bytes(4)
	case opF64Const:
		r.bytes(8)
	}
}

func (d *decoder) copyIndex(what string, n int) {
	d.instruction.index = d.reader.index(what, n)
	d.code = appendU32(d.code, d.instruction.index)
}

func (d *decoder) copyNumbers(n int) {
	for range n {
		d.code = appendU32(d.code, d.u32())
	}
}

func (d *decoder) copyZeros(n int) {
	for range n {
		d.zero()
		d.code = append(d.code, 0)
	}
}

func (d *decoder) copyAccess() {
	d.copyIndex("alignment", 5)
	d.copyNumbers(1)
}

func (d *decoder) readBlockType() {
	start := d.pos
	t := d.signed(33)
	if short := d.pos == start+1; t >= int64(len(d.module.types)) || t < 0 && (!short || t != emptyBlock && typeName(byte(t)&0x7f) == "") {
		d.failf("unknown block type %d", t)
		t = emptyBlock
	}
	d.blockType = t
}

func (d *decoder) readMisc() {
	d.sub = d.u32()
	d.code = appendU32(d.code, d.sub)
	switch d.sub {
	case miscMemoryInit:
		d.copyNumbers(1)
		d.copyZeros(1)
	case miscDataDrop, miscElemDrop:
		d.copyNumbers(1)
	case miscMemoryCopy:
		d.copyZeros(2)
	case miscMemoryFill:
		d.copyZeros(1)
	case miscTableInit, miscTableCopy:
		d.copyNumbers(2)
	case miscTableGrow, miscTableSize, miscTableFill:
		d.copyIndex("table", len(d.module.tables))
	default:
		if d.sub > miscTableFill {
			d.failf("opcode 0xfc %d is not in WebAssembly 2.0", d.sub)
		}
	}
}

func (d *decoder) readVector() {
	d.sub = d.u32()
	d.code = appendU32(d.code, d.sub)
	switch op := d.sub; {
	case op <= 11, op == 92, op == 93: // loads and stores
		d.copyAccess()
	case op == vectorConst, op == 13: // and i8x16.shuffle
		d.code = append(d.code, d.bytes(16)...)
	case op >= 21 && op <= 34: // extract and replace a lane
		d.code = append(d.code, d.byte())
	case op >= 84 && op <= 91: // load and store a lane
		d.copyAccess()
		d.code = append(d.code, d.byte())
	case op > 255:
		d.failf("opcode 0xfd %d is not in WebAssembly 2.0", op)
	}
}
