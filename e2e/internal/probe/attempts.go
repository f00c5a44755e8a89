package probe

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An attempt is one of the ways to do a kind of thing.
type attempt struct {
	name string
	try  func() error
}

// tryAll prints a line for each attempt, and fails if any did. It leaves out the calls that
// this kernel or this file system lacks.
func tryAll(attempts []attempt) (err error) {
	for _, a := range attempts {
		switch failure := a.try(); {
		case failure == nil:
			fmt.Println(a.name + ": done")
		case !errors.Is(failure, unix.ENOSYS) && !errors.Is(failure, unix.ENOTTY) && !errors.Is(failure, unix.EOPNOTSUPP):
			fmt.Println(a.name+":", failure)
			err = errors.New("failed")
		}
	}
	return err
}

// raw makes a system call. An argument is an int, a string, or a slice of bytes.
func raw(number int, args ...any) error {
	var words [6]uintptr
	var pinned runtime.Pinner
	defer pinned.Unpin()
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			arg = append([]byte(text), 0)
		}
		switch arg := arg.(type) {
		case int:
			words[i] = uintptr(arg)
		case []byte:
			pinned.Pin(&arg[0])
			words[i] = uintptr(unsafe.Pointer(&arg[0]))
		}
	}
	_, _, errno := unix.Syscall6(uintptr(number), words[0], words[1], words[2], words[3], words[4], words[5])
	return asError(errno)
}

