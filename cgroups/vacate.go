package cgroups

import (
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// A v2 cgroup may have processes or limited children, but not both. Where the
// caller has a cgroup to itself, as in a delegated service or a container, it
// steps down into this leaf for as long as it has groups.
const launcherLeaf = "/isolate.launcher"

var vacated struct {
	sync.Mutex
	dir    string // the cgroup that was left
	groups int
}

// rejoin returns the cgroup that this process has already vacated.
func rejoin(t hierarchy, need controllers) (site, bool) {
	vacated.Lock()
	defer vacated.Unlock()
	if vacated.groups == 0 || !within(t.own, vacated.dir) {
		return site{}, false
	}
	s, err := lease(vacated.dir, need)
	return s, err == nil
}

// lease is called with vacated locked.
func lease(dir string, need controllers) (site, error) {
	has, err := enable(byPath(dir), need)
	if err != nil {
		return site{}, err
	}
	vacated.dir = dir
	vacated.groups++
	return site{dir: dir, has: has, release: func() {
		vacated.Lock()
		defer vacated.Unlock()
		if vacated.groups--; vacated.groups == 0 {
			moveBack(dir)
		}
	}}, nil
}

// vacate empties the caller's cgroup, if it holds only this process and its
// descendants.
func vacate(t hierarchy, need controllers) (s site, err error) {
	vacated.Lock()
	defer vacated.Unlock()
	if vacated.groups > 0 {
		return lease(vacated.dir, need)
	}
	members, err := byPath(t.own).members()
	if err != nil {
		return s, err
	}
	for _, pid := range members {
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
	on, err := listed(byPath(dir), "cgroup.subtree_control")
	if err == nil && len(subfolders(dir)) == 1 && toggle(byPath(dir), "-", on) == nil && moveAll(dir+launcherLeaf, dir) == nil {
		_ = unix.Rmdir(dir + launcherLeaf)
	}
}

// moveAll moves processes until none is left: they may be forking meanwhile.
func moveAll(from, to string) error {
	for wait := newBackoff(patience / 10); ; {
		members, err := byPath(from).members()
		if err != nil || len(members) == 0 {
			return err
		}
		for _, pid := range members {
			if pid == 0 { // writing 0 would move the writer
				return errOccupied
			}
			if err := byPath(to).writeInt("cgroup.procs", int64(pid)); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
		if !wait.sleep() {
			return errOccupied
		}
	}
}

// foreign reports whether pid is neither this process nor a descendant.
func foreign(pid int) bool {
	for first := true; pid != os.Getpid(); first = false {
		if pid <= 1 {
			return true
		}
		status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
		if err != nil {
			// It has just exited, or /proc hides other users' processes.
			return !first || !errors.Is(unix.Kill(pid, 0), unix.ESRCH)
		}
		_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
		parent, _, _ := strings.Cut(rest, "\n")
		pid, _ = strconv.Atoi(parent)
	}
	return false
}
