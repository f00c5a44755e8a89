package nsinit

import (
	"errors"
	"os"
	"testing"

	"github.com/isolate/isolate/seccomp"
)

func TestTheCallersKeyringIsKeptFromACustomProfile(t *testing.T) {
	builtin, err := seccomp.Builtin("default")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		own     bool
		filters seccomp.Filters
		want    error
	}{{true, seccomp.Filters{}, nil}, {false, builtin, nil}, {false, seccomp.Filters{}, errSharedKeyring}} {
		pid1, err := Start(func() (*os.File, error) { return nil, errors.ErrUnsupported })
		if err != nil {
			t.Fatal(err)
		}
		if !pid1.ownKeyring {
			t.Error("PID 1 joined no keyring")
		}
		pid1.ownKeyring = c.own // a full quota would disturb the user's other processes
		pid1.Setup(&Spec{Filters: c.filters, Mounts: []Mount{{Kind: Proc, Target: "/proc"}, {Kind: Device, Source: "/dev/null", Target: "/dev/null"}}})
		if err := pid1.Ready(); !errors.Is(err, c.want) {
			t.Errorf("with its own keyring %v: %v, want %v", c.own, err, c.want)
		}
		pid1.Close()
	}
}
