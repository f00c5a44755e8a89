package probe

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// calls are what a sandbox refuses. Those that take a process aim at the pid given.
var calls = map[string]func(args []string) error{
	"userns": func([]string) error {
		cmd := exec.Command("/bin/true")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
		return cmd.Run()
	},
	"keyctl": func([]string) error {
		_, err := unix.KeyctlGetKeyringID(unix.KEY_SPEC_PROCESS_KEYRING, true)
		return err
	},
	"find_key": func([]string) error {
		_, err := unix.KeyctlSearch(unix.KEY_SPEC_SESSION_KEYRING, "user", "probe-key", 0)
		return err
	},
	"io_uring": func([]string) error {
		var parameters [120]byte
		_, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&parameters)), 0)
		return asError(errno)
	},
	"userfaultfd": func([]string) error {
		const userModeOnly = 1
		_, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, userModeOnly, 0, 0)
		return asError(errno)
	},
	"clone3": func([]string) error {
		// With no arguments, a kernel that has the call answers EINVAL.
		if _, _, errno := unix.Syscall(unix.SYS_CLONE3, 0, 0, 0); errno != unix.EINVAL {
			return errno
		}
		return nil
	},
	"trace_child": func([]string) error {
		cmd := exec.Command("/bin/true")
		cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true}
		if err := cmd.Start(); err != nil {
			return err
		}
		return cmd.Process.Kill()
	},
	"seize": func(args []string) error { return unix.PtraceSeize(number(args)) },
	"getfd": func(args []string) error {
		pidfd, err := unix.PidfdOpen(number(args), 0)
		if err == nil {
			_, err = unix.PidfdGetfd(pidfd, 2, 0)
		}
		return err
	},
	"prlimit": func(args []string) error {
		return unix.Prlimit(number(args), unix.RLIMIT_CORE, &unix.Rlimit{}, nil)
	},
	"renice": func(args []string) error { return unix.Setpriority(unix.PRIO_PROCESS, number(args), 19) },
	"tiocsti": func([]string) error {
		key := byte('#')
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, 0, unix.TIOCSTI, uintptr(unsafe.Pointer(&key)))
		return asError(errno)
	},
	"create_setuid": func(args []string) error {
		_, err := unix.Open(args[0], unix.O_CREAT|unix.O_WRONLY, 0o4644)
		return err
	},
}

// call NAME [ARG] makes one of the calls.
func call(args []string) error { return calls[args[0]](args[1:]) }

func asError(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}

// listen NETWORK ADDRESS FILE writes its address to FILE, and greets for a minute.
func listen(args []string) error {
	listener, err := net.Listen(args[0], args[1])
	if err != nil {
		return err
	}
	time.AfterFunc(time.Minute, func() { listener.Close() })
	err = errors.Join(os.WriteFile(args[2]+".new", []byte(listener.Addr().String()), 0o644), os.Rename(args[2]+".new", args[2]))
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			fmt.Fprintln(conn, "hello")
			conn.Close()
		}
	}
	return err
}

// connect NETWORK FILE prints the greeting of the listener that wrote FILE.
func connect(args []string) error {
	address, err := os.ReadFile(args[1])
	if err != nil {
		return err
	}
	conn, err := net.Dial(args[0], string(address))
	if err == nil {
		_, err = io.Copy(os.Stdout, conn)
	}
	return err
}

// keyring PROGRAM [ARG...] runs a program in a new session keyring that holds a
// key described as "probe-key".
func keyring(args []string) error {
	runtime.LockOSThread() // a keyring is the thread's
	if _, _, errno := unix.Syscall(unix.SYS_KEYCTL, unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0); errno != 0 {
		return errno
	}
	if _, err := unix.AddKey("user", "probe-key", []byte("made-up"), unix.KEY_SPEC_SESSION_KEYRING); err != nil {
		return err
	}
	program, err := exec.LookPath(args[0])
	if err != nil {
		return err
	}
	return unix.Exec(program, args, os.Environ())
}
