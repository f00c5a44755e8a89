package meter

import "slices"

// One i64 holds both counts, so that a call pays for one load, store and test.
// Its top bits are the fuel that is left of the current slice, and go negative when
// that is spent. The rest count calls upwards, and reach tooDeep at the limit.
const (
	depthBits = 22
	tooDeep   = 1 << (depthBits - 1)
	oneFuel   = 1 << depthBits
)

// longestRun is the most instructions between two checks in one function. Without
// it, returning through a deep stack of long functions would pass no check.
const longestRun = 2000

// function rewrites function bodies.
//
// The counter lives in a local, and in the global only across calls. Costs are
// summed here, while rewriting, and are taken from the local as late as can be:
// where two paths meet that owe different amounts.
type function struct {
	*rewriter
	survey survey
	in     decoder
	out    []byte
	// fuel and length are the added locals.
	fuel, length uint32
	// localTypes has the type of each of the function's own locals.
	localTypes []byte

	labels []label
	// opened counts the function's own blocks so far, and depth those open in out.
	opened, depth int
	// unrolled is the depth of the loop that is being unrolled, or 0.
	unrolled int
	// owed is the fuel that has been spent but not yet taken from the local.
	owed int64
	// run is the length of the longest path since a check.
	run int
	// dead is set from a jump to the end of its block.
	dead bool
}

// label is an open block.
type label struct {
	op byte
	// depth is where its branches lead, among the blocks that are written.
	depth int
	// owed is what every branch to it must owe, once that is fixed.
	owed  int64
	fixed bool
	run   int
	// owedAtIf and runAtIf are what the else arm starts with.
	owedAtIf int64
	runAtIf  int
	// bare is set only if its branches pass no operands.
	bare bool
	// carried lists what a loop carries from round to round. See [carriedLocals].
	carried []uint32
	// exit is set for a loop that is unrolled. It is where the ends of its two rounds meet.
	exit *label
}

func (f *function) rewrite(r *reader, s signature) {
	if size := r.end - r.pos; size > maxBodySize {
		r.failf("a function of %d bytes: the limit is %d", size, maxBodySize)
	}
	f.declareLocals(r, s.params)
	ahead := *r
	f.in.module, f.in.reader = f.Module, &ahead
	f.survey.take(&f.in, len(s.results))
	work := f.survey.work(f.globals + len(f.refs))
	if f.work += work; work > maxFunctionWork || f.work > max(maxModuleWork, workPerByte*len(f.sections[sectionCode])) {
		r.failf("a function is too complex to compile: it has too many blocks for its variables and loops")
	}
	if !r.ok() {
		return
	}

	if work > mostWorkUnrolled {
		f.survey.short.found = nil
	}
	f.in.reader = r
	f.labels, f.opened, f.depth, f.owed, f.run, f.dead = f.labels[:0], 0, 0, 0, 0, false
	f.enter()
	// The body goes in a block, so that a branch out of it passes the epilogue.
	f.open(opBlock, f.blockType(signature{results: s.results}))
	f.push(opBlock)
	for len(f.labels) > 0 {
		f.in.next(len(f.labels))
		f.translate(&f.in.instruction)
	}
	f.leave()
	f.emit(opEnd)
}

func (f *function) declareLocals(r *reader, params string) {
	groups, locals := r.count("groups of locals", maxLocals), len(params)
	f.out, f.localTypes = appendU32(f.out[:0], uint32(groups+2)), append(f.localTypes[:0], params...)
	for range groups {
		n, valueType := r.u32(), r.valueType()
		f.out, locals = append(appendU32(f.out, n), valueType), locals+int(n)
		for len(f.localTypes) < min(locals, maxLocals) {
			f.localTypes = append(f.localTypes, valueType)
		}
	}
	f.allLocals += locals
	if locals > maxLocals {
		r.failf("a function has %d locals: the limit is %d", locals, maxLocals)
	} else if f.allLocals > maxAllLocals {
		r.failf("the functions have more than %d locals", maxAllLocals)
	}
	if !r.ok() {
		locals = 0
	}
	f.emit(1, i64, 1, i32)
	f.in.locals, f.fuel, f.length = locals, uint32(locals), uint32(locals+1)
}

