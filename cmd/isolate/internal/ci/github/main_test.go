package github

import (
	"errors"
	"flag"
	"os"
	"testing"
)

// The command line, which is parsed later, can choose another seed.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "9"), flag.Set("rapid.checks", "1000"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}
