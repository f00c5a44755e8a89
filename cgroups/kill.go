package cgroups

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// kill sends SIGKILL to every process in and beneath f.
func (f *folder) kill(v2 bool) error {
	if v2 {
		if err := f.write("cgroup.kill", "1"); !gone(err) {
			return err
		}
		return nil
	}
	// v1 has no atomic kill, so stop new processes from outrunning the loop.
	if limit, err := f.read("pids.max"); err == nil && f.write("pids.max", "0") == nil {
		defer f.write("pids.max", limit) //nolint:errcheck // a cap left at 0 fails closed
	}
	// A process cannot finish a fork with SIGKILL pending, so a pass that finds
	// nobody new has found everybody.
	killed := make(map[int]bool)
	for {
		before := len(killed)
		if err := killTree(f.path, killed); err != nil || len(killed) == before {
			return err
		}
	}
}

func killTree(path string, killed map[int]bool) error {
	f := byPath(path)
	members, err := f.members()
	members = slices.DeleteFunc(members, func(pid int) bool { return pid == 0 || killed[pid] })
	// In batches, to stay within the limit on open files.
	for batch := range slices.Chunk(members, 128) {
		if err = killMembers(f, batch); err != nil {
			break
		}
		for _, pid := range batch {
			killed[pid] = true
		}
	}
	if err != nil && !gone(err) {
		return err
	}
	for _, sub := range subfolders(path) {
		if err := killTree(sub, killed); err != nil {
			return err
		}
	}
	return nil
}

// killMembers pins each process and then checks that it is still in f, since
// its number may have gone to a stranger after the list was read.
func killMembers(f *folder, batch []int) error {
	pinned := make(map[int]int, len(batch))
	defer func() {
		for _, fd := range pinned {
			unix.Close(fd)
		}
	}()
	for _, pid := range batch {
		fd, err := unix.PidfdOpen(pid, 0)
		switch {
		case err == nil:
			pinned[pid] = fd
		// The last two: the process is being reaped, or its number is now a thread's.
		case !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT):
			return fmt.Errorf("kill process %d in %s: %w", pid, f.path, err)
		}
	}
	members, err := f.members()
	if err != nil {
		return err
	}
	for _, pid := range members {
		if fd, ok := pinned[pid]; ok {
			if err := unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("kill process %d in %s: %w", pid, f.path, err)
			}
		}
	}
	return nil
}
