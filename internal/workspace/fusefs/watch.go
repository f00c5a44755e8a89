package fusefs

import (
	"bytes"
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace/beneath"
)

const (
	nameEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO
	events     = nameEvents | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_EXCL_UNLINK | unix.IN_ONLYDIR
	// maxWatches leaves most of the user's quota to editors. Past it, or past the
	// quota, a folder is not cached.
	maxWatches = 32768
	// eventPause lets events pile up and merge. Most are echoes of our own writes.
	eventPause = 2 * time.Millisecond
)

func (fs *filesystem) control(use func(inotify int)) {
	if conn, err := fs.inotify.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { use(int(fd)) }) // it is closed when the mount has gone
	}
}

// watch asks to hear of changes in the folder n.
func (fs *filesystem) watch(n *node, rel string) {
	dir, err := fs.root.Folder(rel)
	if err != nil {
		return
	}
	defer dir.Close()
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if len(fs.watches) == maxWatches {
		return
	}
	fs.control(func(inotify int) {
		if watch, err := unix.InotifyAddWatch(inotify, beneath.ProcPath(int(dir)), events); err == nil {
			if old := fs.watches[int32(watch)]; old != nil {
				old.watch = 0 // the same folder under its former name
			}
			n.watch, fs.watches[int32(watch)] = int32(watch), n
		}
	})
}

// unwatch is called with mu held.
func (fs *filesystem) unwatch(n *node) {
	if n.watch != 0 {
		fs.control(func(inotify int) { _, _ = unix.InotifyRmWatch(inotify, uint32(n.watch)) })
		delete(fs.watches, n.watch)
		n.watch = 0
	}
}

// expire has the kernel ask for a node's attributes again. Names are never expired:
// that takes a folder's lock, and could hang a launcher that is killed meanwhile.
func (fs *filesystem) expire(n *node) { fs.server.InodeNotify(n.id, -1, 0) }

// followHost passes on what changes on the host, until the inotify file is closed.
func (fs *filesystem) followHost() {
	buf := make([]byte, 64<<10)
	for {
		size, err := fs.inotify.Read(buf)
		if err != nil {
			return
		}
		for n, relist := range fs.affected(buf[:size]) {
			if relist {
				fs.server.InodeNotify(n.id, 0, 0)
			} else {
				fs.expire(n)
			}
		}
		if size < len(buf)/2 {
			time.Sleep(eventPause)
		}
	}
}

// affected returns the nodes that events concern, and which have a new listing.
func (fs *filesystem) affected(events []byte) map[*node]bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	nodes := map[*node]bool{}
	note := func(n *node, relist bool) { nodes[n] = nodes[n] || relist }
	// A record is: watch (4 bytes), mask (4), cookie (4), length (4), padded name.
	for len(events) >= unix.SizeofInotifyEvent {
		dir, mask := fs.watches[int32(binary.NativeEndian.Uint32(events))], binary.NativeEndian.Uint32(events[4:])
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
		name := bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00")
		events = events[end:]
		switch {
		case mask&unix.IN_Q_OVERFLOW != 0:
			for _, n := range fs.nodes {
				note(n, n.kind == unix.S_IFDIR)
			}
		case dir == nil:
		case mask&unix.IN_IGNORED != 0:
			fs.unwatch(dir)
			note(dir, true)
		default:
			if child := dir.children[string(name)]; child != nil {
				note(child, false)
			}
			if len(name) == 0 || mask&nameEvents != 0 {
				note(dir, mask&nameEvents != 0)
			}
		}
	}
	return nodes
}