// changeFile FILE changes a file's metadata and empties it, by each call that can. It opens
// the file only for reading.
func changeFile(args []string) error {
	const cwd, name, getAttributes, setAttributes = unix.AT_FDCWD, "user.probe", 0x801c581f, 0x401c5820
	path, uid, gid := args[0], os.Getuid(), os.Getgid()
	fd, err := unix.Open(path, unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	viaProc := "/proc/self/fd/" + strconv.Itoa(fd)
	open := func(flags int) error { return raw(unix.SYS_OPENAT, cwd, path, flags) }
	// Each removal follows a call that sets the attribute, and that older kernels may lack.
	removed := func(err error) error {
		if errors.Is(err, unix.ENODATA) {
			return nil
		}
		return err
	}
	flagsKept := func(get, set int) error {
		flags := make([]byte, 32)
		if err := raw(unix.SYS_IOCTL, fd, get, flags); err != nil {
			return err
		}
		return raw(unix.SYS_IOCTL, fd, set, flags)
	}
	return tryAll(append(olderCalls(path), []attempt{
		{"fchmod", func() error { return unix.Fchmod(fd, 0o640) }},
		{"fchmodat", func() error { return raw(unix.SYS_FCHMODAT, cwd, path, 0o640) }},
		{"fchmodat via /proc", func() error { return raw(unix.SYS_FCHMODAT, cwd, viaProc, 0o640) }},
		{"fchmodat2", func() error { return raw(unix.SYS_FCHMODAT2, fd, "", 0o640, unix.AT_EMPTY_PATH) }},
		{"fchown", func() error { return unix.Fchown(fd, uid, gid) }},
		{"fchownat", func() error { return unix.Fchownat(cwd, path, uid, gid, 0) }},
		{"futimens", func() error { return raw(unix.SYS_UTIMENSAT, fd, 0, 0, 0) }},
		{"setxattr", func() error { return unix.Setxattr(path, name, []byte("x"), 0) }},
		{"removexattr", func() error { return unix.Removexattr(path, name) }},
		{"lsetxattr", func() error { return unix.Lsetxattr(path, name, []byte("x"), 0) }},
		{"fsetxattr", func() error { return unix.Fsetxattr(fd, name, []byte("x"), 0) }},
		{"fremovexattr", func() error { return unix.Fremovexattr(fd, name) }},
		{"lremovexattr", func() error { return removed(unix.Lremovexattr(path, name)) }},
		{"setxattrat", func() error { return raw(unix.SYS_SETXATTRAT, cwd, path, 0, name, make([]byte, 16), 16) }},
		{"removexattrat", func() error { return removed(raw(unix.SYS_REMOVEXATTRAT, fd, "", unix.AT_EMPTY_PATH, name)) }},
		{"file_setattr", func() error { return raw(unix.SYS_FILE_SETATTR, cwd, path, make([]byte, 24), 24, 0) }},
		{"FS_IOC_SETFLAGS", func() error { return flagsKept(unix.FS_IOC_GETFLAGS, unix.FS_IOC_SETFLAGS) }},
		{"FS_IOC_FSSETXATTR", func() error { return flagsKept(getAttributes, setAttributes) }},
		{"truncate", func() error { return unix.Truncate(path, 1) }},
		{"O_RDONLY|O_TRUNC", func() error { return open(unix.O_RDONLY | unix.O_TRUNC) }},
		{"utimensat", func() error { return unix.UtimesNano(path, []unix.Timespec{{Sec: 1e9}, {Sec: 1e9, Nsec: 5e8}}) }},
	}...))
}

// raceChmod INSIDE OUTSIDE calls chmod while another thread swaps the two paths in its
// argument. They must be equally long. It fails unless some calls succeed and some do not.
func raceChmod(args []string) error {
	path := append([]byte(args[0]), 0)
	go func() {
		for i := 0; ; i++ {
			copy(path, args[i%2])
		}
	}()
	const enough, most = 100, 1_000_000
	var done, refused int
	for i := 0; i < most && min(done, refused) < enough; i++ {
		if raw(unix.SYS_FCHMODAT, unix.AT_FDCWD, path, 0o666) == nil {
			done++
		} else {
			refused++
		}
	}
	if min(done, refused) == 0 {
		return fmt.Errorf("%d were done and %d refused", done, refused)
	}
	return nil
}

// touchProcess PID aims each call that acts on another process at one. Its signal is 0, and
// what it sets is the default, or a lower priority. With "group" after the id it also aims at
// the group that the process leads, and with "owner" after that it names it for SIGIO.
func touchProcess(args []string) error {
	pid := number(args)
	const queued, ioPriorityOfProcess, ownerIsProcess, fileSetOwner = 0xff, 1, 1, 0x8901
	info := append(make([]byte, 8), bytes.Repeat([]byte{queued}, 4)...) // si_code is SI_QUEUE
	info = append(info, make([]byte, 116)...)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	var cpus unix.CPUSet
	if err := unix.SchedGetaffinity(pid, &cpus); err != nil {
		return err
	}
	attempts := []attempt{
		{"kill", func() error { return unix.Kill(pid, 0) }},
		{"tkill", func() error { return raw(unix.SYS_TKILL, pid, 0) }},
		{"tgkill", func() error { return unix.Tgkill(pid, pid, 0) }},
		{"rt_sigqueueinfo", func() error { return raw(unix.SYS_RT_SIGQUEUEINFO, pid, 0, info) }},
		{"rt_tgsigqueueinfo", func() error { return raw(unix.SYS_RT_TGSIGQUEUEINFO, pid, pid, 0, info) }},
		{"pidfd_send_signal", func() error {
			pidfd, err := unix.PidfdOpen(pid, 0)
			return errors.Join(err, unix.PidfdSendSignal(pidfd, 0, nil, 0))
		}},
		{"sched_setaffinity", func() error { return unix.SchedSetaffinity(pid, &cpus) }},
		{"sched_setparam", func() error { return raw(unix.SYS_SCHED_SETPARAM, pid, make([]byte, 4)) }},
		{"sched_setscheduler", func() error { return raw(unix.SYS_SCHED_SETSCHEDULER, pid, unix.SCHED_NORMAL, make([]byte, 4)) }},
		{"sched_setattr", func() error { return unix.SchedSetAttr(pid, &unix.SchedAttr{Nice: 19}, 0) }},
		{"setpriority", func() error { return unix.Setpriority(unix.PRIO_PROCESS, pid, 19) }},
		{"ioprio_set", func() error { return raw(unix.SYS_IOPRIO_SET, ioPriorityOfProcess, pid, 0) }},
	}
	if len(args) > 1 && args[1] == "group" {
		attempts = append(attempts,
			attempt{"kill a group", func() error { return unix.Kill(-pid, 0) }},
			attempt{"setpriority of a group", func() error { return unix.Setpriority(unix.PRIO_PGRP, pid, 19) }})
	}
	if len(args) > 2 && args[2] == "owner" {
		owner := []byte{byte(pid), byte(pid >> 8), byte(pid >> 16), 0}
		attempts = append(attempts,
			attempt{"F_SETOWN", func() error { return raw(unix.SYS_FCNTL, pair[0], unix.F_SETOWN, pid) }},
			attempt{"F_SETOWN of a group", func() error { return raw(unix.SYS_FCNTL, pair[0], unix.F_SETOWN, -pid) }},
			attempt{"F_SETOWN_EX", func() error {
				return raw(unix.SYS_FCNTL, pair[0], unix.F_SETOWN_EX, append([]byte{ownerIsProcess, 0, 0, 0}, owner...))
			}},
			attempt{"FIOSETOWN", func() error { return raw(unix.SYS_IOCTL, pair[0], fileSetOwner, owner) }},
			attempt{"SIOCSPGRP", func() error { return raw(unix.SYS_IOCTL, pair[0], unix.SIOCSPGRP, owner) }})
	}
	return tryAll(attempts)
}
