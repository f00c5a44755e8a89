package meter

// survey is what must be known of a function before it is rewritten.
type survey struct {
	// tabled says for each block, in the order in which they open and starting with
	// the function's own, whether a br_table leads to it.
	tabled []bool
	// locals counts the distinct locals that are read.
	locals int
	// edges counts the branches.
	edges, calls, loops int
	// values counts the operands that calls and branches pass.
	values  int
	carried carriedLocals
	short   shortLoops
}

// work estimates the compiler's steps, of about a microsecond, beyond those for each
// instruction. It follows each variable and each loop through each block, and loads
// every global anew after each call.
func (s *survey) work(globals int) int {
	blocks := len(s.tabled) + s.edges
	return blocks*(s.locals+s.loops/8+blocks/256) + (s.calls+1)*globals + s.values
}

// take reads a function's instructions, and checks that its blocks nest.
func (s *survey) take(d *decoder, results int) {
	type open struct {
		ordinal, values int
		op              byte
	}
	*s = survey{tabled: append(s.tabled[:0], false)}
	m, stack, read := d.module, []open{{values: results}}, make([]bool, d.locals)
	branch := func(label uint32) int {
		target := stack[len(stack)-1-int(label)]
		s.edges, s.values = s.edges+1, s.values+target.values
		return target.ordinal
	}
	for len(stack) > 0 {
		d.next(len(stack))
		if !d.ok() {
			return
		}
		block := len(s.tabled)
		if d.op == opEnd {
			block = stack[len(stack)-1].ordinal
		}
		s.short.see(&d.instruction, block)
		switch index := d.instruction.index; d.op {
		case opBlock, opLoop, opIf:
			if d.op == opLoop {
				s.loops++
				s.carried.open(len(s.tabled), d.locals)
			}
			values := 1
			if d.blockType >= 0 {
				values = m.types[d.blockType].values()
			}
			stack = append(stack, open{len(s.tabled), values, d.op})
			s.tabled, s.values = append(s.tabled, false), s.values+values
		case opElse:
			top := &stack[len(stack)-1]
			if top.op != opIf {
				d.failf("else without if")
			}
			top.op = opElse
		case opEnd:
			s.carried.close(stack[len(stack)-1].ordinal)
			stack = stack[:len(stack)-1]
		case opBr, opBrIf:
			branch(index)
		case opBrTable:
			for _, label := range d.targets {
				s.tabled[branch(label)] = true
			}
		case opReturn:
			s.values += results
		case opCall:
			s.calls, s.values = s.calls+1, s.values+m.typeOf(index).values()
			s.carried.abandon()
		case opCallIndirect:
			s.calls, s.values = s.calls+1, s.values+m.types[index].values()
			s.carried.abandon()
		case opMemoryGrow, prefixMisc:
			s.calls++
		case opLocalSet, opLocalTee:
			s.carried.write(index)
		case opLocalGet:
			s.carried.read(index)
			if !read[index] {
				read[index] = true
				s.locals++
			}
		case opRefFunc:
			if !m.declared[index] {
				d.failf("undeclared reference to function %d", index)
			}
		}
	}
	d.finish()
	if len(s.tabled)+s.edges > maxBlocks {
		d.failf("a function has %d blocks and branches: the limit is %d", len(s.tabled)+s.edges, maxBlocks)
	}
}

func (s signature) values() int { return len(s.params) + len(s.results) }
