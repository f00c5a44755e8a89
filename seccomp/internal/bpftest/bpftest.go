// Package bpftest runs seccomp programs in tests, for any architecture.
package bpftest

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp/internal/profile"
)

// Args are a call's registers.
type Args = [6]uint64

// Stack is the filters of one process, in the order of loading.
type Stack []*bpf.VM

// Load checks the programs and stacks them.
func Load(t testing.TB, programs ...[]byte) Stack {
	t.Helper()
	var stack Stack
	for _, program := range programs {
		raw := make([]bpf.RawInstruction, len(program)/unix.SizeofSockFilter)
		if _, err := binary.Decode(program, binary.LittleEndian, raw); err != nil {
			t.Fatal(err)
		}
		instructions, _ := bpf.Disassemble(raw) // NewVM and Run refuse what is left raw
		vm, err := bpf.NewVM(instructions)
		if err != nil {
			t.Fatal(err)
		}
		stack = append(stack, vm)
	}
	return stack
}

// Judge returns the strictest verdict, and the latest filter's among equals, as
// the kernel does.
func (s Stack) Judge(audit, nr uint32, args Args) profile.Verdict {
	// The VM reads words big endian, as from a packet.
	data := binary.BigEndian.AppendUint32(nil, nr)
	data = binary.BigEndian.AppendUint32(data, audit)
	data = binary.BigEndian.AppendUint64(data, 0)
	for _, arg := range args {
		data = binary.BigEndian.AppendUint64(data, arg<<32|arg>>32)
	}
	rank := func(v profile.Verdict) int32 { return int32(v & unix.SECCOMP_RET_ACTION_FULL) }
	verdict := profile.Allow
	for _, vm := range slices.Backward(s) {
		result, err := vm.Run(data)
		if err != nil {
			panic(err)
		}
		if v := profile.Verdict(result); rank(v) < rank(verdict) {
			verdict = v
		}
	}
	return verdict
}
