// Package passfd receives descriptors over Unix sockets.
package passfd

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// Receive reads a message of one byte, and returns the descriptor that came with
// it, or -1 if none did. At the end of the stream the error is [io.EOF].
func Receive(socket int) (int, error) {
	control := make([]byte, unix.CmsgLen(4)) // with no room for a second one
	for {
		n, size, flags, _, err := unix.Recvmsg(socket, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return -1, err
		case n == 0:
			return -1, io.EOF
		case size == 0 && flags&unix.MSG_CTRUNC != 0:
			return -1, unix.EMFILE
		case size == 0:
			return -1, nil
		}
		messages, err := unix.ParseSocketControlMessage(control[:size])
		if err != nil {
			return -1, err
		}
		fds, err := unix.ParseUnixRights(&messages[0])
		if err != nil {
			return -1, err
		}
		return fds[0], nil
	}
}
