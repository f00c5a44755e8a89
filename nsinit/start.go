package nsinit

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/nofile"
	"github.com/isolate/isolate/nsinit/internal/vfork"
	"github.com/isolate/isolate/nsinit/internal/wire"
)

// The child makes most of its namespaces itself, while the caller goes on.
//
// Each command gets its cgroup namespace when it starts. One for PID 1 would keep
// it from placing commands in a cgroup outside that namespace's root.
const (
	clonedNamespaces   = unix.CLONE_NEWUSER | unix.CLONE_NEWPID
	unsharedNamespaces = unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
)

// setupCapabilities are what PID 1 holds, in its own user namespace, until the
// sandbox is built. Overlayfs keeps them for its own work on the layers.
var setupCapabilities = [...]uintptr{
	unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SYS_PTRACE, unix.CAP_NET_BIND_SERVICE, unix.CAP_NET_RAW,
	unix.CAP_DAC_OVERRIDE, unix.CAP_DAC_READ_SEARCH, unix.CAP_FOWNER, unix.CAP_CHOWN, unix.CAP_FSETID,
}

// SECBIT_NOROOT and its lock: uid 0 gains nothing from execve.
const secureNoRoot = 1<<0 | 1<<1

const stepOpenSelf = "open the program read-only"

// Start re-executes the running program as PID 1 of new namespaces, in which the
// caller's user and group are mapped to themselves. It does not wait. Call
// [Init.Setup] next, and [Init.Close] in any case.
//
// A command can reach the file that PID 1 runs from through /proc, so that is a
// read-only mount of the program. Where the program can no longer be found by
// name, as after an upgrade, it is the file that sealedCopy returns.
func Start(sealedCopy func() (*os.File, error)) (*Init, error) {
	return startInit(childKind{}, sealedCopy)
}

// StartAsRoot is [Start] with the caller's user and group mapped to 0. Commands gain no
// capability by that.
func StartAsRoot(sealedCopy func() (*os.File, error)) (*Init, error) {
	return startInit(childKind{asRoot: !callerIsRoot()}, sealedCopy)
}

func callerIsRoot() bool { return os.Geteuid() == 0 && os.Getegid() == 0 }

func startInit(kind childKind, sealedCopy func() (*os.File, error)) (*Init, error) {
	c, err := takeEarly(kind), error(nil)
	if c == nil {
		c, err = startByName(kind)
	}
	if c == nil && err == nil {
		c, err = startCopy(kind, sealedCopy)
	}
	if err != nil {
		return nil, err
	}
	return &Init{child: c, sealedCopy: sealedCopy, gone: make(chan struct{}), pending: map[uint64]*Process{}}, nil
}

// child is a process on its way to being PID 1.
type child struct {
	script *vfork.Script
	pid    int32
	conn   *wire.Conn
	// keyring is 0 where it still has the caller's session keyring.
	keyring int32
	// cpus, unless empty, is the affinity that commands must get back.
	cpus []byte
	childKind
}

// childKind is what must be chosen before a child starts.
type childKind struct {
	// supervises is set if it has no namespaces.
	supervises bool
	// asRoot is set if the caller is mapped to root, which it is not on the host.
	asRoot bool
}

// startByName returns nil if the program has no name.
func startByName(kind childKind) (*child, error) {
	path, ok := programPath()
	if !ok {
		return nil, nil
	}
	return start(kind, func(s *vfork.Script) *vfork.Call {
		mount := openReadOnly(s, stepOpenSelf, path)
		// Closing a mount that is attached nowhere waits for an RCU grace period. This
		// place is in the new mount namespace, and goes with the host's root.
		attach := s.Add("attach the program", unix.SYS_MOVE_MOUNT, 0, s.String(""), vfork.CWD, s.String("/proc/version"), unix.MOVE_MOUNT_F_EMPTY_PATH)
		attach.Optional()
		mount.Feed(attach, 0)
		return mount
	})
}

