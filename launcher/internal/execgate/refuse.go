package execgate

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/launcher/internal/intercept"
)

// Caller returns the arguments of the program that makes a call. Between fork and execve,
// they are those of the parent.
func Caller(c *intercept.Call) []string {
	data, _ := os.ReadFile(c.Proc("cmdline")) // a process that is gone has none
	return strings.Split(string(bytes.TrimSuffix(data, []byte{0})), "\x00")
}

// A Refuser refuses execve calls, and writes why to the standard error of the process. Its
// zero value is ready for use.
type Refuser struct {
	mu sync.Mutex
	// writing counts the writes that have not returned.
	writing int
	// last is the latest process and text, since a search of PATH makes a call for each folder.
	last string
}

// These bound the writes to a standard error that nobody reads.
const (
	maxWriting    = 16
	writePatience = 2 * time.Second
)

// Refuse returns the answer to an execve that may not go on. The call fails with EPERM, unless
// that would keep the text from being read: a program that collects a child's output drops it
// if the child cannot be started. Such a child is killed, and so looks as if it had run.
func (r *Refuser) Refuse(c *intercept.Call, text string) intercept.Answer {
	return intercept.Later(func() intercept.Answer {
		process, err := unix.PidfdOpen(c.PID, 0)
		if err != nil {
			return intercept.Fail(unix.EPERM)
		}
		defer unix.Close(process)
		stderr, id := standardError(process)
		if stderr < 0 {
			return intercept.Fail(unix.EPERM)
		}
		collected := isCollected(c, id)
		if !c.Waiting() {
			unix.Close(stderr)
		} else if written := r.writeAndClose(c, stderr, text); written && collected {
			_ = unix.PidfdSendSignal(process, unix.SIGKILL, nil, 0) // else it gets EPERM
		}
		return intercept.Fail(unix.EPERM)
	})
}

// A fileID tells open files apart.
type fileID struct{ device, inode uint64 }

// standardError returns a copy of a process's descriptor 2, or -1 if that is nothing that
// holds text. A copy has no more rights than the original, as a file that is opened anew would.
func standardError(process int) (fd int, id fileID) {
	fd, err := unix.PidfdGetfd(process, 2, 0)
	if err != nil {
		return -1, id
	}
	var st unix.Stat_t
	err = unix.Fstat(fd, &st)
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG, unix.S_IFIFO, unix.S_IFSOCK:
	default:
		_, err = unix.IoctlGetTermios(fd, unix.TCGETS)
	}
	if err != nil {
		unix.Close(fd)
		return -1, id
	}
	return fd, fileID{st.Dev, st.Ino}
}

// isCollected reports whether the caller is a child that still runs its parent's program, and
// has been given a standard error of its own. A shell's child does not count: it reports the
// failure itself, and exits.
func isCollected(c *intercept.Call, stderr fileID) bool {
	stat, _ := os.ReadFile(c.Proc("stat"))
	// After the program's name come the state and the parent.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 2 || danger.IsShell(Caller(c)[0]) {
		return false
	}
	program, err := os.Stat(c.Proc("exe"))
	parentsProgram, parentErr := os.Stat("/proc/" + fields[1] + "/exe")
	if err != nil || parentErr != nil || !os.SameFile(program, parentsProgram) {
		return false
	}
	pid, _ := strconv.Atoi(fields[1]) // it has named a folder in /proc
	parent, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer unix.Close(parent)
	fd, parents := standardError(parent)
	if fd >= 0 {
		unix.Close(fd)
	}
	return parents != stderr
}

// writeAndClose reports whether text was written. The descriptor's blocking mode is the
// command's to choose, so the write has a goroutine that can be left behind.
func (r *Refuser) writeAndClose(c *intercept.Call, fd int, text string) bool {
	r.mu.Lock()
	said := strconv.Itoa(c.PID) + text
	begins := said != r.last && r.writing < maxWriting
	if begins {
		r.last, r.writing = said, r.writing+1
	}
	r.mu.Unlock()
	if !begins {
		unix.Close(fd)
		return false
	}
	written := make(chan bool, 1)
	go func() {
		_, err := unix.Write(fd, []byte(text))
		unix.Close(fd)
		r.mu.Lock()
		r.writing--
		r.mu.Unlock()
		written <- err == nil
	}()
	select {
	case ok := <-written:
		return ok
	case <-time.After(writePatience):
	case <-c.Context.Done():
	}
	return false
}
