package main

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Package early calls nsinit before these are initialised, and in PID 1 they never are.
var usableUninitialised = []string{
	"unicode",                             // only its maps from names to tables
	"reflect",                             // only shortcuts for bytes and strings
	"golang.org/x/sys/unix",               // only the record of Mmap
	module + "nsinit/internal/pid1",       // only the call that early makes too
	module + "nsinit/internal/supervisor", // the same
}

func TestWhatRunsEarlyNeedsNoInitialisation(t *testing.T) {
	imports, err := exec.Command("go", "list", "-deps", module+"nsinit").Output()
	if err != nil {
		t.Fatal(err)
	}
	self := exec.Command(os.Args[0], "-test.run=^$")
	self.Env = append(os.Environ(), "GODEBUG=inittrace=1")
	trace, err := self.CombinedOutput()
	_, late, found := strings.Cut(string(trace), "init "+module+"cmd/isolate/internal/early ")
	if err != nil || !found {
		t.Fatalf("package early is not in the trace: %v\n%s", err, trace)
	}
	var uninitialised []string
	for name := range strings.FieldsSeq(string(imports)) {
		if strings.Contains(late, "init "+name+" ") {
			uninitialised = append(uninitialised, name)
		}
	}
	if !slices.Equal(uninitialised, usableUninitialised) {
		t.Errorf("of what nsinit needs, these are initialised after package early has run: %v", uninitialised)
	}
}
