package nsinit

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/vfork"
	"github.com/isolate/isolate/nsinit/internal/wire"
)

const (
	stepAttach = "attach the mount"
	restricted = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
)

// Mount adds a [Pin], a [Mask] or a [Divert] to the running sandbox, on top of what is at
// its target. No symlink is followed, and a missing target is an error even if m is
// optional. What a command has opened already stays open.
//
// It also adds a [Bind], whose Dev and Ino must be set, or a [Symlink]. Their target is made
// if it is missing, but only in the sandbox's own tmpfs. A writable Bind of what is mounted
// at its target already makes that mount writable.
//
// PID 1's filter forbids it to mount, so a helper process enters its user and mount
// namespaces. The helper is in no other namespace of the sandbox, so commands cannot see it.
func (i *Init) Mount(m Mount) error {
	if !slices.Contains([]wire.MountKind{Pin, Mask, Divert, Bind, Symlink}, m.Kind) {
		return fmt.Errorf("a mount of kind %d cannot be added to a running sandbox", m.Kind)
	}
	if err := i.Ready(); err != nil {
		return err
	}
	pidfd, err := i.openPID()
	if err != nil {
		return err
	}
	defer unix.Close(pidfd)
	i.mounting.Lock()
	defer i.mounting.Unlock()
	switch m.Kind {
	case Bind:
		err = i.bind(pidfd, m)
	case Symlink:
		err = i.create(pidfd, m, unix.S_IFLNK)
	default:
		err = cover(pidfd, m, false)
	}
	// The kernel mounts only a folder on a folder.
	if failed, ok := errors.AsType[*vfork.Error](err); ok && m.Kind == Mask && failed.Step == stepAttach && failed.Errno == unix.EINVAL {
		err = cover(pidfd, m, true)
	}
	if errors.Is(err, unix.ESRCH) {
		return ErrGone
	}
	return err
}

// openPID returns a descriptor that goes on meaning PID 1 even once its number is reused.
func (i *Init) openPID() (int, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.killed {
		return -1, ErrGone
	}
	return unix.PidfdOpen(i.PID(), 0)
}

// enter returns a script that starts in the namespaces of the process pidfd, with no
// descriptor but those to keep.
func enter(pidfd int, keep ...*os.File) *vfork.Script {
	s := new(vfork.Script)
	s.Add("enter the sandbox", unix.SYS_SETNS, uintptr(pidfd), unix.CLONE_NEWUSER|unix.CLONE_NEWNS)
	// With a copy of the FUSE device, it would wait for ever if the launcher were killed.
	first := uintptr(0)
	for _, f := range slices.SortedFunc(slices.Values(keep), func(a, b *os.File) int { return cmp.Compare(a.Fd(), b.Fd()) }) {
		if first < f.Fd() {
			s.Add("close descriptors", unix.SYS_CLOSE_RANGE, first, f.Fd()-1)
		}
		first = f.Fd() + 1
	}
	s.Add("close descriptors", unix.SYS_CLOSE_RANGE, first, uintptr(^uint32(0)))
	return s
}

// run has a helper process carry out s. flags are those of clone(2).
func run(s *vfork.Script, flags uintptr) error {
	var pid int32
	err := s.Start(flags, &pid)
	if err == nil {
		err = s.Wait()
		reap(int(pid))
	}
	return err
}

// cover mounts m in the namespaces of the process pidfd. folder says that a mask is one.
func cover(pidfd int, m Mount, folder bool) error {
	s := enter(pidfd)
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW, Resolve: unix.RESOLVE_NO_SYMLINKS}
	target := s.Add("open the target", unix.SYS_OPENAT2, vfork.CWD, s.String(m.Target), vfork.Pointer(s, how), unsafe.Sizeof(*how))

	var mount *vfork.Call
	switch {
	case m.Kind == Pin:
		mount = s.Add("copy the mount", unix.SYS_OPEN_TREE, 0, s.String(""), unix.OPEN_TREE_CLONE|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
		target.Feed(mount, 0)
		restrict(s, mount, m.Writable)
	case folder:
		mount = newTmpfs(s, "755")
		restrict(s, mount, false)
	default:
		mount = newCover(s, m)
	}
	attach := s.Add(stepAttach, unix.SYS_MOVE_MOUNT, 0, s.String(""), 0, s.String(""), unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	mount.Feed(attach, 0)
	target.Feed(attach, 2)
	if m.Kind != Pin && !folder {
		// This waits for an RCU grace period, so it comes after the target is covered.
		s.Add("detach the tmpfs", unix.SYS_UMOUNT2, s.String(wire.OwnFolder), unix.MNT_DETACH).Optional()
	}
	return run(s, 0)
}

// restrict takes devices and set-id programs from a mount, and writing unless it is writable.
func restrict(s *vfork.Script, mount *vfork.Call, writable bool) {
	attributes := &unix.MountAttr{Attr_set: restricted}
	if !writable {
		attributes.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	mount.Feed(s.Add("restrict the mount", unix.SYS_MOUNT_SETATTR, 0, s.String(""), unix.AT_EMPTY_PATH|unix.AT_RECURSIVE,
		vfork.Pointer(s, attributes), unsafe.Sizeof(*attributes)), 0)
}

// newTmpfs returns the call that yields a detached mount of an empty tmpfs. Unlike the
// sandbox's root, it cannot have been filled by a command.
func newTmpfs(s *vfork.Script, mode string) *vfork.Call {
	const step = "make a tmpfs"
	context := s.Add(step, unix.SYS_FSOPEN, s.String("tmpfs"))
	context.Feed(s.Add(step, unix.SYS_FSCONFIG, 0, unix.FSCONFIG_SET_STRING, s.String("mode"), s.String(mode)), 0)
	context.Feed(s.Add(step, unix.SYS_FSCONFIG, 0, unix.FSCONFIG_CMD_CREATE), 0)
	mount := s.Add(step, unix.SYS_FSMOUNT, 0, 0, restricted)
	context.Feed(mount, 0)
	return mount
}

// newCover returns the call that yields a detached read-only mount of a mask's file, or of
// the symlink of a [Divert].
func newCover(s *vfork.Script, m Mount) *vfork.Call {
	const step, name = "make the cover", "file"
	tmpfs := newTmpfs(s, "0")
	if m.Kind == Divert {
		tmpfs.Feed(s.Add(step, unix.SYS_SYMLINKAT, s.String(m.Source), 0, s.String(name)), 1)
	} else {
		s.Add(step, unix.SYS_UMASK, 0)
		file := s.Add(step, unix.SYS_OPENAT, 0, s.String(name), unix.O_WRONLY|unix.O_CREAT, uintptr(cmp.Or(m.Mode, 0o644)))
		tmpfs.Feed(file, 0)
		file.Feed(s.Add(step, unix.SYS_WRITE, 0, s.String(m.Source), uintptr(len(m.Source))), 0)
		file.Feed(s.Add(step, unix.SYS_CLOSE), 0)
	}
	restrict(s, tmpfs, false)
	// Before Linux 6.15, a part of a mount can be copied only while that is attached.
	tmpfs.Feed(s.Add(step, unix.SYS_MOVE_MOUNT, 0, s.String(""), vfork.CWD, s.String(wire.OwnFolder), unix.MOVE_MOUNT_F_EMPTY_PATH), 0)
	return s.Add(step, unix.SYS_OPEN_TREE, vfork.CWD, s.String(wire.OwnFolder+"/"+name), unix.OPEN_TREE_CLONE|unix.AT_SYMLINK_NOFOLLOW)
}
