// Package relay copies between sockets. An idle stream holds neither a buffer nor
// a pipe, and a busy one moves its bytes inside the kernel.
package relay

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// Pipes count against a quota of the user's, of 64 MiB by default. Beyond it, all
	// of the user's programs get tiny ones.
	maxPipes = 4
	pipeSize = 1 << 20
	// A stream whose reader is slow holds one buffer.
	bufferSize = 16 << 10
)

type pipe struct{ r, w int }

func (p *pipe) close() {
	unix.Close(p.r)
	unix.Close(p.w)
}

// A Pool holds what copies share. The zero value is ready for use.
type Pool struct {
	buffers sync.Pool

	mu   sync.Mutex
	idle []*pipe
	open int
}

// Close releases the pipes. No copy may be running.
func (p *Pool) Close() {
	for _, idle := range p.idle {
		idle.close()
	}
	p.idle, p.open = nil, 0
}

// takePipe returns an empty pipe, or nil if there is none to be had.
func (p *Pool) takePipe() *pipe {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		taken := p.idle[last]
		p.idle = p.idle[:last]
		return taken
	}
	var fds [2]int
	if p.open == maxPipes || unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return nil
	}
	p.open++
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, pipeSize) // a small one is only slower
	return &pipe{fds[0], fds[1]}
}

func (p *Pool) returnPipe(taken *pipe, empty bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if empty {
		p.idle = append(p.idle, taken)
	} else {
		taken.close()
		p.open--
	}
}

// A WriteError is a failure of the destination. The source may still be sound.
type WriteError struct{ Err error }

func (e *WriteError) Error() string { return e.Err.Error() }
func (e *WriteError) Unwrap() error { return e.Err }

// Writer returns w with its errors made into a [*WriteError].
func Writer(w io.Writer) io.Writer { return marking{w} }

type marking struct{ w io.Writer }

func (m marking) Write(b []byte) (int, error) {
	n, err := m.w.Write(b)
	if err != nil {
		return n, &WriteError{err}
	}
	return n, nil
}

// Copy copies until src ends.
func (p *Pool) Copy(dst, src net.Conn) error {
	from, ok := src.(*net.TCPConn)
	to, bothTCP := dst.(*net.TCPConn)
	if !ok || !bothTCP {
		_, err := io.CopyBuffer(Writer(dst), struct{ io.Reader }{src}, make([]byte, bufferSize))
		return err
	}
	in, inErr := from.SyscallConn()
	out, outErr := to.SyscallConn()
	err := errors.Join(inErr, outErr)
	// Only a stream that has filled a buffer is worth a pipe.
	for n := 0; err == nil; {
		var c chunk
		var readErr error
		err = in.Read(func(fd uintptr) bool {
			c, readErr = p.read(int(fd), n >= bufferSize)
			return !errors.Is(readErr, unix.EAGAIN)
		})
		n = c.size
		if err != nil || n == 0 {
			return errors.Join(err, readErr)
		}
		err = p.write(to, out, c)
	}
	return err
}

// A chunk is bytes that were read, in a pipe or else a buffer.
type chunk struct {
	size   int
	pipe   *pipe
	buffer *[bufferSize]byte
}

// read does not block, and holds on to nothing if it read nothing.
func (p *Pool) read(fd int, bulk bool) (c chunk, err error) {
	if bulk {
		c.pipe = p.takePipe()
	}
	if c.pipe != nil {
		c.size, err = splice(fd, c.pipe.w, pipeSize)
		if c.size > 0 {
			return c, nil
		}
		p.returnPipe(c.pipe, true)
		// Splice also stops at urgent data, so only read can tell that a stream ended.
		if err != nil {
			return chunk{}, err
		}
	}
	buffer, _ := p.buffers.Get().(*[bufferSize]byte)
	if buffer == nil {
		buffer = new([bufferSize]byte)
	}
	n, err := unix.Read(fd, buffer[:])
	if n <= 0 {
		p.buffers.Put(buffer)
		return chunk{}, err
	}
	return chunk{size: n, buffer: buffer}, nil
}

func (p *Pool) write(to net.Conn, out syscall.RawConn, c chunk) error {
	if c.pipe == nil {
		defer p.buffers.Put(c.buffer)
		_, err := Writer(to).Write(c.buffer[:c.size])
		return err
	}
	var writeErr error
	err := out.Write(func(fd uintptr) bool {
		for writeErr = nil; c.size > 0 && writeErr == nil; {
			var n int
			n, writeErr = splice(c.pipe.r, int(fd), c.size)
			c.size -= n
		}
		return !errors.Is(writeErr, unix.EAGAIN)
	})
	p.returnPipe(c.pipe, c.size == 0)
	if err = errors.Join(err, writeErr); err != nil {
		return &WriteError{err}
	}
	return nil
}

func splice(from, to, size int) (int, error) {
	for {
		n, err := unix.Splice(from, nil, to, nil, size, unix.SPLICE_F_NONBLOCK)
		if !errors.Is(err, unix.EINTR) {
			return int(max(n, 0)), err
		}
	}
}
