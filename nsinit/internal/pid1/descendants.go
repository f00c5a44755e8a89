package pid1

import (
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/serve"
	"github.com/isolate/isolate/nsinit/internal/vfork"
)

// family is a [serve.Family]. Its processes are known by their cgroup namespace, which
// unlike a session or a process group they cannot leave, and which exists on hosts that
// offer no cgroup.
type family struct {
	host *host
	pid  *int32
	// The first process fills in these two when it has made its cgroup namespace, the time
	// first. See [family.owns].
	namespaceMade unix.Timespec
	namespaceStat unix.Statx_t
}

func (h *host) Admit(script *vfork.Script, pid *int32) serve.Family {
	f := &family{host: h, pid: pid}
	script.SetCapabilities(vfork.Capabilities{Effective: keptPermitted, Permitted: keptPermitted})
	script.Add("make a cgroup namespace", unix.SYS_UNSHARE, unix.CLONE_NEWCGROUP)
	script.Add("read the clock", unix.SYS_CLOCK_GETTIME, unix.CLOCK_MONOTONIC, vfork.Pointer(script, &f.namespaceMade))
	script.Add("identify the cgroup namespace", unix.SYS_STATX, vfork.CWD, script.String("/proc/self/ns/cgroup"),
		0, unix.STATX_INO, vfork.Pointer(script, &f.namespaceStat))
	script.SetCapabilities(vfork.Capabilities{})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.families[f] = true
	h.started++
	return f
}

func (f *family) Forget() {
	f.host.mu.Lock()
	defer f.host.mu.Unlock()
	f.noteNamespace()
	delete(f.host.families, f)
}

func (f *family) SignalFirst(sig unix.Signal) {
	if pid := atomic.LoadInt32(f.pid); pid > 0 {
		_ = unix.Kill(int(pid), sig) // it may have just ended
	}
}

func (f *family) SignalGroup(sig unix.Signal) bool { return unix.Kill(-int(*f.pid), sig) == nil }

func (f *family) Signal(sig unix.Signal) (pids []int) {
	f.host.mu.Lock()
	alone := f.host.started == 1
	if alone && unix.Kill(-1, sig) == nil {
		pids = []int{-1}
	}
	f.host.mu.Unlock()
	if alone {
		return pids
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err == nil && pid != 1 && f.owns(entry.Name()) && unix.Kill(pid, sig) == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// owns reports whether a process is one of the command's. The kernel reuses the number of
// a namespace that has no process left, so a number means the command that got it last.
func (f *family) owns(pid string) bool {
	number := cgroupNamespace(pid)
	if number == 0 || number != f.namespaceStat.Ino {
		return false
	}
	f.host.mu.Lock()
	defer f.host.mu.Unlock()
	for other := range f.host.families {
		other.noteNamespace()
	}
	return f.host.newest[number] == f.namespaceMade.Nano()
}

// noteNamespace brings host.newest up to date with a command, which may still be starting.
// The caller holds host.mu.
func (f *family) noteNamespace() {
	if number := atomic.LoadUint64(&f.namespaceStat.Ino); number != 0 {
		f.host.newest[number] = max(f.host.newest[number], f.namespaceMade.Nano())
	}
}

// cgroupNamespace returns the number of a process's, or 0 if it has ended.
func cgroupNamespace(pid string) uint64 {
	var st unix.Stat_t
	if unix.Stat("/proc/"+pid+"/ns/cgroup", &st) == nil {
		return st.Ino
	}
	// The first thread has exited, but others may run on.
	threads, _ := os.ReadDir("/proc/" + pid + "/task")
	for _, thread := range threads {
		if unix.Stat("/proc/"+pid+"/task/"+thread.Name()+"/ns/cgroup", &st) == nil {
			return st.Ino
		}
	}
	return 0
}
