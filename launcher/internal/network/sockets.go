package network

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/passfd"
)

// A socketSupply gets sockets from PID 1, over the channel of an nsinit.Network.
type socketSupply struct {
	ours, theirs *os.File
	// ready is closed when the sockets that PID 1 sends unasked have been taken.
	ready      chan struct{}
	requesting sync.Mutex
}

func newSocketSupply() (*socketSupply, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("socketpair: %w", err)
	}
	err = unix.SetNonblock(fds[0], true)
	s := &socketSupply{ours: os.NewFile(uintptr(fds[0]), "network"), theirs: os.NewFile(uintptr(fds[1]), "network"), ready: make(chan struct{})}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *socketSupply) close() {
	s.ours.Close()
	s.theirs.Close()
}

// receive returns the next message's socket, which may be nil.
func (s *socketSupply) receive() (*os.File, error) {
	raw, err := s.ours.SyscallConn()
	if err != nil {
		return nil, io.EOF
	}
	var socket int
	closed := raw.Read(func(fd uintptr) bool {
		socket, err = passfd.Receive(int(fd))
		return !errors.Is(err, unix.EAGAIN)
	})
	if closed != nil {
		return nil, io.EOF
	} else if socket < 0 {
		return nil, err
	}
	return os.NewFile(uintptr(socket), "sandbox socket"), nil
}

// request returns a new TCP socket in the sandbox.
func (s *socketSupply) request(family int) (*os.File, error) {
	<-s.ready
	s.requesting.Lock()
	defer s.requesting.Unlock()
	if _, err := s.ours.Write([]byte{byte(family)}); err != nil {
		return nil, err
	}
	socket, err := s.receive()
	if err == nil && socket == nil {
		err = unix.EAFNOSUPPORT
	}
	return socket, err
}
