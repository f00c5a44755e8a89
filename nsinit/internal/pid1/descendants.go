package pid1

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// claimNamespace records the command's cgroup namespace. The kernel reuses the
// number of one that has no process left, so any earlier claim to it is void.
func (s *server) claimNamespace(c *command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.commands {
		other.namespace.CompareAndSwap(c.namespaceStat.Ino, 0)
	}
	c.namespace.Store(c.namespaceStat.Ino)
}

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
		if err == nil && pid != 1 && c.owns(entry.Name()) && unix.Kill(pid, sig) == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (s *server) hasProcesses(c *command) bool { return len(s.signalAll(c, 0)) > 0 }

func (c *command) owns(pid string) bool {
	var st unix.Stat_t
	if unix.Stat("/proc/"+pid+"/ns/cgroup", &st) == nil {
		return st.Ino == c.namespace.Load()
	}
	// The first thread has exited, but others may run on.
	threads, _ := os.ReadDir("/proc/" + pid + "/task")
	for _, thread := range threads {
		if unix.Stat("/proc/"+pid+"/task/"+thread.Name()+"/ns/cgroup", &st) == nil {
			return st.Ino == c.namespace.Load()
		}
	}
	return false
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
