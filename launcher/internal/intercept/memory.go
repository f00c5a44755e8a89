package intercept

import (
	"bytes"
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"
)

// Memory reads the memory of a call's process. After a failure, what it returns means nothing.
type Memory struct {
	// Errno is the failure: EFAULT, or E2BIG past the limit.
	Errno unix.Errno
	call  *Call
	left  int
}

// Memory returns a reader that gives at most limit bytes in all.
func (c *Call) Memory(limit int) *Memory { return &Memory{call: c, left: limit} }

// Path reads the path at an address, and fails as the kernel would.
func (c *Call) Path(at uint64) (string, unix.Errno) {
	m := c.Memory(unix.PathMax - 1)
	path := m.Text(at)
	if m.Errno == unix.E2BIG {
		return "", unix.ENAMETOOLONG
	}
	return path, m.Errno
}

// Bytes reads size bytes at an address. Past the limit it returns nil.
func (m *Memory) Bytes(at uint64, size int) []byte {
	m.spend(size)
	if m.left < 0 {
		return nil
	}
	return m.read(at, size)
}

// Pointer reads the pointer at an address.
func (m *Memory) Pointer(at uint64) uint64 {
	m.spend(8)
	return binary.NativeEndian.Uint64(m.read(at, 8))
}

// Text reads the C string at an address.
func (m *Memory) Text(at uint64) string {
	// No piece crosses into the next page, which may not be mapped.
	const piece, smallestPage = 256, 4096
	var text []byte
	for m.Errno == 0 {
		part, _, ended := bytes.Cut(m.read(at, int(min(piece, smallestPage-at%smallestPage))), []byte{0})
		m.spend(len(part))
		if ended && text == nil {
			return string(part)
		}
		text, at = append(text, part...), at+uint64(len(part))
		if ended {
			break
		}
	}
	return string(text)
}

func (m *Memory) read(at uint64, size int) []byte {
	if size == 0 {
		return nil
	}
	buf := make([]byte, size)
	local := []unix.Iovec{{Base: &buf[0], Len: uint64(size)}}
	n, err := unix.ProcessVMReadv(m.call.PID, local, []unix.RemoteIovec{{Base: uintptr(at), Len: size}}, 0)
	if errors.Is(err, unix.EPERM) {
		// A filter around this process may refuse the call, as isolate's own does.
		n, err = m.readFromProc(buf, at)
	}
	if err != nil || n != size {
		m.Errno = unix.EFAULT
	}
	return buf
}

// readFromProc is the slower way to read, which takes the same rights.
func (m *Memory) readFromProc(buf []byte, at uint64) (int, error) {
	fd, err := unix.Open(m.call.Proc("mem"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	return unix.Pread(fd, buf, int64(at))
}

// spend takes size from what is left. A negative size is a huge one that has wrapped around.
func (m *Memory) spend(size int) {
	if size < 0 || size > m.left {
		m.left, m.Errno = -1, unix.E2BIG
		return
	}
	m.left -= size
}

// Write copies data to an address in the call's process.
func (c *Call) Write(at uint64, data []byte) unix.Errno {
	if len(data) == 0 {
		return 0
	}
	// Unlike a process id, an open file cannot come to mean another process.
	fd, err := unix.Open(c.Proc("mem"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return unix.EFAULT
	}
	defer unix.Close(fd)
	if !c.Waiting() {
		return unix.ESRCH
	}
	if n, err := unix.Pwrite(fd, data, int64(at)); err != nil || n != len(data) {
		return unix.EFAULT
	}
	return 0
}
