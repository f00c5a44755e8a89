package main

// scripts/test adds this file to a copy of cmd/isolate when it builds with -cover.
//
// Go reads GOCOVERDIR in the first init function of package main, and warns on stderr
// if it is not set. Tests clear the environment and assert on stderr, so the binary
// sets the variable for itself just before that, and removes it just after. The name
// of this file makes its init function the last.

import (
	"os"

	"golang.org/x/sys/unix"
)

// coverageFolder is where the counters go. The linker sets it.
var coverageFolder string

var stderrBeforeCoverage = prepareForCoverage()

// prepareForCoverage returns the real stderr, which it takes away to silence the
// warning. A process that cannot write to the folder, as in a sandbox, is not counted.
func prepareForCoverage() *os.File {
	if unix.Access(coverageFolder, unix.W_OK) == nil {
		os.Setenv("GOCOVERDIR", coverageFolder)
	}
	stderr := os.Stderr
	os.Stderr = nil
	return stderr
}

func init() {
	os.Stderr = stderrBeforeCoverage
	os.Unsetenv("GOCOVERDIR")
}
