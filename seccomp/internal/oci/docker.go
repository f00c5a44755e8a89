//go:build libseccomp

package oci

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// document is an OCI profile with what Docker and Podman add to it.
type document struct {
	specs.LinuxSeccomp
	Syscalls     []entry `json:"syscalls"`
	DefaultErrno string  `json:"defaultErrno"`
	// ArchMap only adds foreign ABIs, which the guard refuses.
	ArchMap json.RawMessage `json:"archMap"`
	Comment string          `json:"comment"`
}

// An entry is one of a profile's rules, with the fields that Docker and Podman add.
type entry struct {
	specs.LinuxSyscall
	Name     string    `json:"name"`
	Errno    string    `json:"errno"`
	Comment  string    `json:"comment"`
	Includes condition `json:"includes"`
	Excludes condition `json:"excludes"`
}

// A condition describes the hosts that an entry is for, or is not for.
type condition struct {
	Arches    []string `json:"arches"`
	Caps      []string `json:"caps"`
	MinKernel string   `json:"minKernel"`
}

func parse(file []byte) (document, error) {
	var doc document
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if err != nil {
		return doc, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	// A misspelt "args" would turn a narrow rule into a blanket one.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&doc); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return doc, fmt.Errorf("line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
		}
		return doc, fmt.Errorf("not a seccomp profile: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return doc, errors.New("more text follows the profile")
	}
	if doc.DefaultAction == "" {
		return doc, errors.New(`the profile has no "defaultAction"`)
	}
	return doc, nil
}

// scope says where an entry applies.
type scope int

const (
	never scope = iota
	always
	onSomeKernels
)

// dockerArches are the names in use in Docker's and Podman's profiles.
const dockerArches = `amd64 x86 x32 arm arm64 loong64 loongarch64 mips mipsle mipsel mips64 mips64n32 mipsel64 mipsel64n32
	mips3l64n32 ppc ppc64 ppc64le riscv64 s390 s390x`

// scope judges the entry's conditions for a command with no capabilities.
func (e entry) scope(arch string) (scope, error) {
	for _, name := range slices.Concat(e.Includes.Arches, e.Excludes.Arches) {
		if !slices.Contains(strings.Fields(dockerArches), name) {
			return never, fmt.Errorf("unknown architecture %q: want Docker's names, such as amd64 and arm64", name)
		}
	}
	included, err := reached(e.Includes.MinKernel, always)
	if err != nil {
		return never, err
	}
	excluded, err := reached(e.Excludes.MinKernel, never)
	if err != nil {
		return never, err
	}
	switch {
	case len(e.Includes.Caps) > 0,
		len(e.Includes.Arches) > 0 && !slices.Contains(e.Includes.Arches, arch),
		slices.Contains(e.Excludes.Arches, arch),
		excluded == always:
		return never, nil
	case included == onSomeKernels, excluded == onSomeKernels:
		return onSomeKernels, nil
	}
	return always, nil
}

// reached says which of the kernels that isolate runs on are at least minKernel.
func reached(minKernel string, ifUnset scope) (scope, error) {
	if minKernel == "" {
		return ifUnset, nil
	}
	before, after, _ := strings.Cut(minKernel, ".")
	major, majorErr := strconv.ParseUint(before, 10, 16)
	minor, minorErr := strconv.ParseUint(after, 10, 16)
	if majorErr != nil || minorErr != nil {
		return never, fmt.Errorf("minKernel %q is not of the form 5.15", minKernel)
	}
	if oldest := []uint64{5, 15}; slices.Compare([]uint64{major, minor}, oldest) <= 0 {
		return always, nil
	}
	return onSomeKernels, nil
}

const maxErrno = 4095

// errnoOf prefers Podman's name or number in a string to OCI's number, as Podman does.
func errnoOf(name string, number *uint) (*uint, error) {
	if name == "" {
		return number, nil
	}
	for n := range uint(maxErrno + 1) {
		if name == unix.ErrnoName(syscall.Errno(n)) || name == strconv.Itoa(int(n)) {
			return &n, nil
		}
	}
	return nil, fmt.Errorf("unknown errno %q", name)
}
