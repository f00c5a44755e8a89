package probe

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// raceSetgid makes "folder" and "victim" in the current folder, and asks again and
// again for the setgid bit on one while another thread turns it into the other: by the
// path in memory, by the name on disk and by the descriptor. It fails unless the folder
// got the bit. The caller looks at the file.
func raceSetgid([]string) error {
	if err := errors.Join(os.Mkdir("folder", 0o755), os.WriteFile("victim", nil, 0o644)); err != nil {
		return err
	}
	folder, folderErr := unix.Open("folder", unix.O_RDONLY, 0)
	file, fileErr := unix.Open("victim", unix.O_RDONLY, 0)
	either, eitherErr := unix.Dup(folder)
	if err := errors.Join(folderErr, fileErr, eitherErr); err != nil {
		return err
	}
	runtime.GOMAXPROCS(2)
	path := []byte("folder\x00")
	var stop atomic.Bool
	defer stop.Store(true)
	var swaps atomic.Int64
	go func() {
		for ; !stop.Load(); swaps.Add(1) {
			i := swaps.Load()
			copy(path, [...]string{"victim", "folder"}[i%2])
			_ = unix.Dup3([...]int{file, folder}[i%2], either, 0) // the caller judges by the outcome
			if i%3 == 0 {
				_ = unix.Renameat2(unix.AT_FDCWD, "folder", unix.AT_FDCWD, "victim", unix.RENAME_EXCHANGE)
			}
			if runtime.NumCPU() == 1 { // or each call below would wait for a whole time slice
				_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
			}
		}
	}()
	cwd := unix.AT_FDCWD
	// On a busy machine, many rounds can pass while the other thread does not run.
	for round, raced, seen := 0, 0, int64(0); round < 500 || raced < 40; round++ {
		if now := swaps.Load(); now != seen {
			raced, seen = raced+1, now
		}
		_, _, _ = unix.Syscall(unix.SYS_FCHMODAT, uintptr(cwd), uintptr(unsafe.Pointer(&path[0])), 0o2755)
		_ = unix.Fchmod(either, 0o2755)
		_ = unix.Chmod(fmt.Sprint("/proc/self/fd/", either), 0o2755)
	}
	var st unix.Stat_t
	if err := unix.Fstat(folder, &st); err != nil || st.Mode&unix.S_ISGID == 0 {
		return errors.Join(err, errors.New("the folder never got the bit"))
	}
	return nil
}

// listener [PROGRAM ARG...] adds a seccomp filter that has a listener and allows every
// call. It then runs the program, which inherits the listener.
func listener(args []string) error {
	runtime.LockOSThread() // a filter is the thread's
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 || len(args) == 0 {
		return asError(errno)
	}
	if _, err := unix.FcntlInt(fd, unix.F_SETFD, 0); err != nil {
		return err
	}
	return unix.Exec(args[0], args, os.Environ())
}
