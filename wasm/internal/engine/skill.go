package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/tetratelabs/wazero/api"

	"github.com/isolate/isolate/report"
)

const maxLogLine = 4 << 10

// What host functions cost in fuel. A guest is charged for the bytes that it sends
// and those that it gets.
const (
	logCost      = 100
	callCost     = 1000
	brokerCost   = 10_000 // beyond callCost, for a call that leaves the sandbox
	bytesPerFuel = 16
)

func (in *instance) execute(ctx context.Context, module api.Module) error {
	input := in.job.Input
	if input == nil {
		input = []byte("{}")
	}
	pointer, err := in.place(ctx, module, input)
	if err != nil {
		return err
	}
	packed, err := module.ExportedFunction("execute").Call(ctx, uint64(pointer), uint64(len(input)))
	if err != nil {
		return err
	}
	result, err := in.bytesAt(module, "the result", packed[0]>>32, packed[0])
	switch {
	case err != nil:
		return err
	case len(result) > MaxMessage:
		return Failf(ABI, "the result has %d bytes: the limit is 1 MiB", len(result))
	case !json.Valid(result) || !utf8.Valid(result):
		return Failf(ABI, "the result is not JSON: %.80q", result)
	}
	return in.print(string(bytes.TrimSpace(result)) + "\n")
}

// bytesAt returns a part of the guest's memory, not a copy of it.
func (in *instance) bytesAt(module api.Module, what string, pointer, length uint64) ([]byte, error) {
	memory := module.ExportedMemory("memory")
	if in.module.Export("memory") != "memory" {
		return nil, Failf(ABI, `the module must export "memory"`)
	}
	content, ok := memory.Read(uint32(pointer), uint32(length))
	if !ok {
		return nil, Failf(ABI, "%s is out of bounds: %d bytes at %d, in a memory of %d", what, uint32(length), uint32(pointer), memory.Size())
	}
	return content, nil
}

// place copies content to where the guest's alloc says.
func (in *instance) place(ctx context.Context, module api.Module, content []byte) (uint32, error) {
	if err := in.requireExports("alloc", "func(i32) i32"); err != nil {
		return 0, Failf(ABI, "%v", err)
	}
	in.allocating = true
	pointer, err := module.ExportedFunction("alloc").Call(ctx, uint64(len(content)))
	in.allocating = false
	if err != nil {
		return 0, err
	}
	space, err := in.bytesAt(module, "what alloc returned", pointer[0], uint64(len(content)))
	copy(space, content)
	return uint32(pointer[0]), err
}

func (in *instance) hostLog(ctx context.Context, module api.Module, stack []uint64) {
	text, err := in.bytesAt(module, "host_log's message", stack[1], stack[2])
	if err != nil {
		panic(err)
	}
	text = text[:min(len(text), maxLogLine)]
	in.budget.Charge(ctx, logCost+int64(len(text)/bytesPerFuel))
	levels := [...]string{"trace", "debug", "info", "warn", "error"}
	line := "[" + levels[min(uint32(stack[0]), 4)] + "] " + report.Printable(string(text))
	if len(line) >= maxLogLine {
		line = strings.ToValidUTF8(line[:maxLogLine-len("...\n")], "") + "..."
	}
	_, _ = io.WriteString(in.Stderr, line+"\n") // the guest has no way to hear of it
}

func (in *instance) hostCall(ctx context.Context, module api.Module, stack []uint64) {
	if in.allocating {
		panic(Failf(ABI, "alloc called host_call, whose reply needs alloc"))
	}
	text, err := in.bytesAt(module, "host_call's request", stack[0], stack[1])
	if err != nil {
		panic(err)
	}
	in.budget.Charge(ctx, callCost+int64(min(len(text), MaxMessage)/bytesPerFuel))
	reply := in.answer(ctx, text)
	in.budget.Charge(ctx, int64(len(reply)/bytesPerFuel))
	pointer, err := in.place(ctx, module, reply)
	if err != nil {
		panic(err)
	}
	stack[0] = uint64(pointer)<<32 | uint64(len(reply))
}