func (f *function) translate(in *instruction) {
	f.run++
	if f.run > longestRun && !f.dead {
		f.check()
	}
	f.owed += cost(in.op)
	switch in.op {
	case opBlock, opIf:
		f.open(in.op, in.blockType)
		f.push(in.op)
		f.label(0).bare = in.blockType == emptyBlock
	case opLoop:
		f.openLoop(in.blockType)
		if _, short := slices.BinarySearch(f.survey.short.found, f.opened-1); short {
			f.unroll()
		}
	case opElse:
		l := f.label(0)
		f.arrive(l)
		f.emit(opElse)
		l.op, f.owed, f.run, f.dead = opElse, l.owedAtIf, l.runAtIf, false
	case opEnd:
		f.end()
	case opBr, opBrIf:
		if l := f.label(in.index); in.op == opBrIf && l.bare && (l.op == opLoop || l.depth < f.unrolled) {
			f.branchIf(in.index)
			break
		}
		f.arrive(f.label(in.index))
		f.emitIndex(in.op, f.distance(in.index))
		f.dead = f.dead || in.op == opBr
	case opBrTable:
		for _, target := range in.targets {
			f.arrive(f.label(target))
		}
		f.emitIndex(opBrTable, uint32(len(in.targets)-1))
		for _, target := range in.targets {
			f.out = appendU32(f.out, f.distance(target))
		}
		f.dead = true
	case opReturn, opUnreachable:
		f.leave()
		f.emit(in.op)
		f.dead = true
	case opCall, opCallIndirect:
		f.store(0)
		if in.op == opCall {
			f.emitIndex(opCall, f.renumber(in.index))
		} else {
			f.emit(in.code...)
		}
		f.load()
		f.owed = 0
	case opRefFunc:
		f.emitIndex(opGlobalGet, f.reference(in.index))
	case prefixMisc:
		f.translateMisc(in)
	default:
		f.emit(in.code...)
	}
}

func (f *function) translateMisc(in *instruction) {
	switch in.sub {
	case miscMemoryFill, miscMemoryCopy:
		// One that is longer than the slice is left to the host, which can stop halfway.
		host := hostFill
		if in.sub == miscMemoryCopy {
			host = hostCopy
		}
		f.chargeLength()
		f.isEmpty()
		f.open(opIf, f.blockType(bulkOperands))
		f.callHost(host)
		f.emit(opElse)
		f.emit(in.code...)
		f.close()
		return
	case miscMemoryInit, miscTableInit, miscTableCopy, miscTableFill:
		f.chargeLength()
		f.check()
	case miscTableGrow:
		f.chargeLength()
		f.check()
		f.capGrowth(in.index)
	}
	f.emit(in.code...)
}

// chargeLength takes one unit for each that the operand on top of the stack counts.
func (f *function) chargeLength() {
	f.emitIndex(opLocalTee, f.length)
	f.emitIndex(opLocalGet, f.fuel)
	f.emitIndex(opLocalGet, f.length)
	f.emit(opI64ExtendU, opI64Const, depthBits, opI64Shl, opI64Sub)
	f.emitIndex(opLocalSet, f.fuel)
}

// capGrowth turns a request beyond the table's share into one that must fail.
// Lowering the table's maximum instead would change the module's type.
func (f *function) capGrowth(table uint32) {
	f.emit(opI32Const, 0x7f) // -1
	f.emitIndex(opLocalGet, f.length)
	f.emit(opI64ExtendU, prefixMisc)
	f.emitIndex(miscTableSize, table)
	f.emit(opI64ExtendU, opI64Add)
	f.constant(int64(f.tables[table]) + int64(f.spareElements()/len(f.tables)))
	f.emit(opI64LeU, opSelect)
}

func (f *function) label(depth uint32) *label { return &f.labels[len(f.labels)-1-int(depth)] }

// distance renumbers a label.
func (f *function) distance(depth uint32) uint32 { return uint32(f.depth - f.label(depth).depth) }

// push records the block that was just opened. All targets of a br_table must
// agree on what is owed, so for them it is nothing.
func (f *function) push(op byte) {
	f.labels = append(f.labels, label{op: op, depth: f.depth, fixed: f.survey.tabled[f.opened], owedAtIf: f.owed, runAtIf: f.run})
	f.opened++
}

// arrive prepares a branch to l. The first one decides what the others must owe.
func (f *function) arrive(l *label) {
	if f.dead {
		return
	}
	if !l.fixed {
		l.owed, l.fixed = f.owed, true
	}
	f.owe(l.owed)
	l.run = max(l.run, f.run)
}

// owe adjusts the local so that the given amount is left owing.
func (f *function) owe(owed int64) {
	if f.owed != owed {
		f.emitIndex(opLocalGet, f.fuel)
		f.subtract((f.owed - owed) * oneFuel)
		f.emitIndex(opLocalSet, f.fuel)
		f.owed = owed
	}
}

