package meter

const (
	// longestUnrolled is the most instructions in a loop that is unrolled. In a longer one, the
	// meter's three instructions matter little.
	longestUnrolled = 48
	// mostWorkUnrolled keeps unrolling out of functions that are slow to compile already.
	mostWorkUnrolled = 10_000
)

// shortLoops finds the loops that are worth unrolling: short ones that take and give no
// operands, and hold no other loop, no call and no br_table.
type shortLoops struct {
	// found has their ordinals among the blocks, in order.
	found []int
	// loop is the ordinal of the loop that is being read, or 0. length counts its instructions.
	loop, length int
}

// see is given each instruction. block is the ordinal of the block that it opens or ends.
func (s *shortLoops) see(in *instruction, block int) {
	s.length++
	switch in.op {
	case opLoop:
		s.loop, s.length = 0, 0
		if in.blockType == emptyBlock {
			s.loop = block
		}
	case opCall, opCallIndirect, opBrTable, opMemoryGrow, prefixMisc:
		s.loop = 0
	case opEnd:
		if s.loop != 0 && s.loop == block && s.length <= longestUnrolled {
			s.found = append(s.found, block)
		}
	}
}

// unroll writes the body of the loop that has just been opened, and then steps back so that it
// is written again. The fuel is so checked once in two rounds, and is counted as before:
//
//	loop $body check (block $second …(br $second)… (br $done)) …(br $body)…
func (f *function) unroll() {
	const addedBlocks = 3 // between $done and $body; see openLoop
	loop, start, opened, inside := *f.label(0), *f.in.reader, f.opened, len(f.labels)
	loop.exit, f.unrolled = &label{op: opBlock, depth: loop.depth - addedBlocks}, loop.depth
	f.open(opBlock, emptyBlock)
	*f.label(0) = label{op: opBlock, depth: f.depth}
	for f.in.next(len(f.labels)); f.in.op != opEnd || len(f.labels) > inside; f.in.next(len(f.labels)) {
		f.translate(&f.in.instruction)
	}
	f.arrive(loop.exit)
	f.emitIndex(opBr, uint32(f.depth-loop.exit.depth))
	f.close()
	f.resume(f.label(0))
	*f.label(0), *f.in.reader, f.opened = loop, start, opened
}
