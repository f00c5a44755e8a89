package fusefs

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
)

// cacheTime bounds how long a change on the host that inotify misses, such as a
// write through mmap, goes unseen by stat. Opening a file always sees it.
const cacheTime = time.Minute

// node is an inode that the kernel knows. The filesystem's mu guards all but the
// first three fields, which never change, and opening.
type node struct {
	id    uint64
	inode workspace.Inode
	kind  uint32
	// opening is held while a file is opened, so that nothing uses its pages while they are filled.
	opening sync.Mutex

	parent   *node
	name     string
	children map[string]*node
	// gone is set once the node has no path.
	gone    bool
	lookups uint64
	// files are the descriptors that are open on it.
	files []int
	// told is what the kernel last heard, and cached what its pages date from.
	told, cached version
	// watch is a folder's inotify watch, or 0.
	watch int32
	// listing is kept while a folder is being read. After that, listingEnd is the offset of
	// the last entry that was sent.
	listing    []listed
	listingEnd uint64
}

// version changes whenever a file does.
type version struct {
	size         int64
	mtime, ctime unix.Timespec
}

func versionOf(st *unix.Stat_t) version { return version{st.Size, st.Mtim, st.Ctim} }

func (n *node) is(st *unix.Stat_t) bool {
	return n.id == fuse.FUSE_ROOT_ID || n.inode == workspace.Inode{Dev: st.Dev, Ino: st.Ino} && n.kind == st.Mode&unix.S_IFMT
}

func (n *node) detach() {
	if n.parent != nil && n.parent.children[n.name] == n {
		delete(n.parent.children, n.name)
	}
	n.gone = true
}

func (n *node) attach(parent *node, name string) {
	if old := parent.children[name]; old != nil {
		old.detach()
	}
	if parent.children == nil {
		parent.children = map[string]*node{}
	}
	parent.children[name], n.parent, n.name, n.gone = n, parent, name, false
}

// find returns a node and its path. The node is there even if the path is not.
func (fs *filesystem) find(id uint64) (n *node, rel string, err error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n = fs.nodes[id]; n == nil {
		return &node{}, "", unix.ESTALE
	}
	names := make([]string, 0, 16)
	for at := n; at != nil; at = at.parent {
		if at.gone {
			return n, "", unix.ESTALE
		}
		if at.parent != nil {
			names = append(names, at.name)
		}
	}
	if len(names) == 0 {
		return n, ".", nil
	}
	slices.Reverse(names)
	return n, strings.Join(names, "/"), nil
}

// opened is a node whose path was found to lead to it.
type opened struct {
	*node
	rel string
	fd  beneath.Dir
	st  unix.Stat_t
}

// open opens a node as a path. Close its fd when done.
func (fs *filesystem) open(id uint64) (opened, error) { return fs.openWith(id, unix.O_PATH) }

func (fs *filesystem) openWith(id uint64, flags int) (o opened, err error) {
	if o.node, o.rel, err = fs.find(id); err != nil {
		return o, err
	}
	fd, err := fs.root.Open(o.rel, flags)
	if beneath.Absent(err) {
		return o, unix.ESTALE
	} else if err != nil {
		return o, err
	}
	o.fd = beneath.Dir(fd)
	if unix.Fstat(fd, &o.st) != nil || !o.is(&o.st) {
		o.fd.Close()
		return o, unix.ESTALE
	}
	return o, nil
}

// with calls use with a node that is open as a path, while no rename can happen.
func (fs *filesystem) with(id uint64, use func(o *opened) error) fuse.Status {
	fs.paths.RLock()
	defer fs.paths.RUnlock()
	o, err := fs.open(id)
	if err != nil {
		return status(err)
	}
	defer o.fd.Close()
	return status(use(&o))
}

// enter tells the kernel of the entry name in dir.
func (fs *filesystem) enter(dir *opened, name string, st *unix.Stat_t, out *fuse.EntryOut) *node {
	fs.mu.Lock()
	n := dir.children[name]
	if n == nil || !n.is(st) {
		fs.lastID++
		n = &node{id: fs.lastID, inode: workspace.Inode{Dev: st.Dev, Ino: st.Ino}, kind: st.Mode & unix.S_IFMT}
		n.attach(dir.node, name)
		fs.nodes[n.id] = n
	}
	n.lookups++
	unwatched := n.kind == unix.S_IFDIR && n.watch == 0
	fs.mu.Unlock()
	if unwatched {
		fs.watch(n, beneath.Join(dir.rel, name))
	}
	out.NodeId = n.id
	valid := fs.describe(n, st, &out.Attr)
	out.SetEntryTimeout(valid)
	out.SetAttrTimeout(valid)
	return n
}

