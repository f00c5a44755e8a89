package passfd

import (
	"errors"
	"io"
	"testing"

	"golang.org/x/sys/unix"
)

func TestReceive(t *testing.T) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(ends[0])
	send := func(rights []byte) error { return unix.Sendmsg(ends[1], []byte{0}, rights, nil, 0) }
	if err := errors.Join(send(nil), send(unix.UnixRights(ends[0])), unix.Close(ends[1])); err != nil {
		t.Fatal(err)
	}
	if fd, err := Receive(ends[0]); fd != -1 || err != nil {
		t.Errorf("a bare message gives %d, %v", fd, err)
	}
	var sent, got unix.Stat_t
	fd, err := Receive(ends[0])
	if err := errors.Join(err, unix.Fstat(ends[0], &sent), unix.Fstat(fd, &got), unix.Close(fd)); err != nil || got.Ino != sent.Ino {
		t.Errorf("got inode %d, want %d: %v", got.Ino, sent.Ino, err)
	}
	if _, err := Receive(ends[0]); !errors.Is(err, io.EOF) {
		t.Errorf("the end gives %v", err)
	}
}
