//go:build libseccomp

// Package compile turns profiles into BPF with libseccomp.
package compile

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"

	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp/internal/bpffile"
	"github.com/isolate/isolate/seccomp/internal/profile"
)

// branch sends a number of the target architecture to "return TRACE(leaf)".
type branch struct {
	nr   uint32
	leaf int16
}

// tree returns libseccomp's binary tree for the sorted branches. It allows other
// numbers, expects the number in the accumulator, and does not check the ABI.
//
// For another architecture than its own, libseccomp translates each number by
// way of its name, and fails on calls newer than itself. So it is told that the
// numbers are native, and its check of the architecture is cut off.
func tree(branches []branch) (code, error) {
	if len(branches) == 0 {
		return code{ret(profile.Allow)}, nil
	}
	filter, err := libseccomp.NewFilter(libseccomp.ActAllow)
	if err != nil {
		return nil, err
	}
	defer filter.Release()
	const binaryTree = 2
	if err := filter.SetOptimize(binaryTree); err != nil {
		return nil, err
	}
	for _, b := range branches {
		if err := filter.AddRuleExact(libseccomp.ScmpSyscall(b.nr), libseccomp.ActTrace.SetReturnCode(b.leaf)); err != nil {
			return nil, fmt.Errorf("system call %d: %w", b.nr, err)
		}
	}
	program, err := export(filter)
	if err != nil {
		return nil, err
	}
	program = cutArchCheck(program)
	return program, verify(program, branches)
}

// export goes through a file because ExportBPFMem needs libseccomp 2.6.
func export(filter *libseccomp.ScmpFilter) (code, error) {
	fd, err := unix.MemfdCreate("bpf", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "bpf")
	defer file.Close()
	if err := filter.ExportBPF(file); err != nil {
		return nil, err
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	program := make(code, size/unix.SizeofSockFilter)
	return program, binary.Read(io.NewSectionReader(file, 0, size), binary.NativeEndian, program)
}

// cutArchCheck follows a native call through libseccomp's checks of the ABI,
// whose layout varies with the host and the program's length, and returns the rest.
func cutArchCheck(program code) code {
	const x32Bit = 0x40000000
	for {
		first, skip := program[0], 0
		switch {
		case first == load(archOffset):
			skip = 1 + int(program[1].Jt)
		case first.Code == jumpAtLeast && first.K == x32Bit:
			skip = int(first.Jf)
		case first.Code == jumpAlways:
			skip = int(first.K)
		case first != load(numberOffset):
			return program
		}
		program = program[1+skip:]
	}
}

// verify walks the tree for each number up to the last branch's, and one more.
// The cut rests on how libseccomp lays out a program, which it does not promise.
func verify(program code, branches []branch) error {
	for nr := uint32(0); ; nr++ {
		want := ret(profile.Allow)
		last := len(branches) == 0
		if !last && branches[0].nr == nr {
			want, branches = ret(unix.SECCOMP_RET_TRACE|profile.Verdict(branches[0].leaf)), branches[1:]
		}
		if walk(program, nr) != want {
			return fmt.Errorf("this libseccomp's program misjudges system call %d", nr)
		}
		if last {
			return nil
		}
	}
}

// walk returns the first instruction on nr's path that is not part of a tree.
func walk(program code, nr uint32) unix.SockFilter {
	for {
		first, skip := program[0], 0
		switch {
		case first.Code == jumpEqual && nr == first.K, first.Code == jumpGreater && nr > first.K:
			skip = int(first.Jt)
		case first.Code == jumpEqual, first.Code == jumpGreater:
			skip = int(first.Jf)
		case first.Code == jumpAlways:
			skip = int(first.K)
		case first != load(numberOffset):
			return first
		}
		program = program[1+skip:]
	}
}

// link puts our own check of the ABI before body. Numbers above highest, and so
// all of x32's, get ENOSYS.
func link(arch profile.Arch, highest uint32, body code) ([]byte, error) {
	program := slices.Concat(code{
		load(archOffset),
		{Code: jumpEqual, K: arch.Audit, Jt: 1},
		// A program whose every call failed could not even exit.
		ret(profile.Kill),
		load(numberOffset),
		{Code: jumpGreater, K: highest, Jf: 1},
		ret(profile.Absent),
	}, body)
	if len(program) > bpffile.MaxInstructions {
		return nil, fmt.Errorf("the profile needs %d instructions, and the kernel takes %d", len(program), bpffile.MaxInstructions)
	}
	return binary.Append(nil, binary.LittleEndian, program)
}
