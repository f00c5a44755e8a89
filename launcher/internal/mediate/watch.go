package mediate

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/intercept"
)

// watcherLink is how /proc describes every inotify instance. So one is known by the process
// that made it and its number there, and a mistake can only pick another of the sandbox's.
const watcherLink = "anon_inode:inotify"

func watcherKey(process, number int) string { return fmt.Sprint("inotify ", process, " ", number) }

// newWatcher makes an inotify instance, and holds it so that watches can be added here.
func newWatcher(r request) intercept.Answer {
	flags := 0
	if r.Number == unix.SYS_INOTIFY_INIT1 {
		flags = r.int(0)
	}
	// The user can have few instances, and those that are held count.
	r.held.sweep(func(h *heldFile) bool { return h.link == watcherLink })
	fd, err := unix.InotifyInit1(flags | unix.IN_CLOEXEC)
	if err != nil {
		return result(err)
	}
	number, errno := r.Install(fd, -1, flags&unix.IN_CLOEXEC != 0)
	if errno != 0 {
		unix.Close(fd)
		return result(errno)
	}
	process, _ := r.field("status", "Tgid") // it is missing only if the caller is gone
	r.held.add(watcherKey(process, number), &heldFile{fd: fd, link: watcherLink, pid: process, number: number})
	return value(number, nil)
}

// addWatch watches only what may be read. A folder above that, which tools watch to learn
// of new projects, can be watched too, and tells only of its own removal.
func addWatch(r request) intercept.Answer {
	mask, flags := uint32(r.Args[2]), 0
	if mask&unix.IN_DONT_FOLLOW != 0 {
		flags = unix.AT_SYMLINK_NOFOLLOW
	}
	f, err := r.openArg(unix.AT_FDCWD, 1, flags)
	if err != nil {
		return result(err)
	}
	defer f.close()
	if !f.in(r.Readable) {
		location := f.location()
		if location == "" || !slices.ContainsFunc(r.Readable, func(tree string) bool { return hostpath.Within(tree, location) }) {
			return result(unix.EACCES)
		}
		mask = unix.IN_DELETE_SELF
	}
	watcher, err := r.borrowWatcher(r.int(0))
	if err != nil {
		return result(err)
	}
	defer unix.Close(watcher)
	return value(unix.InotifyAddWatch(watcher, f.path(), mask&^unix.IN_DONT_FOLLOW))
}

// borrowWatcher returns a new descriptor for the caller's inotify instance.
func (r request) borrowWatcher(number int) (fd int, err error) {
	if r.describe(number) != watcherLink {
		return -1, unix.EBADF
	}
	process, _ := r.field("status", "Tgid") // it is missing only if the caller is gone
	if h, ok := r.held.borrow(watcherKey(process, number)); ok {
		return h.fd, nil
	}
	// It was inherited or copied. A container's default profile refuses this way to it.
	pidfd, err := unix.PidfdOpen(process, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(pidfd)
	if !r.Waiting() {
		return -1, unix.ESRCH
	}
	return unix.PidfdGetfd(pidfd, number, 0)
}
