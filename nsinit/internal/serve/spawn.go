package serve

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/vfork"
	"github.com/isolate/isolate/nsinit/internal/wire"
	"github.com/isolate/isolate/seccomp"
)

const stepExec = "execute"

// spawn starts the command's first process, and returns once it runs its program.
func (s *server) spawn(c *command) error {
	program, err := lookPath(c.spec)
	if err != nil {
		return err
	}
	dir := c.spec.CgroupDir
	if dir == nil {
		err = c.start(s.script(c, program, false), nil)
	} else if err = c.start(s.script(c, program, false), dir); c.pid == 0 && errors.Is(err, unix.ENOSYS) {
		// Container runtimes hide clone3.
		c.family.Forget()
		err = c.start(s.script(c, program, true), nil)
	}
	var failed *vfork.Error
	if errors.As(err, &failed) && failed.Step == stepExec {
		return execFailure(c.spec.Program, failed.Errno)
	}
	return err
}

const spawnTimeout = time.Second

// start runs the script in a new process, which is born in cgroup unless that is nil.
func (c *command) start(script *vfork.Script, cgroup *os.File) error {
	// Another command can stop the new process before its execve.
	family := c.family
	defer time.AfterFunc(spawnTimeout, func() { family.SignalFirst(unix.SIGCONT) }).Stop()
	if cgroup == nil {
		return script.Run(0, &c.pid)
	}
	return script.RunInCgroup(fdOf(cgroup), &c.pid)
}

func execFailure(program string, errno unix.Errno) error {
	return &wire.Failure{Text: program + ": " + errno.Error(), Errno: errno, Exec: true}
}

// script lists what happens between clone and execve.
func (s *server) script(c *command, program string, joinCgroupDir bool) *vfork.Script {
	spec, script := c.spec, new(vfork.Script)

	const stepJoin = "join the cgroup"
	self := script.String("0")
	// A cgroup namespace's root is the cgroup in which it was made.
	root, beneath := spec.CgroupTasks, []*os.File(nil)
	if len(spec.CgroupRootTasks) > 0 {
		root, beneath = spec.CgroupRootTasks, spec.CgroupTasks
	}
	for _, tasks := range root {
		script.Add(stepJoin, unix.SYS_WRITE, uintptr(fdOf(tasks)), self, 1)
	}
	if joinCgroupDir {
		procs := script.Add(stepJoin, unix.SYS_OPENAT, uintptr(fdOf(spec.CgroupDir)), script.String("cgroup.procs"), unix.O_WRONLY|unix.O_CLOEXEC)
		procs.Feed(script.Add(stepJoin, unix.SYS_WRITE, 0, self, 1), 0)
	}
	c.family = s.host.Admit(script, &c.pid)
	for _, tasks := range beneath {
		script.Add(stepJoin, unix.SYS_WRITE, uintptr(fdOf(tasks)), self, 1)
	}

	if spec.Landlock != nil {
		script.Add("restrict programs with Landlock", unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(fdOf(spec.Landlock)))
	}
	filters := s.filters
	if len(spec.Guard) > 0 && len(filters) > 0 {
		filters = filters[1:]
	}
	switch {
	case spec.ExecGate != nil && len(spec.Guard) > 0:
		addListener(script, spec.Guard, s.listenerFlags, fdOf(spec.ExecGate))
	case spec.ExecGate != nil:
		addListener(script, seccomp.ExecNotify(), s.listenerFlags, fdOf(spec.ExecGate))
	case len(spec.Guard) > 0:
		addFilter(script, spec.Guard, 0)
	}
	s.addSession(script, c)
	fds := make([]int, len(spec.Files))
	for i, f := range spec.Files {
		if f == nil {
			f = s.null
		}
		fds[i] = fdOf(f)
	}
	script.Descriptors(fds...)
	for fd, f := range spec.Files {
		if f == nil && fd > 2 {
			script.Add("close an unused descriptor", unix.SYS_CLOSE, uintptr(fd))
		}
	}
	script.Add("enter the folder "+strings.ReplaceAll(spec.Dir, "\n", `\n`), unix.SYS_CHDIR, script.String(spec.Dir))
	for _, r := range spec.Rlimits {
		script.Add(fmt.Sprint("set resource limit ", r.Resource), unix.SYS_PRLIMIT64, 0, uintptr(r.Resource),
			vfork.Pointer(script, &unix.Rlimit{Cur: r.Soft, Max: r.Hard}))
	}
	script.Add("restore the timer slack", unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(50*time.Microsecond)) // the kernel's default
	if len(s.cpus) > 0 {
		// It fails only if the command's cpuset has none of them.
		script.Add("restore the affinity", unix.SYS_SCHED_SETAFFINITY, 0, uintptr(len(s.cpus)), vfork.Pointer(script, &s.cpus[0])).Optional()
	}
	script.ResetSignals(spec.IgnoredSignals)
	for _, filter := range filters {
		addFilter(script, filter, 0)
	}

	// As execvp does, hand a file without a known format to the shell.
	env := script.Strings(spec.Env)
	script.Add(stepExec, unix.SYS_EXECVE, script.String(program), script.Strings(spec.Argv), env).Tolerate(unix.ENOEXEC)
	script.Add(stepExec, unix.SYS_EXECVE, script.String("/bin/sh"), script.Strings(append([]string{"sh", "--", program}, spec.Argv[1:]...)), env)
	return script
}

