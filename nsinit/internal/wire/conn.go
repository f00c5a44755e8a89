package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	headerSize = 4
	maxMessage = 256 << 20
	maxFiles   = 253 // the kernel's SCM_MAX_FD
)

// Conn carries messages over a Unix stream socket. Any goroutine may send; one
// may receive.
type Conn struct {
	file    *os.File
	raw     syscall.RawConn
	sending sync.Mutex
	control []byte
}

// NewConn takes over fd, which must not block.
func NewConn(fd int) (*Conn, error) {
	f := os.NewFile(uintptr(fd), "sandbox socket")
	raw, err := f.SyscallConn()
	if err != nil {
		f.Close()
		return nil, err
	}
	return &Conn{file: f, raw: raw, control: make([]byte, unix.CmsgSpace(4*maxFiles))}, nil
}

// Close makes both ends' pending and later calls fail.
func (c *Conn) Close() error { return c.file.Close() }

// HangUp has the other end read the end of the stream. Its answers still arrive.
func (c *Conn) HangUp() {
	_ = c.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) }) // if it is closed, that has done the same
}

// Send writes m. Its files remain the caller's.
func (c *Conn) Send(m *Message) error {
	out := codec{data: make([]byte, headerSize, 512)}
	codeMessage(&out, m)
	size := len(out.data) - headerSize
	if size > maxMessage {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", size, maxMessage)
	}
	binary.LittleEndian.PutUint32(out.data, uint32(size))
	rights, err := rightsOf(out.files)
	if err != nil {
		return err
	}
	defer runtime.KeepAlive(out.files)

	c.sending.Lock()
	defer c.sending.Unlock()
	var sendErr error
	err = c.raw.Write(func(fd uintptr) bool {
		for len(out.data) > 0 && sendErr == nil {
			n, err := unix.SendmsgN(int(fd), out.data, rights, nil, unix.MSG_NOSIGNAL)
			if errors.Is(err, unix.EAGAIN) {
				return false
			}
			out.data, rights, sendErr = out.data[n:], nil, err
		}
		return true
	})
	return errors.Join(err, sendErr)
}

func rightsOf(files []*os.File) ([]byte, error) {
	if len(files) == 0 {
		return nil, nil
	}
	fds := make([]int, len(files))
	for i, f := range files {
		// Not f.Fd, which would make the caller's file blocking.
		raw, err := f.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { fds[i] = int(fd) })
		}
		if err != nil {
			return nil, fmt.Errorf("pass %s: %w", f.Name(), err)
		}
	}
	return unix.UnixRights(fds...), nil
}

// Receive reads the next message. It returns io.EOF when the other end is gone.
func (c *Conn) Receive() (*Message, error) {
	m := new(Message)
	err := c.receive(m)
	if err != nil {
		m.CloseFiles()
		return nil, err
	}
	return m, nil
}

func (c *Conn) receive(m *Message) error {
	var header [headerSize]byte
	if err := c.fill(header[:], m); err != nil {
		return err
	}
	size := binary.LittleEndian.Uint32(header[:])
	if size > maxMessage {
		return errMalformed
	}
	in := codec{reading: true, data: make([]byte, size)}
	if err := c.fill(in.data, m); err != nil {
		return err
	}
	in.files = m.received
	codeMessage(&in, m)
	if in.err == nil && len(in.data)+len(in.files) > 0 {
		return errMalformed
	}
	return in.err
}

// fill reads len(buf) bytes, and adds the descriptors that come with them to m.
func (c *Conn) fill(buf []byte, m *Message) error {
	var readErr error
	err := c.raw.Read(func(fd uintptr) bool {
		for len(buf) > 0 && readErr == nil {
			n, controlSize, flags, _, err := unix.Recvmsg(int(fd), buf, c.control, unix.MSG_CMSG_CLOEXEC)
			switch {
			case errors.Is(err, unix.EAGAIN):
				return false
			case errors.Is(err, unix.ECONNRESET), err == nil && n == 0:
				readErr = io.EOF
			case err != nil:
				readErr = err
			default:
				buf, readErr = buf[n:], m.addRights(c.control[:controlSize])
				if flags&unix.MSG_CTRUNC != 0 {
					readErr = fmt.Errorf("receive descriptors: %w", unix.EMFILE)
				}
			}
		}
		return true
	})
	if err != nil {
		return err
	}
	return readErr
}

func (m *Message) addRights(control []byte) error {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil {
		return err
	}
	for i := range messages {
		fds, err := unix.ParseUnixRights(&messages[i])
		if err != nil {
			return err
		}
		for _, fd := range fds {
			m.received = append(m.received, os.NewFile(uintptr(fd), "sandbox file"))
		}
	}
	return nil
}
