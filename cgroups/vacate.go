package cgroups

import (
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/containerd/cgroups/v3/cgroup2"
	"golang.org/x/sys/unix"
)

// A v2 cgroup may have processes or limited children, but not both. Where the
// caller has a cgroup to itself, as in a delegated service or a container, it
// steps down into this leaf for as long as it has groups.
const launcherLeaf = "/isolate.launcher"

// vacated is locked while a site is chosen, since that depends on where this
// process is.
var vacated struct {
	sync.Mutex
	dir    string // the cgroup that was last left, if any was
	groups int
}

// lease makes a site of a vacated cgroup.
func lease(dir string, need controllers) (site, error) {
	has, err := enable(dir, need)
	if err != nil {
		return site{}, err
	}
	vacated.dir = dir
	vacated.groups++
	return site{dir: dir, has: has, release: func() {
		vacated.Lock()
		defer vacated.Unlock()
		vacated.groups--
		if vacated.groups == 0 {
			moveBack(dir)
		}
	}}, nil
}

// vacate empties the caller's cgroup, if it holds only this process and its
// descendants.
func vacate(t hierarchy, need controllers) (s site, err error) {
	processes, err := members(t.own)
	if err != nil {
		return s, err
	}
	for _, pid := range processes {
		if foreign(pid) {
			return s, errOccupied
		}
	}
	if err := unix.Mkdir(t.own+launcherLeaf, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return s, err
	}
	if err = moveAll(t.own, t.own+launcherLeaf); err == nil {
		s, err = lease(t.own, need)
	}
	if err != nil {
		moveBack(t.own)
	}
	return s, err
}

// moveBack restores a vacated cgroup, unless somebody else has children in it.
// If that fails the caller stays in the leaf, which is under the same limits.
func moveBack(dir string) {
	f, err := lockFolder(dir, true, 0)
	if err != nil {
		return
	}
	defer unix.Close(f.lock)
	on, err := readControllers(dir, "cgroup.subtree_control")
	if err != nil || countChildren(dir) != 1 {
		return
	}
	if err := toggle(dir, on, cgroup2.Disable); err != nil {
		return
	}
	_ = moveAll(dir+launcherLeaf, dir)
	_ = unix.Rmdir(dir + launcherLeaf) // it fails if a process stayed
}

// holdOpen keeps another process's moveBack from seeing dir without a group
// that is being made in it, and then turning off that group's controllers.
func holdOpen(dir string) (done func()) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	// Any user can lock the folder, so the wait is bounded.
	for range attempts(patience / 10) {
		if err := unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB); err == nil {
			break
		}
	}
	return func() { unix.Close(fd) }
}

// moveAll moves processes until none is left: they may be forking meanwhile.
func moveAll(from, to string) error {
	for range attempts(patience / 10) {
		processes, err := members(from)
		if err != nil || len(processes) == 0 {
			return err
		}
		for _, pid := range processes {
			if pid == "0" { // writing 0 would move the writer, so containerd's MoveTo will not do
				return errOccupied
			}
			if err := os.WriteFile(to+"/cgroup.procs", []byte(pid), 0); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	// One slow pass can use up the time, and still have moved everybody.
	if occupied(from) {
		return errOccupied
	}
	return nil
}

// foreign reports whether a process is neither this one nor a descendant.
func foreign(id string) bool {
	pid, _ := strconv.Atoi(id)
	for first := true; pid != os.Getpid(); first = false {
		if pid <= 1 {
			return true
		}
		status, err := readText("/proc", strconv.Itoa(pid)+"/status")
		if err != nil {
			// It has just exited, or /proc hides other users' processes.
			return !first || !errors.Is(unix.Kill(pid, 0), unix.ESRCH)
		}
		_, rest, _ := strings.Cut(status, "\nPPid:\t")
		parent, _, _ := strings.Cut(rest, "\n")
		pid, _ = strconv.Atoi(parent)
	}
	return false
}
