package fusefs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
)

func (fs *filesystem) FsyncDir(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return fs.with(in.NodeId, func(dir *opened) error {
		fd, err := dir.fd.Open(".", unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return unix.Fsync(fd)
	})
}

// add judges a new name, has create make it, and tells the kernel of it.
func (fs *filesystem) add(dir *opened, name string, mode uint32, out *fuse.EntryOut, create func(dir int) error) error {
	if err := fs.mayCreate(dir, name, beneath.IsDir(mode)); err != nil {
		return err
	}
	if err := create(int(dir.fd)); err != nil {
		return err
	}
	fd, err := dir.fd.Open(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	st, err := undoUmask(beneath.Dir(fd), mode)
	if err == nil {
		fs.enter(dir, name, &st, out)
	}
	return err
}

func (fs *filesystem) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.with(in.NodeId, func(dir *opened) error {
		return fs.add(dir, name, in.Mode|unix.S_IFDIR, out, func(dir int) error { return unix.Mkdirat(dir, name, in.Mode&0o1777) })
	})
}

func (fs *filesystem) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	kind := in.Mode & unix.S_IFMT
	if kind != unix.S_IFREG && kind != unix.S_IFIFO && kind != unix.S_IFSOCK {
		return fuse.EPERM
	}
	return fs.with(in.NodeId, func(dir *opened) error {
		return fs.add(dir, name, in.Mode, out, func(dir int) error { return unix.Mknodat(dir, name, kind|in.Mode&0o777, 0) })
	})
}

func (fs *filesystem) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return fs.with(in.NodeId, func(dir *opened) error {
		return fs.add(dir, name, unix.S_IFLNK|0o777, out, func(dir int) error { return unix.Symlinkat(target, dir, name) })
	})
}

func (fs *filesystem) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.with(in.NodeId, func(dir *opened) error {
		old, err := fs.open(in.Oldnodeid)
		if err != nil {
			return err
		}
		defer old.fd.Close()
		// The new name would be writable.
		if fs.level(old.rel, &old.st) < policy.LevelWrite {
			return unix.EXDEV
		}
		defer fs.expire(old.node)
		defer fs.links.changed(int(old.fd))
		return fs.add(dir, name, old.st.Mode, out, func(dir int) error {
			return unix.Linkat(unix.AT_FDCWD, beneath.ProcPath(int(old.fd)), dir, name, unix.AT_SYMLINK_FOLLOW)
		})
	})
}

func (fs *filesystem) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return fs.remove(in.NodeId, name, 0)
}

func (fs *filesystem) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return fs.remove(in.NodeId, name, unix.AT_REMOVEDIR)
}

func (fs *filesystem) remove(id uint64, name string, flags int) fuse.Status {
	return fs.with(id, func(dir *opened) error {
		st, err := fs.mayTake(dir, name)
		if err != nil {
			return err
		}
		defer fs.holdLinked(dir, name, &st)()
		if err := unix.Unlinkat(int(dir.fd), name, flags); err != nil {
			return err
		}
		fs.mu.Lock()
		defer fs.mu.Unlock()
		if n := dir.children[name]; n != nil {
			n.detach()
		}
		return nil
	})
}

// holdLinked returns a function to call after changing a name of an allowed file.
func (fs *filesystem) holdLinked(dir *opened, name string, st *unix.Stat_t) (done func()) {
	if st.Nlink > 1 && !beneath.IsDir(st.Mode) {
		if fd, err := dir.fd.Open(name, unix.O_PATH); err == nil {
			return func() {
				fs.links.changed(fd)
				unix.Close(fd)
			}
		}
	}
	return func() {}
}

func (fs *filesystem) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	if in.Flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return fuse.EINVAL
	}
	fs.paths.Lock()
	defer fs.paths.Unlock()
	from, err := fs.open(in.NodeId)
	if err != nil {
		return status(err)
	}
	defer from.fd.Close()
	to, err := fs.open(in.Newdir)
	if err != nil {
		return status(err)
	}
	defer to.fd.Close()
	exchange := in.Flags&unix.RENAME_EXCHANGE != 0
	st, err := fs.mayMove(&from, oldName, &to, newName)
	if err == nil && exchange {
		_, err = fs.mayMove(&to, newName, &from, oldName)
	}
	if err != nil {
		return status(err)
	}
	defer fs.holdLinked(&from, oldName, &st)()
	if err := unix.Renameat2(int(from.fd), oldName, int(to.fd), newName, uint(in.Flags)); err != nil {
		return status(err)
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	moved, other := from.children[oldName], to.children[newName]
	for _, n := range [...]*node{moved, other} {
		if n != nil {
			n.detach()
		}
	}
	if moved != nil {
		moved.attach(to.node, newName)
	}
	if other != nil && exchange {
		other.attach(from.node, oldName)
	}
	return fuse.OK
}

func (fs *filesystem) mayMove(from *opened, oldName string, to *opened, newName string) (unix.Stat_t, error) {
	st, err := fs.mayTake(from, oldName)
	if err == nil {
		err = fs.mayCreate(to, newName, beneath.IsDir(st.Mode))
	}
	// On EXDEV, mv copies what it can see and leaves the rest, as on an overlay.
	if err == nil && beneath.IsDir(st.Mode) && !fs.movesWhole(beneath.Join(from.rel, oldName), beneath.Join(to.rel, newName)) {
		err = unix.EXDEV
	}
	return st, err
}
