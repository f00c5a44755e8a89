package fusefs

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheDeviceNeverTakesAStandardStreamsNumber(t *testing.T) {
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(sockets[0])
	defer unix.Close(sockets[1])
	stdin, err := unix.Dup(0)
	if err = errors.Join(err, unix.Sendmsg(sockets[1], []byte{0}, unix.UnixRights(stdin), nil, 0)); err != nil {
		t.Fatal(err)
	}
	defer unix.Close(stdin)
	unix.Close(0)
	device, err := receive(sockets[0])
	if err = errors.Join(err, unix.Dup3(stdin, 0, 0)); err != nil || device < 3 {
		t.Fatalf("got the descriptor %d: %v", device, err)
	}
	unix.Close(device)
}
