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
		if err := pid1.await(); err != nil || pid1.keyring == 0 {
			t.Errorf("PID 1 joined no keyring: %v", err)
		}
		if !c.own {
			pid1.keyring = 0 // a full quota would disturb the user's other processes
		}
		err = pid1.Setup(&Spec{Filters: c.filters, Mounts: []Mount{{Kind: Proc, Target: "/proc"}}})
		if !errors.Is(err, c.want) {
			t.Errorf("with its own keyring %v: %v, want %v", c.own, err, c.want)
		}
		pid1.Close()
	}
}
