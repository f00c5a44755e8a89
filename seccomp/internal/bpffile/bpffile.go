// Package bpffile reads and writes the file that holds a compiled custom profile.
//
//	offset  size
//	0       8     "ISOLBPF\x00"
//	8       2     format version, little endian
//	10      2     number of instructions, little endian
//	12      12    architecture as Go names it, padded with zeros
//	24      8×n   struct sock_filter, little endian
package bpffile

import (
	"bytes"
	"errors"
	"strconv"
)

// MaxInstructions is the most that the kernel takes in one program.
const MaxInstructions = 4096

const (
	magic           = "ISOLBPF\x00"
	version         = 1
	versionAt       = 8
	countAt         = 10
	archAt          = 12
	headerSize      = 24
	instructionSize = 8

	howToCompile = "\n  compile it, in a clone of isolate, with: go run -tags libseccomp ./seccomp/generate -o profile.bpf profile.json"
)

// Encode puts the header before a program.
func Encode(program []byte, arch string) []byte {
	count := len(program) / instructionSize
	file := make([]byte, headerSize, headerSize+len(program))
	copy(file, magic)
	file[versionAt] = version
	file[countAt], file[countAt+1] = byte(count), byte(count>>8)
	copy(file[archAt:], arch)
	return append(file, program...)
}

// Decode returns a copy of the program in file, which must be for arch.
func Decode(file []byte, arch string) ([]byte, error) {
	switch {
	case len(file) == 0:
		return nil, errors.New("the seccomp profile is empty")
	case looksLikeJSON(file):
		return nil, errors.New("the seccomp profile is JSON, and isolate takes it compiled" + howToCompile)
	case !bytes.HasPrefix(file, []byte(magic)[:min(len(file), len(magic))]):
		return nil, errors.New("not a seccomp profile from isolate's generator: start from an OCI (Docker) JSON profile" + howToCompile)
	case len(file) < headerSize:
		return nil, errors.New("the seccomp profile is cut short in its header")
	}
	if got := uint16At(file, versionAt); got != version {
		return nil, errors.New("the seccomp profile has format version " + strconv.Itoa(got) + ", and this isolate reads version " + strconv.Itoa(version))
	}
	if got := string(bytes.TrimRight(file[archAt:headerSize], "\x00")); got != arch {
		return nil, errors.New("the seccomp profile is for " + strconv.Quote(got) + ": compile it with -arch " + arch)
	}
	count := uint16At(file, countAt)
	if count == 0 || count > MaxInstructions {
		return nil, errors.New("the seccomp profile has " + strconv.Itoa(count) + " instructions, and the kernel takes 1 to " + strconv.Itoa(MaxInstructions))
	}
	if want := headerSize + count*instructionSize; len(file) != want {
		return nil, errors.New("the seccomp profile is cut short or damaged: it has " + strconv.Itoa(len(file)) + " bytes, and its header says " + strconv.Itoa(want))
	}
	return bytes.Clone(file[headerSize:]), nil
}

func uint16At(b []byte, at int) int { return int(b[at]) | int(b[at+1])<<8 }

// looksLikeJSON skips white space and the byte order marks of UTF-8 and UTF-16.
func looksLikeJSON(file []byte) bool {
	for _, b := range file {
		switch b {
		case ' ', '\t', '\r', '\n', 0, 0xef, 0xbb, 0xbf, 0xfe, 0xff:
		default:
			return b == '{'
		}
	}
	return false
}
