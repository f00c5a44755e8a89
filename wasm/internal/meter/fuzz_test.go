package meter

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// compare runs run(arg) rewritten and, if that ends within its fuel, in plain wazero.
func compare(t *testing.T, binary []byte, arg uint64) {
	b := NewBudget(3*slice, 64)
	got, err := metered(t, b, binary).ExportedFunction("run").Call(t.Context(), arg)
	if err = errors.Join(err, b.Settle()); errors.Is(err, ErrFuel) || errors.Is(err, ErrDepth) {
		return
	}
	want, plainErr := instantiate(t, interpreter(t), binary).ExportedFunction("run").Call(t.Context(), arg)
	if (err == nil) != (plainErr == nil) || !slices.EqualFunc(got, want, func(a, b uint64) bool { return uint32(a) == uint32(b) }) {
		t.Fatalf("got %v, %v; want %v, %v", got, err, want, plainErr)
	}
	counted := instantiate(t, interpreter(t), tallied(t, binary))
	if _, err := counted.ExportedFunction("run").Call(t.Context(), arg); err == nil && counted.ExportedGlobal("tally").Get() != b.Used() {
		t.Fatalf("%d fuel, want %d", b.Used(), counted.ExportedGlobal("tally").Get())
	}
}

// FuzzValidity checks that rewriting neither mends nor breaks a module.
func FuzzValidity(f *testing.F) {
	seeds, _ := filepath.Glob(fuelCases + "/*.wasm")
	for _, name := range []string{"ref_func.1", "bulk.5", "select.0", "elem.0", "simd_lane.0", "start.3", "fac.0"} {
		seeds = append(seeds, filepath.Join(specFolder(f), "v2/testdata", name+".wasm"))
	}
	for _, path := range seeds {
		f.Add(readFile(f, path))
	}
	f.Fuzz(func(t *testing.T, binary []byte) {
		m, err := Parse(binary)
		if err != nil {
			return
		}
		rewritten, err := m.Rewrite()
		if err != nil {
			return
		}
		again := Module{original: [][]byte{rewritten}}
		before, after := m.Validate(t.Context()), again.Validate(t.Context())
		// wazero misreads padded vector opcodes and select counts, which rewriting shortens.
		padded := bytes.Contains(binary, []byte{prefixVector}) || bytes.Contains(binary, []byte{opSelectTyped, 0x81})
		if (before == nil) != (after == nil) && !padded {
			t.Fatalf("before: %v; after: %v", before, after)
		}
	})
}

// FuzzControlFlow turns its input into a valid function, since mutated bytes seldom are one.
func FuzzControlFlow(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for range 200 {
		seed := make([]byte, 160)
		_, _ = random.Read(seed)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, choices []byte) {
		g := generator{choices: choices}
		for len(g.choices) > 0 {
			g.statement()
		}
		binary := assemble(program([]byte{1, 1, i32}, append(g.code, opLocalGet, 1)...))
		for arg := range uint64(3) {
			compare(t, binary, arg*7)
		}
	})
}

// generator writes statements. Local 0 counts down, which ends most loops, and
// local 1 is a digest of the path that was taken.
type generator struct {
	choices, code []byte
	// open has an entry for each block: 'l' for a loop, 'p' where a branch takes two values.
	open string
}

func (g *generator) choose(n int) byte {
	if len(g.choices) == 0 {
		return 0
	}
	choice := int(g.choices[0]) % n
	g.choices = g.choices[1:]
	return byte(choice)
}

func (g *generator) emit(code ...byte) { g.code = append(g.code, code...) }

const (
	opI32GtS = 0x4a
	opI32Add = 0x6a
	opI32Sub = 0x6b
	opI32Mul = 0x6c
	opI32And = 0x71
)

func (g *generator) countDown() {
	g.emit(opLocalGet, 0, opI32Const, 1, opI32Sub, opLocalTee, 0, opI32Const, 0, opI32GtS)
}

func (g *generator) digest(mask byte) { g.emit(opLocalGet, 1, opI32Const, mask, opI32And) }

func (g *generator) body(kind string) {
	g.open = kind + g.open
	for n := g.choose(5); n > 0 && len(g.open) < 8; n-- {
		g.statement()
	}
	g.open = g.open[1:]
}

// label returns an open block of the kind, or else any.
func (g *generator) label(kind byte) byte {
	start := int(g.choose(len(g.open)))
	return byte(start + max(0, strings.IndexByte(g.open[start:], kind)))
}

func (g *generator) statement() {
	choice := g.choose(16)
	if g.open == "" && choice > 7 {
		choice -= 8
	}
	switch choice {
	case 0:
		g.emit(opLocalGet, 1, opI32Const, 31, opI32Mul, opI32Const, g.choose(64), opI32Add, opLocalSet, 1)
	case 1:
		g.emit(opBlock, 0x40)
		g.body("b")
		g.emit(opEnd)
	case 2:
		g.emit(opLoop, 0x40)
		g.body("l")
		g.countDown()
		g.emit(opBrIf, 0, opEnd)
	case 3, 4:
		g.digest(1 + g.choose(3))
		g.emit(opIf, 0x40)
		if g.body("b"); choice == 4 {
			g.emit(opElse)
			g.body("b")
		}
		g.emit(opEnd)
	case 5:
		g.emit(opLocalGet, 1, opI32Const, 3, opLoop, 1)
		g.body("p")
		g.countDown()
		g.emit(opBrIf, 0, opEnd, opI32Add, opLocalSet, 1)
	case 6:
		g.emit(opI32Const, 0, opI32Const, 1)
		g.digest(63)
		g.emit(opI32Const, 63, opI32Mul, prefixMisc, miscMemoryFill, 0)
	case 7:
		g.countDown()
		g.emit(opIf, 0x40, opLocalGet, 0, opI32Const, 3, opI32And, opCall, 0, opLocalSet, 1, opEnd)
	case 8, 9:
		g.emit(opLocalGet, 1, opLocalGet, 1)
		g.countDown()
		g.emit(opBrIf, g.choose(len(g.open)), opDrop, opDrop)
	case 10, 11:
		g.emit(opLocalGet, 1, opLocalGet, 1, opBr, g.label('b'))
	case 12, 13:
		if a, b := g.label('b'), g.label('b'); g.open[a] != 'p' && g.open[b] != 'p' {
			g.digest(1)
			g.emit(opBrTable, 1, a, b)
		}
	case 14:
		g.emit(opLocalGet, 1)
		g.digest(8)
		g.emit(opBrIf, byte(len(g.open)), opDrop)
	case 15:
		g.emit(opLocalGet, 1, opReturn)
	}
}
