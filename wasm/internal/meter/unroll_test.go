package meter

import (
	"bytes"
	"slices"
	"testing"
)

func TestAShortLoopIsUnrolledAndCostsTheSame(t *testing.T) {
	// Each round adds 57 to local 1. Those bytes show how often the loop was written.
	add := []byte{opLocalGet, 1, opI32Const, 57, opI32Add, opLocalSet, 1}
	countDown := []byte{opLocalGet, 0, opI32Const, 1, opI32Sub, opLocalTee, 0}
	const opI32Eqz = 0x45
	for name, c := range map[string]struct {
		rest   []byte
		copies int
	}{
		"that ends by itself":      {slices.Concat(countDown, []byte{opBrIf, 0}), 2},
		"that is left by a branch": {slices.Concat(countDown, []byte{opI32Eqz, opBrIf, 1, opBr, 0}), 2},
		"that repeats from an if":  {slices.Concat(countDown, []byte{opIf, 0x40, opBr, 1, opEnd}), 2},
		"that never repeats":       {nil, 2},
		"with a br_table":          {slices.Concat(countDown, []byte{opBrTable, 1, 1, 0}), 1},
		"with a loop in it":        {slices.Concat([]byte{opLoop, 0x40, opEnd}, countDown, []byte{opBrIf, 0}), 1},
		"that is long":             {slices.Concat(bytes.Repeat([]byte{opI32Const, 0, opDrop}, longestUnrolled), countDown, []byte{opBrIf, 0}), 1},
	} {
		t.Run(name, func(t *testing.T) {
			code := slices.Concat([]byte{opBlock, 0x40, opLoop, 0x40}, add, c.rest, []byte{opEnd, opEnd, opLocalGet, 1})
			binary := assemble(program([]byte{1, 1, i32}, code...))
			m, err := Parse(binary)
			if err != nil {
				t.Fatal(err)
			}
			if rewritten, err := m.Rewrite(); err != nil || bytes.Count(rewritten, add) != c.copies {
				t.Errorf("it is there %d times: %v", bytes.Count(rewritten, add), err)
			}
			// It ends in each copy, and after a refill.
			for _, rounds := range []uint64{1, 2, 3, slice / 8} {
				compare(t, binary, rounds)
			}
		})
	}
}
