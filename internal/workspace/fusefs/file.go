package fusefs

import (
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
)

// A file handle is the host's descriptor. The kernel makes up no handles, and a
// command cannot reach the device.

// hostFlags leaves out O_APPEND, which would misplace writes from mapped pages, and
// keeps a FIFO that the host has put there from blocking the open.
func hostFlags(flags uint32) int {
	return int(flags)&(unix.O_ACCMODE|unix.O_SYNC|unix.O_DSYNC) | unix.O_NONBLOCK | unix.O_NOCTTY
}

func (fs *filesystem) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return fs.with(in.NodeId, func(o *opened) error {
		needed := policy.LevelRead
		if in.Flags&unix.O_ACCMODE != unix.O_RDONLY {
			needed = policy.LevelWrite
		}
		if level := fs.level(o.rel, &o.st); level == policy.LevelNone {
			return unix.ESTALE
		} else if level < needed || o.kind != unix.S_IFREG {
			return unix.EACCES
		}
		if fs.files.Load() >= fs.maxFiles {
			return unix.ENFILE
		}
		fd, err := unix.Open(beneath.ProcPath(int(o.fd)), hostFlags(in.Flags)|unix.O_CLOEXEC, 0)
		if err == nil {
			fs.registerOpenFile(o.node, fd, in.Flags, &o.st, out)
		}
		return err
	})
}

// registerOpenFile gives the kernel an open file. It then reads what the host has now, whether
// or not inotify has caught up.
func (fs *filesystem) registerOpenFile(n *node, fd int, flags uint32, st *unix.Stat_t, out *fuse.OpenOut) {
	fs.files.Add(1)
	fs.mu.Lock()
	now := versionOf(st)
	outdated, unchanged := n.told != now, n.cached == now
	n.files, n.cached = append(n.files, fd), now
	fs.mu.Unlock()
	out.Fh = uint64(fd)
	if unchanged {
		out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
	}
	// The page cache splits a write at the end of a page, and the host could append between
	// the parts. Before Linux 6.6, a file that bypasses the cache cannot be mapped, which
	// matters only if it is open for reading too.
	if flags&unix.O_APPEND != 0 && (flags&unix.O_ACCMODE == unix.O_WRONLY || fs.server.KernelSettings().Flags64()&fuse.CAP_DIRECT_IO_ALLOW_MMAP != 0) {
		out.OpenFlags |= fuse.FOPEN_DIRECT_IO
	}
	if outdated {
		fs.expire(n)
	}
}

func (fs *filesystem) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return fs.with(in.NodeId, func(dir *opened) error {
		if err := fs.mayCreate(dir, name, false); err != nil {
			return err
		}
		if fs.files.Load() >= fs.maxFiles {
			return unix.ENFILE
		}
		fd, err := unix.Openat(int(dir.fd), name, hostFlags(in.Flags)|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, in.Mode&0o777)
		if err == unix.EEXIST && in.Flags&unix.O_EXCL == 0 { //nolint:errorlint // a bare errno
			return unix.ESTALE // the host was first, and its file is to be judged as one that exists
		} else if err != nil {
			return err
		}
		st, err := undoUmask(beneath.Dir(fd), in.Mode)
		if err != nil {
			unix.Close(fd)
			return err
		}
		fs.registerOpenFile(fs.enter(dir, name, &st, &out.EntryOut), fd, in.Flags, &st, &out.OpenOut)
		return nil
	})
}

// undoUmask gives a new file the mode that was asked for. The kernel has applied
// the command's umask already, and the launcher's must not count.
func undoUmask(f beneath.Dir, mode uint32) (unix.Stat_t, error) {
	st, err := f.Lstat(".")
	if err != nil || st.Mode&0o777 == mode&0o777 {
		return st, err
	}
	_ = f.Chmod(".", st.Mode&0o7000|mode&0o777) // some filesystems have no modes
	return f.Lstat(".")
}

func (fs *filesystem) openForWriting(n *node) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return slices.ContainsFunc(n.files, func(fd int) bool {
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		return err == nil && flags&unix.O_ACCMODE != unix.O_RDONLY
	})
}

func (fs *filesystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	fs.mu.Lock()
	if n := fs.nodes[in.NodeId]; n != nil {
		n.files = slices.DeleteFunc(n.files, func(fd int) bool { return fd == int(in.Fh) })
	}
	fs.mu.Unlock()
	unix.Close(int(in.Fh))
	fs.files.Add(-1)
}

// closeFiles closes what the kernel had no time to release.
func (fs *filesystem) closeFiles() {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, n := range fs.nodes {
		for _, fd := range n.files {
			unix.Close(fd)
		}
		n.files = nil
	}
}

// Flush has nothing to do, as writes are not buffered. ENOSYS spares a request at
// each close.
func (fs *filesystem) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }

func (fs *filesystem) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	n, err := unix.Pread(int(in.Fh), buf[:in.Size], int64(in.Offset))
	return fuse.ReadResultData(buf[:max(n, 0)]), status(err)
}

func (fs *filesystem) Write(cancel <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	return fs.Writev(cancel, in, [][]byte{data})
}

func (fs *filesystem) Writev(_ <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	flags := 0
	if in.Flags&unix.O_APPEND != 0 && in.WriteFlags&fuse.WRITE_CACHE == 0 {
		flags = unix.RWF_APPEND // the host may have appended too
	}
	n, err := unix.Pwritev2(int(in.Fh), data, int64(in.Offset), flags)
	fs.links.written(int(in.Fh))
	return uint32(max(n, 0)), status(err)
}

func (fs *filesystem) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	offset, err := unix.Seek(int(in.Fh), int64(in.Offset), int(in.Whence))
	out.Offset = uint64(offset)
	return status(err)
}

func (fs *filesystem) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	if in.FsyncFlags&1 != 0 {
		return status(unix.Fdatasync(int(in.Fh)))
	}
	return status(unix.Fsync(int(in.Fh)))
}

func (fs *filesystem) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return status(unix.Fallocate(int(in.Fh), in.Mode, int64(in.Offset), int64(in.Length)))
}