// describe fills in a node's attributes, and returns how long they hold.
func (fs *filesystem) describe(n *node, st *unix.Stat_t, out *fuse.Attr) time.Duration {
	*out = fuse.Attr{
		Ino: st.Ino, Size: uint64(st.Size), Blocks: uint64(st.Blocks), Blksize: uint32(st.Blksize),
		Mode: st.Mode, Nlink: uint32(st.Nlink), Rdev: uint32(st.Rdev), Owner: fuse.Owner{Uid: st.Uid, Gid: st.Gid},
		Atime: uint64(st.Atim.Sec), Mtime: uint64(st.Mtim.Sec), Ctime: uint64(st.Ctim.Sec),
		Atimensec: uint32(st.Atim.Nsec), Mtimensec: uint32(st.Mtim.Nsec), Ctimensec: uint32(st.Ctim.Nsec),
	}
	switch out.Uid {
	case fs.owner.Uid:
		out.Owner = fs.inside // the kernel writes no file whose group is not mapped
	case fs.inside.Uid:
		out.Uid = fs.owner.Uid // which is not mapped, as the host's root is not
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n.told = versionOf(st)
	watched := n.parent == nil || n.parent.watch != 0
	if n.kind == unix.S_IFDIR {
		out.Nlink = 1 // the true count would tell of hidden subfolders
		watched = watched && n.watch != 0
	}
	// A file with several names can change through any of them.
	if !watched || out.Nlink > 1 {
		return 0
	}
	return cacheTime
}

func (fs *filesystem) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if name == "." || name == ".." {
		return fuse.ENOENT
	}
	return fs.with(in.NodeId, func(dir *opened) error {
		st, err := dir.fd.Lstat(name)
		if err == nil && !fs.shows(beneath.Join(dir.rel, name), &st) {
			err = unix.ENOENT
		}
		if err != nil {
			return err
		}
		if n := fs.enter(dir, name, &st, out); n.kind != unix.S_IFDIR {
			fs.noteFileUse()
		}
		return nil
	})
}

func (fs *filesystem) Forget(id, lookups uint64) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n := fs.nodes[id]
	if n == nil || id == fuse.FUSE_ROOT_ID {
		return
	}
	if n.lookups -= min(lookups, n.lookups); n.lookups == 0 {
		n.detach()
		fs.unwatch(n)
		delete(fs.nodes, id)
	}
}

// withInode calls use with a descriptor of a node. One that is open will do for a
// file that has lost its path, whose rel is then "".
func (fs *filesystem) withInode(id uint64, use func(o *opened) error) fuse.Status {
	fs.paths.RLock()
	defer fs.paths.RUnlock()
	o, err := fs.open(id)
	if err != nil {
		fs.mu.Lock()
		fd := -1
		if len(o.files) > 0 {
			fd, err = unix.FcntlInt(uintptr(o.files[0]), unix.F_DUPFD_CLOEXEC, 0)
		}
		fs.mu.Unlock()
		if err != nil {
			return status(err)
		}
		o.fd, o.rel, err = beneath.Dir(fd), "", unix.Fstat(fd, &o.st)
	}
	defer o.fd.Close()
	if err == nil {
		err = use(&o)
	}
	return status(err)
}

func (fs *filesystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return fs.withInode(in.NodeId, func(o *opened) error {
		if o.rel != "" && o.kind == unix.S_IFREG && fs.level(o.rel, &o.st) == policy.LevelNone {
			return unix.ESTALE // it has become a hard link to a hidden file
		}
		if valid := fs.describe(o.node, &o.st, &out.Attr); o.rel != "" {
			out.SetTimeout(valid)
		}
		return nil
	})
}

func (fs *filesystem) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return fs.withInode(in.NodeId, func(o *opened) error {
		// Without a path there is nothing to judge, so the file must be open for writing.
		if o.rel == "" && !fs.openForWriting(o.node) || o.rel != "" && fs.level(o.rel, &o.st) < policy.LevelWrite {
			return unix.EACCES
		}
		if err := fs.setAttributes(o, in); err != nil {
			return err
		}
		err := unix.Fstat(int(o.fd), &o.st)
		if err == nil && o.rel != "" {
			fs.links.changedTo(&o.st)
		}
		out.SetTimeout(fs.describe(o.node, &o.st, &out.Attr))
		return err
	})
}

func (fs *filesystem) setAttributes(o *opened, in *fuse.SetAttrIn) (err error) {
	// This name leads to the inode itself, even if that is a symlink.
	self := beneath.ProcPath(int(o.fd))
	if uid, ok := in.GetUID(); ok && (uid != fs.inside.Uid || o.st.Uid != fs.owner.Uid) {
		return unix.EPERM
	}
	if gid, ok := in.GetGID(); ok && gid != fs.inside.Gid {
		return unix.EPERM
	}
	if mode, ok := in.GetMode(); ok {
		if o.kind != unix.S_IFDIR {
			mode &^= unix.S_ISUID | unix.S_ISGID
		}
		err = unix.Chmod(self, mode)
	}
	if size, ok := in.GetSize(); ok && err == nil {
		if fh, ok := in.GetFh(); ok {
			err = unix.Ftruncate(int(fh), int64(size))
		}
		// An open with O_TRUNC may name no file, or one that is only for reading.
		if in.Valid&fuse.FATTR_FH == 0 || err != nil {
			err = unix.Truncate(self, int64(size))
		}
	}
	if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) != 0 && err == nil {
		err = unix.UtimesNanoAt(unix.AT_FDCWD, self, []unix.Timespec{
			timeOf(in.Valid&fuse.FATTR_ATIME, in.Valid&fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
			timeOf(in.Valid&fuse.FATTR_MTIME, in.Valid&fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
		}, 0)
	}
	return err
}

func timeOf(set, now uint32, sec uint64, nsec uint32) unix.Timespec {
	switch {
	case set == 0:
		return unix.Timespec{Nsec: unix.UTIME_OMIT}
	case now != 0:
		return unix.Timespec{Nsec: unix.UTIME_NOW}
	}
	return unix.Timespec{Sec: int64(sec), Nsec: int64(nsec)}
}

func (fs *filesystem) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, code fuse.Status) {
	code = fs.with(in.NodeId, func(o *opened) error {
		text, err := o.fd.Readlink("")
		target = []byte(text)
		return err
	})
	return target, code
}
