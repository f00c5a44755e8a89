package meter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero/api"
)

const fuelCases = "../../testdata/fuel"

func TestFuelEqualsWasmtime(t *testing.T) {
	rows := strings.Split(strings.TrimSpace(string(readFile(t, fuelCases, "expected.tsv"))), "\n")[1:]
	for _, row := range rows {
		var file string
		var arg, result, fuel int64
		if _, err := fmt.Sscan(row, &file, &arg, &result, &fuel); err != nil {
			t.Fatal(err)
		}
		binary := readFile(t, fuelCases, strings.TrimSuffix(file, ".wat")+".wasm")
		for _, limit := range []int64{0, fuel, fuel - 1} {
			b := NewBudget(limit, 1024)
			got, err := metered(t, b, binary).ExportedFunction("run").Call(t.Context(), uint64(arg))
			err = errors.Join(err, b.Settle())
			if limit == fuel-1 {
				if !errors.Is(err, ErrFuel) || b.Used() != uint64(limit) {
					t.Errorf("%s with one unit too few: %v, %d used", row, err, b.Used())
				}
			} else if err != nil || int32(got[0]) != int32(result) || b.Used() != uint64(fuel) {
				t.Errorf("%s with limit %d: got %v, %v, %d fuel", row, limit, got, err, b.Used())
			}
		}
	}
}

// program is a module with a memory, a table and one function, run(i32) i32.
func program(locals []byte, code ...byte) (sections [sectionDataCount + 1][]byte) {
	sections[sectionType] = []byte{2, 0x60, 1, i32, 1, i32, 0x60, 2, i32, i32, 2, i32, i32}
	sections[sectionFunction] = []byte{1, 0}
	sections[sectionTable] = []byte{1, funcref, 0, 1}
	sections[sectionMemory] = []byte{1, 0, 16}
	sections[sectionExport] = []byte{1, 3, 'r', 'u', 'n', kindFunc, 0}
	sections[sectionCode] = appendSized([]byte{1}, slices.Concat(locals, code, []byte{opEnd}))
	return sections
}

func plainProgram(code ...byte) []byte { return assemble(program([]byte{0}, code...)) }

func number(n int64) []byte { return appendSigned([]byte{opI32Const}, n) }

func TestDepthIsExact(t *testing.T) {
	binary := readFile(t, fuelCases, "fib.wasm") // run(n) nests n calls
	for n, want := range map[uint64]error{10: nil, 11: ErrDepth} {
		if _, err := metered(t, NewBudget(0, 10), binary).ExportedFunction("run").Call(t.Context(), n); !errors.Is(err, want) {
			t.Errorf("%d calls: got %v, want %v", n, err, want)
		}
	}
}

func TestMemoryGrowCostsOne(t *testing.T) {
	b := NewBudget(0, 10)
	_, err := metered(t, b, plainProgram(opLocalGet, 0, opMemoryGrow, 0)).ExportedFunction("run").Call(t.Context(), 100)
	if err = errors.Join(err, b.Settle()); err != nil || b.Used() != 3 {
		t.Errorf("%v, %d fuel", err, b.Used())
	}
}

func TestTablesCannotOutgrowTheCap(t *testing.T) {
	grow := metered(t, NewBudget(0, 10), plainProgram(opRefNull, funcref, opLocalGet, 0, prefixMisc, miscTableGrow, 0)).ExportedFunction("run")
	for _, step := range [][2]int32{{maxElements, -1}, {-1, -1}, {maxElements - 1, 1}, {1, -1}, {0, maxElements}} {
		if got, err := grow.Call(t.Context(), uint64(uint32(step[0]))); err != nil || int32(got[0]) != step[1] {
			t.Errorf("grow by %d: got %v, %v, want %d", step[0], got, err, step[1])
		}
	}
}

