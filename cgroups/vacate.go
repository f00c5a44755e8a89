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

// vacated is locked while a site is chosen, since that depends on where this
// process is.
var vacated struct {
	sync.Mutex
	dir    string // the cgroup that was last left, if any was
	groups int
}

// lease makes a site of a vacated cgroup.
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
	f, err := lockFolder(unix.AT_FDCWD, dir, dir)
	if err != nil {
		return
	}
	defer unix.Close(f.fd)
	on, err := listed(f, "cgroup.subtree_control")
	if err == nil && len(subfolders(dir)) == 1 && toggle(f, "-", on) == nil && moveAll(dir+launcherLeaf, dir) == nil {
		_ = unix.Rmdir(dir + launcherLeaf)
	}
}

// holdOpen keeps another process's moveBack from seeing dir without a group
// that is being made in it, and then turning off that group's controllers.
func holdOpen(dir string) (done func()) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	// Any user can lock the folder, so the wait is bounded.
	for wait := newBackoff(patience / 10); unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB) != nil && wait.sleep(); {
		continue
	}
	return func() { unix.Close(fd) }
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
