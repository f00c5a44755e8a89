// Package supervisor stands in for PID 1 in a sandbox without namespaces. It is an ordinary
// process of the user's that adopts the commands' orphans. It has package serve run the
// commands, each under the Landlock ruleset, and kills them all once the launcher has gone.
//
// The user's other processes are within its reach. So it never signals by number: each
// signal goes through a pidfd, to a process that is known to be the sandbox's.
package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"
	_ "unsafe" // for linkname

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit/internal/serve"
	"github.com/isolate/isolate/nsinit/internal/vfork"
	"github.com/isolate/isolate/nsinit/internal/wire"
)

// title is the process's name. It lacks the word "isolate", so that whoever kills isolate
// by name leaves this process to end the commands.
const title = "sandbox-reaper"

func init() { takeOver() }

// takeOver does not return in the supervisor. The isolate command calls it even earlier; see
// cmd/isolate/internal/early.
//
//go:linkname takeOver
func takeOver() {
	if len(os.Args) != 1 || os.Args[0] != wire.SupervisorName {
		return
	}
	h := &host{prepared: prepare(), ruleset: -1, private: -1} // on the first thread, whose name is the process's
	// This goroutine is locked to its thread, so each wait would switch threads.
	go func() {
		err := serve.Run(h)
		h.end()
		if err != nil {
			fmt.Fprintln(os.Stderr, "isolate: the supervisor:", err)
			unix.Exit(1)
		}
		unix.Exit(0)
	}()
	select {}
}

// prepare does the set-up that is the same for every sandbox.
func prepare() error {
	if err := serve.Conceal(title); err != nil {
		return err
	}
	// The numbers in a /proc of another PID namespace would name other processes.
	self := strconv.Itoa(os.Getpid())
	if named, _ := os.Readlink("/proc/self"); named != self {
		return errors.New("/proc does not show this process, so it cannot find its commands")
	}
	if err := unix.Access("/proc/self/task/"+self+"/children", unix.R_OK); err != nil {
		return fmt.Errorf("list a process's children, which takes CONFIG_PROC_CHILDREN: %w", err)
	}
	pidfd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err == nil {
		err = unix.PidfdSendSignal(pidfd, 0, nil, 0)
		unix.Close(pidfd)
	}
	if err != nil {
		return fmt.Errorf("signal through a pidfd: %w", err)
	}
	return nil
}

// host is the [serve.Host] of a sandbox without namespaces.
type host struct {
	// prepared is the error of prepare.
	prepared error
	ruleset  int
	private  int
	mark     uint64
	// confined takes work to the thread that is under the ruleset.
	confined chan func()

	// started counts all commands, and running those that have not been forgotten.
	started atomic.Uint32
	running atomic.Int32
	ending  atomic.Bool
}

func (h *host) SetUp(spec *wire.Spec) (err error) {
	h.mark = spec.Mark
	if spec.Private != nil {
		if h.private, err = unix.FcntlInt(spec.Private.Fd(), unix.F_DUPFD_CLOEXEC, 0); err != nil {
			return fmt.Errorf("keep the private folder: %w", err)
		}
	}
	if h.prepared != nil {
		return h.prepared
	}
	if spec.Ruleset == nil || spec.Mark == 0 {
		return errors.New("a sandbox without namespaces needs a ruleset and a mark")
	}
	if h.ruleset, err = unix.FcntlInt(spec.Ruleset.Fd(), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return fmt.Errorf("keep the Landlock ruleset: %w", err)
	}
	h.confined = make(chan func())
	restricted := make(chan unix.Errno)
	go func() {
		runtime.LockOSThread() // for good, so that no other goroutine runs under the ruleset
		_, _, errno := unix.RawSyscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(h.ruleset), 0, 0)
		restricted <- errno
		for work := range h.confined {
			work()
		}
	}()
	if errno := <-restricted; errno != 0 {
		return fmt.Errorf("apply the Landlock ruleset: %w", errno)
	}
	return nil
}

func (h *host) AsCommand(work func()) {
	done := make(chan struct{})
	h.confined <- func() {
		defer close(done)
		work()
	}
	<-done
}

// Admit gives each command a Landlock domain of its own, which this process is outside of.
// The kernel then keeps the command from tracing this process or reading its memory.
func (h *host) Admit(script *vfork.Script, pid *int32) serve.Family {
	f := &family{host: h, pid: pid, mark: h.mark + uint64(h.started.Add(1))}
	h.running.Add(1)
	if h.ending.Load() {
		script.Add("give up, as the sandbox has ended", unix.SYS_EXIT, 1)
	}
	script.Add("mark the command", unix.SYS_PRLIMIT64, 0, wire.MarkResource, vfork.Pointer(script, &unix.Rlimit{Cur: f.mark, Max: f.mark}))
	// This ends at least the first process, should the supervisor and the launcher both be killed.
	script.Add("tie the command to the supervisor", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL))
	script.Add("apply the Landlock ruleset", unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(h.ruleset))
	return f
}

// Occupied asks only for children, since each orphan becomes one.
func (h *host) Occupied() bool {
	var info unix.Siginfo
	return !errors.Is(unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD)
}

// end kills every process in the sandbox, and removes its private folder. No process can be
// started afterwards.
func (h *host) end() {
	h.ending.Store(true)
	for pause := 100 * time.Microsecond; h.Occupied() || h.running.Load() > 0; pause = min(2*pause, 10*time.Millisecond) {
		signalDescendants(unix.SIGKILL, func(int) bool { return true })
		time.Sleep(pause)
	}
	held := "/proc/self/fd/" + strconv.Itoa(h.private)
	if dir, err := os.Readlink(held); err == nil && hostpath.SameFile(dir, held) {
		_, _ = hostpath.RemoveTree(path.Dir(dir), path.Base(dir)) // the launcher tries again, and so does gc
	}
}
