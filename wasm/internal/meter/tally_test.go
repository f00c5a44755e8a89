package meter

import (
	"context"
	"slices"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

// tallied is the plainest way to count fuel, to hold the rewriter to: it adds each
// operator's cost to a global just before the operator, and changes nothing else.
func tallied(t testing.TB, binary []byte) []byte {
	t.Helper()
	m, err := Parse(binary)
	if err != nil {
		t.Fatal(err)
	}
	total, length := uint32(m.globals), uint32(m.globals+1)
	global := func(out []byte, op byte, index uint32) []byte { return appendU32(append(out, op), index) }
	add := func(out []byte) []byte {
		return global(append(global(out, opGlobalGet, total), opI64Add), opGlobalSet, total)
	}
	code := appendU32(nil, uint32(len(m.bodies)))
	for _, r := range m.bodies {
		start := r.pos
		for range r.u32() {
			r.u32()
			r.byte()
		}
		out := add(append(slices.Clone(r.since(start)), opI64Const, 1))
		for d := (decoder{reader: r, module: m, locals: maxLocals}); r.more(); {
			start = r.pos
			d.next(maxBlocks)
			if !slices.Contains([]byte{0x00, 0x01, 0x02, 0x03, 0x05, 0x0b, 0x0f, 0x1a}, d.op) {
				out = add(append(out, opI64Const, 1))
			}
			if d.op == prefixMisc && slices.Contains([]uint32{8, 10, 11, 12, 14, 15, 17}, d.sub) {
				out = global(global(out, opGlobalSet, length), opGlobalGet, length)
				out = add(append(global(out, opGlobalGet, length), opI64ExtendU))
			}
			out = append(out, r.since(start)...)
		}
		code = appendSized(code, out)
	}
	var sections [sectionDataCount + 1][]byte
	for _, section := range m.original[1:] {
		r := reader{section, 1, len(section), &err}
		sections[section[0]] = r.bytes(r.u32())
	}
	sections[sectionCode] = code
	sections[sectionGlobal] = extend(sections[sectionGlobal], 2, []byte{i64, 1, opI64Const, 0, opEnd, i32, 1, opI32Const, 0, opEnd})
	sections[sectionExport] = extend(sections[sectionExport], 1, global(appendSized(nil, "tally"), kindGlobal, total))
	return assemble(sections)
}

func assemble(sections [sectionDataCount + 1][]byte) []byte {
	out := []byte(header)
	for _, id := range sectionOrder {
		if sections[id] != nil {
			out = appendSized(append(out, id), sections[id])
		}
	}
	return out
}

func rewrite(binary []byte) ([]byte, error) {
	m, err := Parse(binary)
	if err != nil {
		return nil, err
	}
	return m.Rewrite()
}

func interpreter(t testing.TB) wazero.Runtime {
	r := wazero.NewRuntimeWithConfig(context.Background(), wazero.NewRuntimeConfigInterpreter())
	t.Cleanup(func() { r.Close(context.Background()) })
	return r
}

func linked(t testing.TB, b *Budget) wazero.Runtime {
	r := wazero.NewRuntime(context.Background())
	t.Cleanup(func() { r.Close(context.Background()) })
	if err := b.Link(context.Background(), r); err != nil {
		t.Fatal(err)
	}
	return r
}

func instantiate(t testing.TB, r wazero.Runtime, binary []byte) api.Module {
	t.Helper()
	module, err := r.InstantiateWithConfig(context.Background(), binary, wazero.NewModuleConfig().WithStartFunctions())
	if err != nil {
		t.Fatal(err)
	}
	return module
}

func metered(t testing.TB, b *Budget, binary []byte) api.Module {
	t.Helper()
	rewritten, err := rewrite(binary)
	if err != nil {
		t.Fatal(err)
	}
	return instantiate(t, linked(t, b), rewritten)
}