// openLoop keeps the call to the host out of the loop itself, where it would make
// the compiler hold every variable in memory:
//
//	block $done (loop $retry (block $slow (loop $body (br_if $slow empty) …) (br $done)) refill (br $retry))
func (f *function) openLoop(blockType int64) {
	var params string
	if blockType >= 0 {
		params = f.types[blockType].params
	}
	f.owe(0)
	f.open(opBlock, blockType)
	f.open(opLoop, blockType)
	f.open(opBlock, f.blockType(signature{params, params}))
	f.open(opLoop, blockType)
	f.isEmpty()
	f.emit(opBrIf, 1)
	f.push(opLoop)
	l := f.label(0)
	l.fixed, l.bare, l.carried = true, params == "", f.survey.carried.byLoop[f.opened-1]
	f.run = 0
}

// branchIf writes a br_if as "if br end", for one that repeats a loop or leaves an unrolled one.
// For such a br_if, wazero puts the condition in a register and then jumps twice; for this it
// compares and jumps once, which pays for the meter.
func (f *function) branchIf(label uint32) {
	owed := f.owed
	f.open(opIf, emptyBlock)
	f.arrive(f.label(label))
	f.emitIndex(opBr, f.distance(label))
	f.close()
	f.owed = owed
}

// copyLocals gives each local its own value again, as a new value to the compiler. wazero
// saves a value that outlives a call at the place where it is made. Without a copy just before
// the call to refill, a loop would save its variables to the stack in every round.
func (f *function) copyLocals(locals []uint32) {
	for _, local := range locals {
		f.emitIndex(opLocalGet, local)
		f.emitIndex(opLocalGet, local)
		f.emit(opI32Const, 1, opSelectTyped, 1, f.localTypes[local])
		f.emitIndex(opLocalSet, local)
	}
}

func (f *function) end() {
	l := f.label(0)
	f.labels = f.labels[:len(f.labels)-1]
	if l.op == opLoop {
		if l.exit != nil {
			f.arrive(l.exit)
			f.resume(l.exit)
			f.unrolled = 0
		}
		f.close()
		f.emit(opBr, 2)
		f.close()
		f.copyLocals(l.carried)
		f.callHost(hostRefill)
		f.emit(opBr, 0)
		f.close()
		f.close()
		return
	}
	if l.op == opIf && !l.fixed {
		l.owed, l.fixed = l.owedAtIf, true
	}
	f.arrive(l)
	if l.op == opIf {
		l.run = max(l.run, l.runAtIf)
		if l.owed != l.owedAtIf {
			f.emit(opElse)
			f.owed = l.owedAtIf
			f.owe(l.owed)
		}
	}
	f.close()
	f.resume(l)
}

// resume goes on from where the branches to l meet.
func (f *function) resume(l *label) { f.owed, f.run, f.dead = l.owed, l.run, false }

// enter counts the call and its one unit of fuel, and tests both counts at once.
func (f *function) enter() {
	f.emitIndex(opGlobalGet, f.counter())
	f.subtract(oneFuel - 1)
	f.emitIndex(opLocalTee, f.fuel)
	f.constant(-1<<63 | tooDeep)
	f.emit(opI64And, opI64Const, 0, opI64Ne)
	f.refillIf()
}

func (f *function) leave() { f.store(1) }

// store writes the counter to the global, with nothing owing and fewer calls.
func (f *function) store(calls int64) {
	f.emitIndex(opLocalGet, f.fuel)
	f.subtract(f.owed*oneFuel + calls)
	f.emitIndex(opGlobalSet, f.counter())
}

func (f *function) load() {
	f.emitIndex(opGlobalGet, f.counter())
	f.emitIndex(opLocalSet, f.fuel)
}

func (f *function) isEmpty() {
	f.emitIndex(opLocalGet, f.fuel)
	f.emit(opI64Const, 0, opI64LtS)
}

func (f *function) check() {
	f.owe(0)
	f.isEmpty()
	f.refillIf()
	f.run = 0
}

func (f *function) refillIf() {
	f.open(opIf, emptyBlock)
	f.callHost(hostRefill)
	f.close()
}

func (f *function) callHost(function int) {
	f.emitIndex(opLocalGet, f.fuel)
	f.emitIndex(opGlobalSet, f.counter())
	f.emitIndex(opCall, uint32(f.importedFunctions+function))
	f.load()
}

func (f *function) open(op byte, blockType int64) {
	f.out = appendSigned(append(f.out, op), blockType)
	f.depth++
}

func (f *function) close() {
	f.emit(opEnd)
	f.depth--
}

func (f *function) subtract(n int64) {
	// wazero puts a negative constant in a register first.
	if n > 0 {
		f.constant(n)
		f.emit(opI64Sub)
	} else if n < 0 {
		f.constant(-n)
		f.emit(opI64Add)
	}
}

func (f *function) constant(n int64)                { f.out = appendSigned(append(f.out, opI64Const), n) }
func (f *function) emit(code ...byte)               { f.out = append(f.out, code...) }
func (f *function) emitIndex(op byte, index uint32) { f.out = appendU32(append(f.out, op), index) }
