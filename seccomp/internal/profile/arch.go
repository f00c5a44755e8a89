package profile

import (
	_ "embed" // for numbers.txt
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// The numbers are our own table because libseccomp's ends with its release: a
// rule for a newer call, fchmodat2 say, would vanish from the output.
//
//go:embed numbers.txt
var numbers string

// Arch is an architecture that isolate runs on.
type Arch struct {
	Name    string // as Go and Docker call it
	Audit   uint32 // as a filter sees it
	Numbers map[string]uint32
}

// Arches returns every architecture, in the order of numbers.txt's columns.
var Arches = sync.OnceValue(func() []Arch {
	arches := []Arch{
		{"amd64", unix.AUDIT_ARCH_X86_64, map[string]uint32{}},
		{"arm64", unix.AUDIT_ARCH_AARCH64, map[string]uint32{}},
	}
	for line := range strings.Lines(numbers) {
		fields := strings.Fields(line)
		if fields[0] == "#" {
			continue
		}
		for i, field := range fields[1:] {
			if field == "-" {
				continue
			}
			nr, err := strconv.ParseUint(field, 10, 32)
			if err != nil {
				panic("numbers.txt: " + err.Error())
			}
			arches[i].Numbers[fields[0]] = uint32(nr)
		}
	}
	return arches
})

// FindArch returns the architecture of that name.
func FindArch(name string) (Arch, error) {
	for _, arch := range Arches() {
		if arch.Name == name {
			return arch, nil
		}
	}
	return Arch{}, fmt.Errorf("unknown architecture %q: want amd64 or arm64", name)
}

// Known reports whether any architecture has the call.
func Known(call string) bool {
	return slices.ContainsFunc(Arches(), func(arch Arch) bool {
		_, ok := arch.Numbers[call]
		return ok
	})
}
