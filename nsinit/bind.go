package nsinit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/vfork"
	"github.com/isolate/isolate/nsinit/internal/wire"
)

// bind shows a host path in the running sandbox. Commands may be changing the tree, so
// each step works on a descriptor that has been checked, and not on a path.
func (i *Init) bind(pidfd int, m Mount) error {
	tree, err := copyFromHost(pidfd, m)
	if err != nil {
		return err
	}
	defer tree.Close()
	source, err := describe(tree)
	if err != nil {
		return err
	}
	if unix.Mkdev(source.Dev_major, source.Dev_minor) != m.Dev || source.Ino != m.Ino {
		return fmt.Errorf("%s was replaced", m.Source)
	}
	if err := i.create(pidfd, m, source.Mode&unix.S_IFMT); err != nil {
		return err
	}
	target, err := i.openExactly(m.Target, 0)
	if err != nil {
		return err
	}
	defer target.Close()
	there, err := describe(target)
	if err != nil {
		return err
	}
	s := enter(pidfd, tree, target)
	if m.Writable && there.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 && sameDevice(&there, &source) && there.Ino == source.Ino {
		// A new mount on top would be missed by a process whose current folder is in this one.
		makeWritable(s, target.Fd())
	} else {
		s.Add(stepAttach, unix.SYS_MOVE_MOUNT, tree.Fd(), s.String(""), target.Fd(), s.String(""), unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	}
	return run(s, 0)
}

// openExactly opens a path of the sandbox with O_PATH, and follows no symlink. With one, a
// command could steer a mount onto a folder that has a protection in it.
func (i *Init) openExactly(name string, flags uint64) (*os.File, error) {
	root, err := i.Open("/", unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	how := &unix.OpenHow{Flags: flags | unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(int(root.Fd()), name, how)
	if errors.Is(err, unix.ELOOP) {
		return nil, fmt.Errorf("in the sandbox, a symlink is on the way to %s", name)
	} else if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// copyFromHost returns a detached, restricted copy of the mounts at m's source. The
// sandbox's mount namespace no longer has the host's tree, so the helper makes one that has.
// It shares our descriptors, and so leaves its results here.
func copyFromHost(pidfd int, m Mount) (*os.File, error) {
	s := new(vfork.Script)
	s.Add("enter the sandbox", unix.SYS_SETNS, uintptr(pidfd), unix.CLONE_NEWUSER)
	s.Add("copy the host's mounts", unix.SYS_UNSHARE, unix.CLONE_NEWNS)
	// What the host mounts later must not appear inside, where it would be writable.
	s.Add("make the copy private", unix.SYS_MOUNT, s.String(""), s.String("/"), 0, unix.MS_REC|unix.MS_PRIVATE)
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	source := s.Add("open "+m.Source, unix.SYS_OPENAT2, vfork.CWD, s.String(m.Source), vfork.Pointer(s, how), unsafe.Sizeof(*how))
	tree := s.Add("copy the mount", unix.SYS_OPEN_TREE, 0, s.String(""), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	source.Feed(tree, 0)
	restrict(s, tree, m.Writable)
	fds := &[2]int32{-1, -1}
	vfork.Pointer(s, fds)
	source.StoreIn(&fds[0])
	tree.StoreIn(&fds[1])
	err := run(s, unix.CLONE_FILES)
	if fds[0] >= 0 {
		unix.Close(int(fds[0]))
	}
	if err != nil {
		if fds[1] >= 0 {
			unix.Close(int(fds[1]))
		}
		return nil, err
	}
	return os.NewFile(uintptr(fds[1]), m.Source), nil
}

// create makes m's target and the folders above it, unless it is there. kind is S_IFDIR,
// S_IFLNK for a symlink to m's source, or anything else for an empty file. It makes them
// only in the sandbox's own tmpfs.
func (i *Init) create(pidfd int, m Mount, kind uint16) error {
	var missing []string
	at := m.Target
	above, err := i.openExactly(at, 0)
	for errors.Is(err, fs.ErrNotExist) && at != "/" {
		missing, at = append([]string{path.Base(at)}, missing...), path.Dir(at)
		above, err = i.openExactly(at, unix.O_DIRECTORY)
	}
	if err != nil {
		return err
	}
	defer above.Close()
	if len(missing) == 0 {
		return nil
	}
	if err := i.checkOwn(above); err != nil {
		return fmt.Errorf("cannot make %s in %s: %w", strings.Join(missing, "/"), at, err)
	}

	// The root is read-only, so the helper writes through a copy of its own. That has no
	// other mount in it, and thus no way into a host folder.
	const step = "make the mount point"
	s := enter(pidfd, above)
	s.Add(step, unix.SYS_UMASK, 0)
	dir := s.Add(step, unix.SYS_OPEN_TREE, above.Fd(), s.String(""), unix.OPEN_TREE_CLONE|unix.AT_EMPTY_PATH)
	dir.Feed(makeWritable(s, 0), 0)
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_BENEATH}
	for n, name := range missing {
		var made *vfork.Call
		switch last := n == len(missing)-1; {
		case !last || kind == unix.S_IFDIR:
			made = s.Add(step, unix.SYS_MKDIRAT, 0, s.String(name), 0o755)
			dir.Feed(made, 0)
		case kind == unix.S_IFLNK:
			made = s.Add(step, unix.SYS_SYMLINKAT, s.String(m.Source), 0, s.String(name))
			dir.Feed(made, 1)
		default:
			made = s.Add(step, unix.SYS_MKNODAT, 0, s.String(name), unix.S_IFREG|0o644)
			dir.Feed(made, 0)
		}
		made.Tolerate(unix.EEXIST)
		if n < len(missing)-1 {
			next := s.Add(step, unix.SYS_OPENAT2, 0, s.String(name), vfork.Pointer(s, how), unsafe.Sizeof(*how))
			dir.Feed(next, 0)
			dir = next
		}
	}
	return run(s, 0)
}

// checkOwn fails unless dir is in the sandbox's root or in the tmpfs of its private
// folders. The two differ under an image.
func (i *Init) checkOwn(dir *os.File) error {
	its, err := describe(dir)
	if err != nil {
		return err
	}
	for _, path := range [...]string{"/", wire.OwnFolder} {
		top, err := i.Open(path, unix.O_PATH, 0)
		if err != nil {
			return err
		}
		own, err := describe(top)
		top.Close()
		if err != nil || sameDevice(&own, &its) {
			return err
		}
	}
	return errors.New("it is not a folder of the sandbox's own")
}

func makeWritable(s *vfork.Script, mount uintptr) *vfork.Call {
	attributes := &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}
	return s.Add("make the mount writable", unix.SYS_MOUNT_SETATTR, mount, s.String(""), unix.AT_EMPTY_PATH, vfork.Pointer(s, attributes), unsafe.Sizeof(*attributes))
}

func describe(f *os.File) (st unix.Statx_t, err error) {
	err = unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_TYPE|unix.STATX_INO, &st)
	return st, err
}

func sameDevice(a, b *unix.Statx_t) bool {
	return a.Dev_major == b.Dev_major && a.Dev_minor == b.Dev_minor
}
