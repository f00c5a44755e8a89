//go:build libseccomp

// Package compile turns profiles into BPF with libseccomp.
package compile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp/internal/bpffile"
	"github.com/isolate/isolate/seccomp/internal/profile"
)

// branch is one libseccomp rule, for a number of the target architecture.
type branch struct {
	nr         uint32
	action     libseccomp.ScmpAction
	conditions []libseccomp.ScmpCondition
}

// tree returns libseccomp's binary tree for the branches. It expects the call's
// number in the accumulator, and does not check the architecture.
//
// For another architecture than its own, libseccomp translates each number by
// way of its name, and fails on calls newer than itself. So it is told that the
// numbers are native, and its check of the architecture is cut off.
func tree(otherwise libseccomp.ScmpAction, branches []branch) (code, error) {
	filter, err := libseccomp.NewFilter(otherwise)
	if err != nil {
		return nil, err
	}
	defer filter.Release()
	const binaryTree = 2
	// With no rule there is no tree, and libseccomp fails to build one.
	if len(branches) > 0 {
		if err := filter.SetOptimize(binaryTree); err != nil {
			return nil, err
		}
	}
	for _, b := range branches {
		if err := filter.AddRuleConditionalExact(libseccomp.ScmpSyscall(b.nr), b.action, b.conditions); err != nil {
			return nil, fmt.Errorf("system call %d: %w", b.nr, err)
		}
	}
	program, err := export(filter)
	if err != nil {
		return nil, err
	}
	return cutArchCheck(program)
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

func cutArchCheck(program code) (code, error) {
	if len(program) < 3 || program[0] != load(archOffset) || program[1].Code != jumpEqual || program[1].Jt != 0 {
		return nil, errors.New("this libseccomp starts its programs in a way that the generator does not know")
	}
	program = program[2:]
	const x32Bit = 0x40000000
	if len(program) > 3 && program[0] == load(numberOffset) && program[1].K == x32Bit && program[2].K == profile.AllBits {
		return program[3:], nil
	}
	if program[0] == load(numberOffset) {
		return program[1:], nil
	}
	return program, nil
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