func startCopy(kind childKind, sealedCopy func() (*os.File, error)) (*child, error) {
	program, err := sealedCopy()
	if err != nil {
		return nil, fmt.Errorf("copy the running program: %w", err)
	}
	return start(kind, func(s *vfork.Script) *vfork.Call {
		return s.Add("copy a descriptor", unix.SYS_FCNTL, program.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	})
}

// await waits until PID 1 has been executed, by a second try if need be.
func (i *Init) await() error {
	err := i.script.Wait()
	var failed *vfork.Error
	if !errors.As(err, &failed) || failed.Step != stepOpenSelf || failed.Errno == unix.EPERM || failed.Errno == unix.ENOSYS {
		return err
	}
	second, err := startCopy(i.childKind, i.sealedCopy)
	if err != nil {
		return err
	}
	i.mu.Lock()
	i.release()
	i.child = second
	if i.killed {
		_ = unix.Kill(i.PID(), unix.SIGKILL) // it is ours until it is reaped
	}
	i.mu.Unlock()
	return i.script.Wait()
}

// kill starts to end the child and all its processes. It must not follow release.
func (c *child) kill() {
	if !c.supervises {
		_ = unix.Kill(int(c.pid), unix.SIGKILL) // it is ours until it is reaped
		return
	}
	// A supervisor's processes would survive it. It kills them when the launcher hangs up.
	c.conn.HangUp()
	_ = unix.Kill(int(c.pid), unix.SIGCONT) // in case someone has stopped it
}

// release reaps a child that has ended or been killed, and reports whether it exited with 0.
func (c *child) release() (orderly bool) {
	orderly = reap(int(c.pid))
	runtime.KeepAlive(c.script)
	c.conn.Close()
	return orderly
}

func programPath() (string, bool) {
	path, err := os.Readlink("/proc/self/exe")
	var running, named unix.Stat_t
	ok := err == nil && unix.Stat("/proc/self/exe", &running) == nil && unix.Stat(path, &named) == nil
	return path, ok && running.Dev == named.Dev && running.Ino == named.Ino
}

// start runs PID 1 from the descriptor that openProgram's call yields.
func start(kind childKind, openProgram func(*vfork.Script) *vfork.Call) (*child, error) {
	c, err := reexecute(wire.InitName, clonedNamespaces, func(s *vfork.Script) *vfork.Call {
		mapIdentity(s, kind.asRoot)
		s.Add("unshare the namespaces", unix.SYS_UNSHARE, unsharedNamespaces)
		program := openProgram(s)
		limitPrivilege(s)
		return program
	})
	if err == nil {
		c.childKind = kind
	}
	return c, err
}

// reexecute runs the program again under name, in a child with the clone flags. enter adds
// the child's first steps, and returns the call that yields the program's descriptor.
func reexecute(name string, flags uintptr, enter func(*vfork.Script) *vfork.Call) (*child, error) {
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("socketpair: %w", err)
	}
	defer unix.Close(sockets[1])
	conn, err := wire.NewConn(sockets[0])
	if err != nil {
		return nil, err
	}

	s := new(vfork.Script)
	c := &child{script: s, conn: conn}
	// In the caller's process group, kill(0) would reach the host.
	s.Add("leave the session", unix.SYS_SETSID)
	program := enter(s)
	// The quota on keyrings may be used up, and containers refuse the call. The
	// built-in filters keep commands from the inherited keyring all the same.
	join := s.Add("join a keyring", unix.SYS_KEYCTL, unix.KEYCTL_JOIN_SESSION_KEYRING)
	join.Optional()
	join.StoreIn(&c.keyring)
	// The runtime's monitor thread would wake every 20 µs while PID 1 starts.
	s.Add("set the timer slack", unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(2*time.Millisecond))
	// PID 1 has stderr for the Go runtime, should it crash.
	const programFD = wire.InitSocket + 1
	program.Feed(s.Descriptors(2, 2, 2, sockets[1], -1)[programFD], 0)
	s.Add("close the program at execve", unix.SYS_FCNTL, programFD, unix.F_SETFD, unix.FD_CLOEXEC)
	s.ResetSignals(0)
	// One P needs the fewest threads, and no look at the host's cgroups.
	env := []string{"GOMAXPROCS=1", "GODEBUG=containermaxprocs=0,updatemaxprocs=0"}
	s.Add("execute "+name, unix.SYS_EXECVEAT, programFD, s.String(""), s.Strings([]string{name}), s.Strings(env), unix.AT_EMPTY_PATH)

	if err := s.Start(flags, &c.pid); err != nil {
		conn.Close()
		return nil, err
	}
	return c, nil
}

func mapIdentity(s *vfork.Script, asRoot bool) {
	uid, gid := strconv.Itoa(os.Geteuid()), strconv.Itoa(os.Getegid())
	innerUID, innerGID := uid, gid
	if asRoot {
		innerUID, innerGID = "0", "0"
	}
	s.WriteFile("write setgroups", "/proc/self/setgroups", "deny")
	s.WriteFile("write uid_map", "/proc/self/uid_map", innerUID+" "+uid+" 1")
	s.WriteFile("write gid_map", "/proc/self/gid_map", innerGID+" "+gid+" 1")
}

// limitPrivilege sets what must hold for all of PID 1's threads, while there is
// still only one.
func limitPrivilege(s *vfork.Script) {
	const step = "limit capabilities"
	var inheritable uint64
	for _, capability := range setupCapabilities {
		inheritable |= 1 << capability
	}
	held := inheritable | 1<<unix.CAP_SETPCAP
	s.SetCapabilities(vfork.Capabilities{Effective: held, Permitted: held, Inheritable: inheritable})
	for _, capability := range setupCapabilities {
		s.Add(step, unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, capability)
	}
	// Beyond the kernel's last capability, the answer is EINVAL.
	for capability := range uintptr(64) {
		s.Add(step, unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability).Tolerate(unix.EINVAL)
	}
	s.Add(step, unix.SYS_PRCTL, unix.PR_SET_SECUREBITS, secureNoRoot)
	s.Add(step, unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
}

// OpenFileLimit returns the limit on open files that this process was started
// with, before the Go runtime raised it.
func OpenFileLimit() Rlimit {
	return Rlimit{Resource: unix.RLIMIT_NOFILE, Soft: nofile.Original[0], Hard: nofile.Original[1]}
}
