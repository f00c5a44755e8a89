//go:build libseccomp

package compile

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp/internal/profile"
)

// code is a run of BPF instructions.
type code []unix.SockFilter

const (
	// Offsets in struct seccomp_data.
	numberOffset = 0
	archOffset   = 4
	argsOffset   = 16

	jumpAlways  = unix.BPF_JMP | unix.BPF_JA
	jumpEqual   = unix.BPF_JMP | unix.BPF_JEQ
	jumpGreater = unix.BPF_JMP | unix.BPF_JGT
	jumpAtLeast = unix.BPF_JMP | unix.BPF_JGE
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
	if wide, ok := t.(profile.Wide); ok {
		return testWide(wide, skip)
	}
	return testWord(t.(profile.Word), skip)
}

func testWord(t profile.Word, skip uint8) code {
	low := uint32(argsOffset + 8*t.Arg)
	if t.OneOf == nil {
		return code{load(low), {Code: jumpAnyBit, K: t.Mask, Jf: skip}}
	}
	program := loadMasked(low, t.Mask)
	for i, value := range t.OneOf {
		program = append(program, unix.SockFilter{Code: jumpEqual, K: value, Jt: uint8(len(t.OneOf) - 1 - i)})
	}
	program[len(program)-1].Jf = skip
	return program
}

func testWide(t profile.Wide, skip uint8) code {
	yes, no := uint8(0), skip
	if t.Not {
		yes, no = no, yes
	}
	jump := [...]uint16{profile.Equal: jumpEqual, profile.Above: jumpGreater, profile.AtLeast: jumpAtLeast}[t.Relation]
	offset := uint32(argsOffset + 8*t.Arg)
	low := append(loadMasked(offset, uint32(t.Mask)), unix.SockFilter{Code: jump, K: uint32(t.Value), Jt: yes, Jf: no})

	// The high halves decide unless they are equal.
	high, rest := loadMasked(offset+4, uint32(t.Mask>>32)), uint8(len(low))
	if t.Relation != profile.Equal {
		high = append(high, unix.SockFilter{Code: jumpGreater, K: uint32(t.Value >> 32), Jt: 1 + rest + yes})
	}
	high = append(high, unix.SockFilter{Code: jumpEqual, K: uint32(t.Value >> 32), Jf: rest + no})
	return append(high, low...)
}

func loadMasked(offset, mask uint32) code {
	if mask == math.MaxUint32 {
		return code{load(offset)}
	}
	return code{load(offset), {Code: unix.BPF_ALU | unix.BPF_AND, K: mask}}
}
