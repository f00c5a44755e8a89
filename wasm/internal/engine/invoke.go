package engine

import (
	"context"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/tetratelabs/wazero/api"
)

// arguments parses the job's arguments by the types of the function to invoke.
func (p *Program) arguments() ([]uint64, *Error) {
	name, texts := p.job.Invoke, p.job.Args[1:]
	signature, isFunction := strings.CutPrefix(p.module.Export(name), "func")
	if !isFunction {
		return nil, Failf(Interface, "the module exports no function %q\n  list its exports with: isolate wasm inspect MODULE", name)
	}
	if strings.Contains(signature, "v128") || strings.Contains(signature, "ref") {
		return nil, Failf(Interface, "%s%s takes or returns something other than numbers", name, signature)
	}
	params, _, _ := strings.Cut(signature[1:], ")")
	types := strings.Fields(strings.ReplaceAll(params, ",", ""))
	if len(texts) != len(types) {
		return nil, Failf(Interface, "%s%s was given %d arguments", name, signature, len(texts))
	}
	values := make([]uint64, len(types))
	for i, t := range types {
		var ok bool
		if values[i], ok = parseNumber(string(texts[i]), t); !ok {
			return nil, Failf(Interface, "argument %d of %s: %.80q is not an %s", i+1, name, texts[i], t)
		}
	}
	return values, nil
}

// parseNumber takes an integer with or without a sign, in decimal or after 0x.
func parseNumber(text, valueType string) (uint64, bool) {
	bits, _ := strconv.Atoi(valueType[1:])
	if valueType[0] == 'f' {
		f, err := strconv.ParseFloat(text, bits)
		if bits == 32 {
			return api.EncodeF32(float32(f)), err == nil
		}
		return api.EncodeF64(f), err == nil
	}
	base := 10 // not 0, to which 010 is eight
	if strings.HasPrefix(strings.TrimLeft(text, "+-"), "0x") {
		base = 0
	}
	if n, err := strconv.ParseInt(text, base, bits); err == nil {
		return uint64(n) & (1<<bits - 1), true
	}
	n, err := strconv.ParseUint(text, base, bits)
	return n, err == nil
}

func formatNumber(value uint64, t api.ValueType) string {
	f, bits := api.DecodeF64(value), 64
	switch t {
	case api.ValueTypeI32:
		return fmt.Sprint(int32(value))
	case api.ValueTypeI64:
		return fmt.Sprint(int64(value))
	case api.ValueTypeF32:
		f, bits = float64(api.DecodeF32(value)), 32
	}
	if size := math.Abs(f); size >= 1e21 || size < 1e-7 {
		return strconv.FormatFloat(f, 'g', -1, bits)
	}
	return strconv.FormatFloat(f, 'f', -1, bits)
}

func (in *instance) invoke(ctx context.Context, module api.Module) error {
	args, _ := in.arguments() // chooseKind has checked them
	function := module.ExportedFunction(in.job.Invoke)
	results, err := function.Call(ctx, args...)
	if err != nil {
		return err
	}
	var out strings.Builder
	for i, t := range function.Definition().ResultTypes() {
		out.WriteString(formatNumber(results[i], t) + "\n")
	}
	return in.print(out.String())
}

// print writes the guest's result, unless it was paid for with fuel it did not have.
func (in *instance) print(result string) error {
	if err := in.budget.Settle(); err != nil {
		return err
	}
	if _, err := io.WriteString(in.Stdout, result); err != nil {
		return fmt.Errorf("write the result: %w", err)
	}
	return nil
}
