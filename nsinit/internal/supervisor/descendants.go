package supervisor

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit/internal/wire"
)

// family is a [serve.Family]. Its processes are the descendants that have its mark.
type family struct {
	host *host
	pid  *int32
	mark uint64
}

func (f *family) Forget() { f.host.running.Add(-1) }

func (f *family) Signal(sig unix.Signal) []int {
	return signalDescendants(sig, func(pid int) bool { return f.host.started.Load() == 1 || markOf(pid) == f.mark })
}

func (f *family) SignalGroup(sig unix.Signal) bool {
	return len(signalDescendants(sig, func(pid int) bool {
		group, err := unix.Getpgid(pid)
		return err == nil && group == int(*f.pid)
	})) > 0
}

func (f *family) SignalFirst(sig unix.Signal) {
	signalDescendants(sig, func(pid int) bool { return pid == int(atomic.LoadInt32(f.pid)) })
}

// markOf returns a process's value of [wire.MarkResource], or 0.
func markOf(pid int) uint64 {
	var limit unix.Rlimit
	_ = unix.Prlimit(pid, wire.MarkResource, nil, &limit) // it has ended, or is another user's
	return limit.Max
}

// A process is held by a pidfd, so that a signal cannot reach a later owner of its number.
type process struct{ pid, fd int }

func (p process) signal(sig unix.Signal) bool { return unix.PidfdSendSignal(p.fd, sig, nil, 0) == nil }

// signalDescendants signals those descendants of this process that are chosen, parents
// first, and returns their ids. It can miss one that is made meanwhile.
func signalDescendants(sig unix.Signal, chosen func(pid int) bool) (pids []int) {
	seen := map[int]bool{}
	var visit func(parent int, alive func() bool) (anyNew bool)
	visit = func(parent int, alive func() bool) (anyNew bool) {
		unseen := slices.DeleteFunc(childrenOf(parent), func(pid int) bool { return seen[pid] })
		const maxOpen = 64
		for some := range slices.Chunk(unseen, maxOpen) {
			held := holdChildren(parent, some, alive)
			for _, child := range held {
				seen[child.pid], anyNew = true, true
				if chosen(child.pid) && child.signal(sig) {
					pids = append(pids, child.pid)
				}
			}
			for _, child := range held {
				visit(child.pid, func() bool { return child.signal(0) })
				unix.Close(child.fd)
			}
		}
		return anyNew
	}
	// The children of a process that ends meanwhile move up to this one. The bound keeps a
	// command that forks all the time from holding up its timeout.
	const maxRounds = 8
	for range maxRounds {
		if anyNew := visit(os.Getpid(), func() bool { return true }); !anyNew {
			break
		}
	}
	return pids
}

// holdChildren opens those of pids that are children of parent. alive reports whether the
// number parent still belongs to the process that is meant.
func holdChildren(parent int, pids []int, alive func() bool) (held []process) {
	for _, pid := range pids {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			held = append(held, process{pid, fd})
		}
	}
	// A number that is still listed after it was opened is either that child's, or that of a
	// process which has ended and takes no signal.
	still := childrenOf(parent)
	if !alive() {
		still = nil
	}
	return slices.DeleteFunc(held, func(p process) bool {
		if slices.Contains(still, p.pid) {
			return false
		}
		unix.Close(p.fd)
		return true
	})
}

// childrenOf lists the children of all of a process's threads.
func childrenOf(pid int) (children []int) {
	tasks := "/proc/" + strconv.Itoa(pid) + "/task/"
	for _, thread := range hostpath.List(tasks) {
		text, _ := os.ReadFile(tasks + thread.Name() + "/children") // it may have ended
		for word := range strings.FieldsSeq(string(text)) {
			if child, err := strconv.Atoi(word); err == nil {
				children = append(children, child)
			}
		}
	}
	return children
}

// HasMark reports whether a process is in the sandbox whose spec had mark.
func HasMark(pid int, mark uint64) bool {
	const commandBits = 32
	return mark != 0 && pid > 0 && markOf(pid)>>commandBits == mark>>commandBits
}

// KillMarked kills the processes of the sandbox whose spec had mark. It is for the launcher
// of a supervisor that was killed, whose orphans have gone to another parent.
func KillMarked(mark uint64) {
	isMarked := func(pid int) bool { return HasMark(pid, mark) }
	killed := map[int]bool{}
	for more := true; more; {
		more = false
		for _, entry := range hostpath.List("/proc") {
			pid, err := strconv.Atoi(entry.Name())
			if err != nil || killed[pid] || !isMarked(pid) {
				continue
			}
			fd, err := unix.PidfdOpen(pid, 0)
			if err != nil {
				continue
			}
			// The number may have changed hands before it was opened.
			if p := (process{pid, fd}); isMarked(pid) && p.signal(unix.SIGKILL) {
				killed[pid], more = true, true
				_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(time.Second.Milliseconds())) // it is readable once the process has ended
			}
			unix.Close(fd)
		}
	}
}
