// Package execgate has the listener's handlers for each execve, and for each chmod that
// has a set-id bit.
//
// Refusing an execve is sound. Allowing it by the arguments is not, since another thread
// can change them after they were read: it catches mistakes, not attacks. So a chmod is
// never allowed to continue, but is carried out on a copy of its arguments.
package execgate

import (
	"fmt"
	"os"
	"path"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/seccomp"
)

// Exec is an execve that is waiting for its verdict.
type Exec struct {
	File string
	Argv []string
	// Dir is the process's current folder.
	Dir string
}

// ExecHandler returns the handler that has judge answer each execve of one command but
// the first, which starts the command itself.
func ExecHandler(judge func(*intercept.Call, Exec) intercept.Answer) intercept.Handler {
	var started atomic.Bool
	return intercept.Handler{
		Calls: []seccomp.Notified{{Number: unix.SYS_EXECVE}, {Number: unix.SYS_EXECVEAT}},
		Handle: func(c *intercept.Call) intercept.Answer {
			if !started.Swap(true) {
				// If a signal interrupts the first call, it is made again.
				c.Afterwards(started.Store)
				return intercept.Pass
			}
			exec, errno := readExec(c)
			switch {
			case errno != 0:
				return intercept.Fail(errno)
			case !c.Waiting():
				return intercept.Fail(unix.ESRCH)
			}
			return judge(c, exec)
		},
	}
}

// maxArguments is the most that the kernel takes: three quarters of 8 MiB.
const maxArguments = 6 << 20

func readExec(c *intercept.Call) (Exec, unix.Errno) {
	memory := c.Memory(maxArguments)
	args := c.Args[:]
	var exec Exec
	if c.Number == unix.SYS_EXECVEAT {
		args = args[1:]
	}
	exec.File = memory.Text(args[0])
	if dir := int32(c.Args[0]); c.Number == unix.SYS_EXECVEAT && dir != unix.AT_FDCWD && (exec.File == "" || exec.File[0] != '/') {
		base, _ := os.Readlink(c.Proc(fmt.Sprint("fd/", dir))) // argv is judged all the same
		exec.File = path.Join(base, exec.File)
	}
	for at := args[1]; at != 0 && memory.Errno == 0; at += 8 {
		pointer := memory.Pointer(at)
		if pointer == 0 {
			break
		}
		exec.Argv = append(exec.Argv, memory.Text(pointer))
	}
	exec.Dir, _ = os.Readlink(c.Proc("cwd")) // the scanner can do without
	return exec, memory.Errno
}
