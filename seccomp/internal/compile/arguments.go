//go:build libseccomp

package compile

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp/internal/profile"
)

type code []unix.SockFilter

const (
	// Offsets in struct seccomp_data.
	numberOffset = 0
	archOffset   = 4
	argsOffset   = 16

	jumpAlways  = unix.BPF_JMP | unix.BPF_JA
	jumpEqual   = unix.BPF_JMP | unix.BPF_JEQ
	jumpGreater = unix.BPF_JMP | unix.BPF_JGT
	jumpAnyBit  = unix.BPF_JMP | unix.BPF_JSET
)

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func ret(v profile.Verdict) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET, K: uint32(v)}
}

// checkArguments assembles a rule's cases. libseccomp's own conditions have no
// order, no "any of these bits" and no 32-bit form, so the same rules would take
// several times the instructions.
func checkArguments(rule profile.Rule) (code, error) {
	var program code
	for _, c := range rule.Except {
		// Built from the end, so that the distance to the next case is known.
		block := code{ret(c.Verdict)}
		for i := len(c.Tests) - 1; i >= 0; i-- {
			block = append(test(c.Tests[i], uint8(len(block))), block...)
		}
		if len(block) > math.MaxUint8 {
			return nil, fmt.Errorf("%s: a case of %d instructions is too long to jump over", rule.Calls, len(block))
		}
		program = append(program, block...)
	}
	return append(program, ret(rule.Verdict)), nil
}

// test returns code that runs on if t holds, and else skips that many more.
func test(t profile.Test, skip uint8) code {
	low := uint32(argsOffset + 8*t.Arg)
	switch t.Op {
	case profile.AnyBit:
		return code{load(low), {Code: jumpAnyBit, K: t.Mask, Jf: skip}}
	case profile.NotNull:
		return code{load(low), {Code: jumpEqual, Jf: 2}, load(low + 4), {Code: jumpEqual, Jt: skip}}
	}
	program := code{load(low)}
	if t.Mask != profile.AllBits {
		program = append(program, unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND, K: t.Mask})
	}
	for i, value := range t.Values {
		program = append(program, unix.SockFilter{Code: jumpEqual, K: value, Jt: uint8(len(t.Values) - 1 - i)})
	}
	program[len(program)-1].Jf = skip
	return program
}