func TestLongFillsAndCopies(t *testing.T) {
	const length = 3*piece + 5
	for _, c := range []struct {
		op   []byte
		a, b int64
	}{
		{[]byte{miscMemoryFill, 0}, 3, 0x1ab},
		{[]byte{miscMemoryCopy, 0, 0}, 3, 1000},
		{[]byte{miscMemoryCopy, 0, 0}, 1000, 3},
		{[]byte{miscMemoryCopy, 0, 0}, 3, piece},
		{[]byte{miscMemoryFill, 0}, piece, 1},
	} {
		binary := plainProgram(slices.Concat(number(c.a), number(c.b), number(length), []byte{prefixMisc}, c.op, number(0))...)
		var memories [2][]byte
		var errs [2]error
		for i := range memories {
			module := instantiate(t, interpreter(t), binary)
			if i == 1 {
				module = metered(t, NewBudget(0, 10), binary)
			}
			memories[i], _ = module.Memory().Read(0, 16<<16)
			for j := range memories[i] {
				memories[i][j] = byte(j % 251)
			}
			_, errs[i] = module.ExportedFunction("run").Call(t.Context(), 0)
		}
		if (errs[0] == nil) != (errs[1] == nil) || !bytes.Equal(memories[0], memories[1]) {
			t.Errorf("%v: the outcomes differ: %v", c, errs)
		}
	}
}

func TestLongPathsAreChecked(t *testing.T) {
	// Branches skip nothing here, and there is no loop or call to check at.
	step := []byte{opBlock, 0x40, opLocalGet, 0, opBrIf, 0, opLocalGet, 0, opDrop, opEnd}
	b := NewBudget(100, 10)
	_, err := metered(t, b, plainProgram(append(bytes.Repeat(step, longestRun), opLocalGet, 0)...)).ExportedFunction("run").Call(t.Context(), 0)
	if !errors.Is(err, ErrFuel) {
		t.Errorf("got %v before the function returned", err)
	}
}

func TestContextStopsALoop(t *testing.T) {
	for name, loop := range map[string][]byte{
		"br":             {opLoop, 0x40, opBr, 0, opEnd},
		"br_if":          {opLoop, 0x40, opI32Const, 1, opBrIf, 0, opEnd},
		"br_table":       {opLoop, 0x40, opLocalGet, 0, opBrTable, 1, 0, 0, opEnd},
		"an outer br_if": {opLoop, 0x40, opLoop, 0x40, opI32Const, 1, opBrIf, 1, opEnd, opEnd},
		"with operands":  {opI32Const, 1, opI32Const, 2, opLoop, 1, opI32Const, 1, opBrIf, 0, opEnd, opDrop, opDrop},
	} {
		cause, b := errors.New("enough"), NewBudget(0, 10)
		ctx, cancel := context.WithCancelCause(t.Context())
		run := metered(t, b, plainProgram(append(loop, opLocalGet, 0)...)).ExportedFunction("run")
		go func() {
			for b.Used() < slice && ctx.Err() == nil { // until it is inside the loop
				runtime.Gosched()
			}
			cancel(cause)
		}()
		if _, err := run.Call(ctx, 0); !errors.Is(err, cause) {
			t.Errorf("%s: got %v", name, err)
		}
		cancel(nil)
	}
}

// A loop's variables are copied at each refill, which must keep even the bits of a signalling NaN.
func TestRefillsKeepALoopsVariables(t *testing.T) {
	const v128, vectorStore = 0x7b, 11
	bits := bytes.Repeat([]byte{1, 0, 0xa0, 0x7f, 1, 0, 0xf4, 0x7f}, 2)
	for valueType, c := range map[byte]struct{ value, store []byte }{
		i32:       {number(-7), []byte{0x36, 0, 0}},
		i64:       {appendSigned([]byte{opI64Const}, -1<<40), []byte{0x37, 0, 0}},
		0x7d:      {append([]byte{opF32Const}, bits[:4]...), []byte{0x38, 0, 0}},
		0x7c:      {append([]byte{opF64Const}, bits[:8]...), []byte{0x39, 0, 0}},
		v128:      {append([]byte{prefixVector, vectorConst}, bits...), []byte{prefixVector, vectorStore, 0, 0}},
		funcref:   {[]byte{opRefFunc, 0}, []byte{opRefIsNull, 0x36, 0, 0}},
		externref: {[]byte{opRefNull, externref}, []byte{opRefIsNull, 0x36, 0, 0}},
	} {
		// Each round swaps locals 1 and 2, of which one holds the value and one is zero.
		binary := assemble(program([]byte{1, 2, valueType}, slices.Concat(c.value, []byte{
			opLocalSet, 1, opLoop, 0x40, opLocalGet, 1, opLocalGet, 2, opLocalSet, 1, opLocalSet, 2,
			opLocalGet, 0, opI32Const, 1, opI32Sub, opLocalTee, 0, opBrIf, 0, opEnd,
			opI32Const, 0, opLocalGet, 1,
		}, c.store, []byte{opI32Const, 16, opLocalGet, 2}, c.store, number(0))...))
		var memories [2][]byte
		for i, module := range []api.Module{instantiate(t, interpreter(t), binary), metered(t, NewBudget(0, 10), binary)} {
			if _, err := module.ExportedFunction("run").Call(t.Context(), slice+1); err != nil {
				t.Fatal(err)
			}
			memories[i], _ = module.Memory().Read(0, 32)
		}
		if !bytes.Equal(memories[0], memories[1]) {
			t.Errorf("%s: got %x, want %x", typeName(valueType), memories[1], memories[0])
		}
	}
}