func addFilter(script *vfork.Script, filter seccomp.Program, flags uintptr) *vfork.Call {
	// struct sock_fprog
	program := &struct {
		length       uint16
		instructions *byte
	}{uint16(len(filter) / unix.SizeofSockFilter), &filter[0]}
	return script.Add("load the seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, vfork.Pointer(script, program))
}

// addListener loads filter with a listener, and sends that over socket.
func addListener(script *vfork.Script, filter seccomp.Program, flags uintptr, socket int) {
	// A signal would otherwise interrupt a call that is being answered, and one such as stat
	// would fail with EINTR, which no program expects. Linux has the flag since 5.19, and then
	// fails only at the missing program.
	const killable = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	if _, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, killable, 0); errno == unix.EFAULT {
		flags |= killable
	}
	rights := unix.UnixRights(-1)
	addFilter(script, filter, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|flags).StoreIn((*int32)(unsafe.Pointer(&rights[unix.CmsgLen(0)])))
	message := &unix.Msghdr{Iov: &unix.Iovec{Base: new(byte), Len: 1}, Iovlen: 1, Control: &rights[0], Controllen: uint64(len(rights))}
	// By MSG_EOR the guard knows this call, which nobody could answer yet.
	script.Add("send the seccomp listener", unix.SYS_SENDMSG, uintptr(socket), vfork.Pointer(script, message), unix.MSG_NOSIGNAL|unix.MSG_EOR)
}

// addSession gives the command a process group of its own, and its terminal.
func (s *server) addSession(script *vfork.Script, c *command) {
	const step = "set up the session"
	terminal := c.spec.Terminal
	if c.spec.OwnSession || !s.admitToSession(c) {
		script.Add(step, unix.SYS_SETSID)
		if terminal != nil {
			script.Add(step, unix.SYS_IOCTL, uintptr(fdOf(terminal)), unix.TIOCSCTTY, 0)
		}
		return
	}
	script.Add(step, unix.SYS_SETPGID, 0, 0)
	if terminal != nil && !c.spec.Background {
		script.Add(step, unix.SYS_IOCTL, uintptr(fdOf(terminal)), unix.TIOCSPGRP, vfork.Pointer(script, &c.pid))
	}
}

// admitToSession lets the command be a job in this process's session, unless that
// has another command's terminal. It makes the command's terminal the session's.
// A session's leader would ignore Ctrl-Z, and die with the first pty that it opens.
func (s *server) admitToSession(c *command) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.terminal != nil:
		return s.terminal == c
	case c.spec.Terminal == nil:
		return true
	case unix.IoctlSetInt(fdOf(c.spec.Terminal), unix.TIOCSCTTY, 0) != nil:
		return false
	}
	s.terminal = c
	return true
}

// fdOf is for received files, whose blocking mode Fd leaves alone.
func fdOf(f *os.File) int { return int(f.Fd()) }

// lookPath finds the program as execvp does, on the command's own PATH.
func lookPath(spec *wire.Command) (string, error) {
	if strings.Contains(spec.Program, "/") {
		return spec.Program, nil
	}
	var folders string
	for _, variable := range spec.Env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			folders = value
		}
	}
	errno := unix.ENOENT
	for folder := range strings.SplitSeq(folders, ":") {
		if !path.IsAbs(folder) {
			folder = spec.Dir + "/" + folder
		}
		candidate := strings.TrimSuffix(folder, "/") + "/" + spec.Program
		var st unix.Stat_t
		if unix.Stat(candidate, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if unix.Access(candidate, unix.X_OK) == nil {
			return candidate, nil
		}
		errno = unix.EACCES
	}
	return "", execFailure(spec.Program, errno)
}
