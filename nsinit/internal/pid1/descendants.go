package pid1

import (
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// signalAll signals every process of the command, and returns their pids. They
// are known by their cgroup namespace, which unlike a session or a process group
// they cannot leave, and which exists on hosts that offer no cgroup.
func (s *server) signalAll(c *command, sig unix.Signal) (pids []int) {
	s.mu.Lock()
	alone := s.started == 1
	if alone && unix.Kill(-1, sig) == nil {
		pids = []int{-1}
	}
	s.mu.Unlock()
	if alone {
		return pids
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err == nil && pid != 1 && s.owns(c, entry.Name()) && unix.Kill(pid, sig) == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (s *server) hasProcesses(c *command) bool { return len(s.signalAll(c, 0)) > 0 }

// owns reports whether a process is one of the command's. The kernel reuses the number of
// a namespace that has no process left, so a number means the command that got it last.
func (s *server) owns(c *command, pid string) bool {
	number := cgroupNamespace(pid)
	if number == 0 || number != c.namespaceStat.Ino {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.commands {
		s.noteNamespace(other)
	}
	return s.newest[number] == c.namespaceMade.Nano()
}

// noteNamespace brings s.newest up to date with a command, which may still be starting.
// The caller holds s.mu.
func (s *server) noteNamespace(c *command) {
	if number := atomic.LoadUint64(&c.namespaceStat.Ino); number != 0 {
		s.newest[number] = max(s.newest[number], c.namespaceMade.Nano())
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

// killAll kills the command's processes, and those that they forked meanwhile.
func (s *server) killAll(c *command) {
	killed := map[int]bool{}
	for more := true; more; {
		more = false
		for _, pid := range s.signalAll(c, unix.SIGKILL) {
			more = more || !killed[pid]
			killed[pid] = true
		}
	}
}