func TestRefused(t *testing.T) {
	with := func(id byte, content ...byte) []byte {
		sections := program([]byte{0}, opLocalGet, 0)
		sections[id] = content
		return assemble(sections)
	}
	undeclared := program([]byte{0}, opRefFunc, 0, opRefIsNull)
	undeclared[sectionExport] = nil
	var wide []byte
	for i := range uint32(20_000) {
		wide = append(appendU32(append(wide, opBlock, 0x40, opLocalGet), i), opBrIf, 0, opEnd)
	}
	for want, binary := range map[string][]byte{
		"unknown local 1":           plainProgram(opI64Const, 9, opLocalSet, 1, opLocalGet, 0),
		"unknown global 0":          plainProgram(opI64Const, 9, opGlobalSet, 0, opLocalGet, 0),
		"unknown function 1":        plainProgram(opCall, 1, opLocalGet, 0),
		"unknown label 1":           plainProgram(opLocalGet, 0, opBr, 1),
		"unknown block type 2":      plainProgram(opBlock, 2, opEnd, opLocalGet, 0),
		"unknown type 2":            plainProgram(opLocalGet, 0, opCallIndirect, 2, 0, opLocalGet, 0),
		"else without if":           plainProgram(opLoop, 0x40, opElse, opEnd, opLocalGet, 0),
		"opcode 0x12":               plainProgram(opLocalGet, 0, 0x12, 0), // return_call
		"undeclared reference":      assemble(undeclared),
		"nothing can be imported":   with(sectionImport, append(appendSized(appendSized([]byte{1}, reserved), "refill"), kindFunc, 0)...),
		"nothing can be exported":   with(sectionExport, append(appendSized([]byte{1}, reserved), kindFunc, 0)...),
		"unknown global":            with(sectionExport, 1, 1, 'g', kindGlobal, 0),
		"tables of 10000000":        with(sectionTable, appendU32([]byte{1, funcref, 0}, 10_000_000)...),
		"do not fit":                with(sectionType, 0xff, 0xff, 0xff, 0xff, 0x0f),
		"has 4294967296 locals":     assemble(program([]byte{1, 0xff, 0xff, 0xff, 0xff, 0x0f, i32}, opLocalGet, 0)),
		"too complex":               assemble(program(append(appendU32([]byte{1}, 20_000), i32), append(wide, opLocalGet, 0)...)),
		"blocks and branches":       plainProgram(bytes.Repeat([]byte{opBlock, 0x40, opEnd}, maxBlocks)...),
		"larger than 256 MiB":       make([]byte, MaxSize+1),
		"not a WebAssembly binary":  []byte("(module)"),
		"components are not suppor": []byte("\x00asm\x0d\x00\x01\x00"),
	} {
		if _, err := rewrite(binary); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// wazero would read this v128.const as another opcode and 17 more instructions.
func TestPaddedOpcodesHideNothing(t *testing.T) {
	padded := slices.Concat([]byte{prefixVector, 0x80 | vectorConst, 0}, make([]byte, 16), []byte{opDrop, opLocalGet, 0})
	if got, err := metered(t, NewBudget(0, 10), plainProgram(padded...)).ExportedFunction("run").Call(t.Context(), 7); err != nil || got[0] != 7 {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestValidate(t *testing.T) {
	for code, valid := range map[byte]bool{opI32Const: true, opI64Const: false} {
		m, err := Parse(plainProgram(code, 0))
		if err != nil {
			t.Fatal(err)
		}
		if err := m.Validate(t.Context()); (err == nil) != valid {
			t.Errorf("opcode %#x: %v", code, err)
		}
	}
}
