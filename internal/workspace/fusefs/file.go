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

// A file of up to prefillSize goes to the kernel when it is first opened for reading.
const prefillSize = 16 << 10

// hostFlags leaves out O_APPEND, which would misplace writes from mapped pages, and
// keeps a FIFO that the host has put there from blocking the open.
func hostFlags(flags uint32) int {
	return int(flags)&(unix.O_ACCMODE|unix.O_SYNC|unix.O_DSYNC) | unix.O_NONBLOCK | unix.O_NOCTTY
}

func (fs *filesystem) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	fs.paths.RLock()
	defer fs.paths.RUnlock()
	o, err := fs.openFile(in.NodeId, in.Flags)
	if err != nil {
		return status(err)
	}
	fs.noteFileUse()
	o.opening.Lock()
	defer o.opening.Unlock()
	if in.Flags&unix.O_ACCMODE == unix.O_RDONLY {
		fs.prefill(&o)
	}
	fs.registerOpenFile(o.node, int(o.fd), in.Flags, &o.st, out)
	return fuse.OK
}

// openFile opens a node as a command asks, if its level allows that.
func (fs *filesystem) openFile(id uint64, flags uint32) (opened, error) {
	// Opening for reading changes nothing, so the file can be judged afterwards. That takes
	// half the system calls. If it fails, the longer way finds the right error.
	if flags&unix.O_ACCMODE == unix.O_RDONLY {
		if o, err := fs.openWith(id, hostFlags(flags)); err == nil {
			if err = fs.mayOpen(&o, policy.LevelRead); err != nil {
				o.fd.Close()
			}
			return o, err
		}
	}
	o, err := fs.open(id)
	if err != nil {
		return o, err
	}
	defer o.fd.Close()
	needed := policy.LevelWrite
	if flags&unix.O_ACCMODE == unix.O_RDONLY {
		needed = policy.LevelRead
	}
	if err := fs.mayOpen(&o, needed); err != nil {
		return o, err
	}
	fd, err := unix.Open(beneath.ProcPath(int(o.fd)), hostFlags(flags)|unix.O_CLOEXEC, 0)
	o.fd = beneath.Dir(fd)
	return o, err
}

func (fs *filesystem) mayOpen(o *opened, needed policy.Level) error {
	switch level := fs.level(o.rel, &o.st); {
	case level == policy.LevelNone:
		return unix.ESTALE
	case level < needed || o.kind != unix.S_IFREG:
		return unix.EACCES
	case fs.files.Load() >= fs.maxFiles:
		return unix.ENFILE
	}
	return nil
}

// prefill puts a small file that is open for reading into the kernel's cache, which spares the request
// to read it. It does so only at a node's first opening: until then no request can hold a page's
// lock, for which this would wait. It updates o.st if the file changes meanwhile.
func (fs *filesystem) prefill(o *opened) {
	fd := int(o.fd)
	before := versionOf(&o.st)
	fs.mu.Lock()
	first := o.cached == version{} && o.told == before
	fs.mu.Unlock()
	if !first || before.size == 0 || before.size > prefillSize {
		return
	}
	content := make([]byte, before.size)
	if n, _ := unix.Pread(fd, content, 0); n != len(content) {
		return // a request to read will meet the same error
	}
	fs.server.InodeNotifyStoreCache(o.id, 0, content)
	if unix.Fstat(fd, &o.st) == nil {
		fs.mu.Lock()
		o.cached = before
		fs.mu.Unlock()
	}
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
