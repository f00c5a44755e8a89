// Package execgate answers the seccomp notifications that a command's processes
// raise: at each execve, and at each chmod that has a set-id bit. A process can have
// only one listener, so all that needs one is served here.
//
// Refusing an execve is sound. Allowing it by the arguments is not, since another thread
// can change them after they were read: it catches mistakes, not attacks. So a chmod is
// never allowed to continue, but is carried out on a copy of its arguments.
package execgate

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/passfd"
)

// notification is struct seccomp_notif.
type notification struct {
	id         uint64
	pid, flags uint32
	number     int32
	arch       uint32
	pc         uint64
	args       [6]uint64
}

// response is struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// Exec is an execve that is waiting for its verdict.
type Exec struct {
	File string
	Argv []string
	// Dir is the process's current folder.
	Dir string
}

// Handlers answer the calls that the command's filter hands over.
type Handlers struct {
	// Exec says whether an execve, other than the first, may go on.
	Exec func(Exec) bool
	// Chmod carries out a chmod, and returns its errno.
	Chmod func(Chmod) unix.Errno
}

// Serve waits for the listener to arrive on socket, which it closes. It then answers
// calls until the command's last process is gone.
//
// It must not return earlier: without a listener a process could add its own.
func Serve(socket *os.File, h Handlers) {
	listener := receive(socket)
	if listener == nil {
		return // the command did not get that far
	}
	defer listener.Close()
	raw, err := listener.SyscallConn()
	if err != nil {
		return
	}
	first := true
	_ = raw.Read(func(fd uintptr) (done bool) { // nothing else closes the file
		for {
			// Receiving would block, whatever the file's mode.
			ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
			if _, err := unix.Poll(ready, 0); err != nil || ready[0].Revents&unix.POLLERR != 0 {
				continue // interrupted
			}
			if ready[0].Revents&unix.POLLIN == 0 {
				return ready[0].Revents&unix.POLLHUP != 0
			}
			var n notification
			if ioctl(fd, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)) != 0 {
				continue // the process was killed or got a signal
			}
			if n.number != unix.SYS_EXECVE && n.number != unix.SYS_EXECVEAT {
				answer := response{id: n.id, errno: -int32(serveChmod(fd, &n, h.Chmod))}
				_ = ioctl(fd, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer)) // the process may be gone
				continue
			}
			answer := response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
			if !first {
				if errno := judge(fd, &n, h.Exec); errno != 0 {
					answer.errno, answer.flags = -int32(errno), 0
				}
			}
			// If a signal interrupted the first call, it is made again.
			first = ioctl(fd, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer)) != 0 && first
		}
	})
}

func judge(listener uintptr, n *notification, allow func(Exec) bool) unix.Errno {
	exec, errno := read(n)
	switch {
	case errno != 0:
		return errno
	case !stillWaits(listener, n):
		return unix.ESRCH
	case !allow(exec):
		return unix.EPERM
	}
	return 0
}

// stillWaits reports whether the call is still waiting for its answer. If it is not, what
// was read by its process id may be another process's.
func stillWaits(listener uintptr, n *notification) bool {
	return ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&n.id)) == 0
}

func ioctl(fd, request uintptr, argument unsafe.Pointer) unix.Errno {
	for {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(argument)); errno != unix.EINTR {
			return errno
		}
	}
}

func receive(socket *os.File) *os.File {
	defer socket.Close()
	fd, _ := passfd.Receive(int(socket.Fd())) // without a listener, the command did not start
	if fd < 0 {
		return nil
	}
	_ = unix.SetNonblock(fd, true) // it only has the runtime poll the file
	return os.NewFile(uintptr(fd), "seccomp listener")
}

// maxArguments is the most that the kernel takes: three quarters of 8 MiB.
const maxArguments = 6 << 20

func read(n *notification) (Exec, unix.Errno) {
	process := "/proc/" + strconv.Itoa(int(n.pid))
	memory := &memory{pid: int(n.pid), left: maxArguments}
	args := n.args[:]
	var exec Exec
	if n.number == unix.SYS_EXECVEAT {
		args = args[1:]
	}
	exec.File = memory.text(args[0])
	if dir := int32(n.args[0]); n.number == unix.SYS_EXECVEAT && dir != unix.AT_FDCWD && (exec.File == "" || exec.File[0] != '/') {
		base, _ := os.Readlink(fmt.Sprint(process, "/fd/", dir)) // argv is judged all the same
		exec.File = path.Join(base, exec.File)
	}
	for at := args[1]; at != 0 && memory.errno == 0; at += 8 {
		pointer := memory.pointer(at)
		if pointer == 0 {
			break
		}
		exec.Argv = append(exec.Argv, memory.text(pointer))
	}
	exec.Dir, _ = os.Readlink(process + "/cwd") // the scanner can do without
	return exec, memory.errno
}

// memory reads another process's, until the first error.
type memory struct {
	pid   int
	left  int
	errno unix.Errno
}

func (m *memory) read(at uint64, size int) []byte {
	buf := make([]byte, size)
	local := []unix.Iovec{{Base: &buf[0], Len: uint64(size)}}
	if n, err := unix.ProcessVMReadv(m.pid, local, []unix.RemoteIovec{{Base: uintptr(at), Len: size}}, 0); err != nil || n != size {
		m.errno = unix.EFAULT
	}
	return buf
}

func (m *memory) pointer(at uint64) uint64 {
	m.spend(8)
	return binary.NativeEndian.Uint64(m.read(at, 8))
}

func (m *memory) text(at uint64) string {
	// Aligned pieces never cross into a page that is not mapped.
	const piece = 512
	var text []byte
	for m.errno == 0 {
		part, _, ended := bytes.Cut(m.read(at, int(piece-at%piece)), []byte{0})
		m.spend(len(part))
		text, at = append(text, part...), at+uint64(len(part))
		if ended {
			break
		}
	}
	return string(text)
}

func (m *memory) spend(bytes int) {
	if m.left -= bytes; m.left < 0 {
		m.errno = unix.E2BIG
	}
}
