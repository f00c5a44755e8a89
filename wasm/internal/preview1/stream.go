package preview1

import (
	"errors"
	"io"
	"syscall"

	"golang.org/x/sys/unix"
)

// stream is the guest's stdin, stdout or stderr. What is behind it may be the caller's terminal
// or log, so the guest cannot change its flags or times, nor move back in what it writes to.
type stream struct {
	reader io.Reader
	writer io.Writer
	// raw is nil unless a file of the host is behind the stream.
	raw syscall.RawConn
}

func inputStream(r io.Reader) *descriptor {
	return newStream(&stream{reader: r}, r, rightRead, rightSeek|rightTell)
}

func outputStream(w io.Writer) *descriptor {
	return newStream(&stream{writer: w}, w, rightWrite, rightTell)
}

// newStream gives a stream its rights, and those in ifSeekable too if it has a position.
func newStream(s *stream, behind any, base, ifSeekable rights) *descriptor {
	if conn, ok := behind.(syscall.Conn); ok {
		s.raw, _ = conn.SyscallConn() // without it, the stream is like a pipe that is always ready
	}
	d := &descriptor{stream: s, kind: kindOf(s.stat().Mode), rights: base | streamRights}
	// wasi-libc takes a character device that has no position for a terminal.
	if _, err := s.lseek(0, io.SeekCurrent); err == nil {
		d.rights |= ifSeekable
	}
	return d
}

// control calls do with the host's descriptor.
func (s *stream) control(do func(fd int) error) error {
	err := error(unix.ESPIPE)
	if s.raw != nil {
		_ = s.raw.Control(func(fd uintptr) { err = do(int(fd)) }) // it fails only if the file is closed
	}
	return err
}

// stat gives only the type and size of a plain file or a character device.
func (s *stream) stat() unix.Stat_t {
	var st unix.Stat_t
	if s.control(func(fd int) error { return unix.Fstat(fd, &st) }) != nil || kindOf(st.Mode) != kindFile && kindOf(st.Mode) != kindCharacterDevice {
		return unix.Stat_t{Nlink: 1}
	}
	return unix.Stat_t{Mode: st.Mode, Size: st.Size, Nlink: 1}
}

func (s *stream) lseek(offset int64, whence int) (position int64, err error) {
	err = s.control(func(fd int) (err error) {
		position, err = unix.Seek(fd, offset, whence)
		return err
	})
	return position, err
}

// pollRequest returns what to give poll(2) for the stream, or false if it cannot be polled.
func (s *stream) pollRequest() (request unix.PollFd, ok bool) {
	request.Events = unix.POLLIN
	if s.writer != nil {
		request.Events = unix.POLLOUT
	}
	err := s.control(func(fd int) error {
		request.Fd = int32(fd)
		return nil
	})
	return request, err == nil
}

// readFile reads a stream that is a plain file, and so never has to wait.
func (s *stream) readFile(buffers [][]byte, offset int64) (n int, err error) {
	err = s.control(func(fd int) (err error) {
		if offset == ownPosition {
			n, err = unix.Readv(fd, buffers)
		} else {
			n, err = unix.Preadv(fd, buffers, offset)
		}
		return err
	})
	return n, err
}

// read reads once, since a second read could wait for what the guest does not need.
func (s *stream) read(buffers [][]byte, mayWait bool) (n int, err error) {
	if len(buffers) == 0 {
		return 0, nil
	}
	if request, ok := s.pollRequest(); ok && !mayWait {
		if ready, _ := unix.Poll([]unix.PollFd{request}, 0); ready <= 0 {
			return 0, unix.EAGAIN
		}
	}
	into := buffers[0]
	if len(buffers) > 1 {
		const pipeSize = 64 << 10
		size := 0
		for _, buffer := range buffers {
			size += len(buffer)
		}
		into = make([]byte, min(size, pipeSize))
	}
	n, err = s.reader.Read(into[:min(len(into), mostAtOnce)])
	if rest := into[:n]; len(buffers) > 1 {
		for _, buffer := range buffers {
			rest = rest[copy(buffer, rest):]
		}
	}
	if n > 0 || errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

// write always waits until all is written, even for a guest that asked not to.
func (s *stream) write(buffers [][]byte, _ int64) (total int, err error) {
	for _, buffer := range buffers {
		n, err := s.writer.Write(buffer)
		if total += n; err != nil {
			return total, err
		}
	}
	return total, nil
}
