package fusefs

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
)

// listedTime is how long the kernel may use a name that it knows only from a listing. That
// spares a program which walks the tree a lookup of each entry. It is short, since a name is
// never expired, and inotify can tell of a change before the kernel has taken the listing in.
const listedTime = 100 * time.Millisecond

// listed is an entry of a folder on the host, which may be hidden. Its offset is a hash of
// its name, so a reader keeps its place while entries come and go.
type listed = fuse.DirEntry

// OpenDir declines, after which the kernel opens folders by itself and caches
// their listings.
func (fs *filesystem) OpenDir(<-chan struct{}, *fuse.OpenIn, *fuse.OpenOut) fuse.Status {
	return fuse.ENOSYS
}

func (fs *filesystem) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return fs.readDir(in, func(uint32) bool { return false }, func(_ *opened, e listed, _ *unix.Stat_t) bool { return out.AddDirEntry(e) })
}

// ReadDirPlus lists a folder, and answers the lookups of its subfolders in advance. It does so
// for files only while commands are using some, since that would slow a program such as find.
func (fs *filesystem) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	usingFiles := time.Since(fs.started)-time.Duration(fs.fileUsed.Load()) < listedTime
	wanted := func(mode uint32) bool { return usingFiles || beneath.IsDir(mode) }
	return fs.readDir(in, wanted, func(dir *opened, e listed, st *unix.Stat_t) bool {
		entry := out.AddDirLookupEntry(e)
		// A name that the kernel knows is left alone. Another node in its place would
		// remove a mount that lies on it.
		if entry != nil && st != nil && wanted(st.Mode) && !fs.knows(dir.node, e.Name) {
			fs.enter(dir, e.Name, st, entry)
			valid := min(entry.EntryTimeout(), listedTime)
			entry.SetEntryTimeout(valid)
			entry.SetAttrTimeout(valid)
		}
		return entry != nil
	})
}

// noteFileUse records that a command has asked for a file.
func (fs *filesystem) noteFileUse() { fs.fileUsed.Store(int64(time.Since(fs.started))) }

func (fs *filesystem) knows(dir *node, name string) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return dir.children[name] != nil
}

// readDir calls add for each visible entry after the request's offset, until add reports that
// the answer is full. add gets the attributes of at least the kinds of entry that are wanted,
// unless the host refuses them.
func (fs *filesystem) readDir(in *fuse.ReadIn, wanted func(mode uint32) bool, add func(*opened, listed, *unix.Stat_t) bool) fuse.Status {
	if fs.endListing(in) {
		return fuse.OK
	}
	return fs.with(in.NodeId, func(dir *opened) (err error) {
		fs.mu.Lock()
		listing := dir.listing
		fs.mu.Unlock()
		if in.Offset == 0 || listing == nil {
			if listing, err = list(dir); err != nil {
				return err
			}
		}
		next, _ := slices.BinarySearchFunc(listing, in.Offset+1, func(e listed, offset uint64) int { return cmp.Compare(e.Off, offset) })
		last := in.Offset
		var st unix.Stat_t
		for _, e := range listing[next:] {
			attributes, visible := fs.judgeListed(dir, &e, wanted(e.Mode), &st)
			if !visible {
				continue
			}
			if !add(dir, e, attributes) {
				last = 0
				break
			}
			last = e.Off
		}
		fs.mu.Lock()
		defer fs.mu.Unlock()
		if dir.listing, dir.listingEnd = listing, last; last != 0 {
			dir.listing = nil
		}
		return nil
	})
}

// endListing reports whether a request only asks if anything follows the entry with which a
// listing has just ended. The host need not be asked about that.
func (fs *filesystem) endListing(in *fuse.ReadIn) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	dir := fs.nodes[in.NodeId]
	if dir == nil || in.Offset == 0 || in.Offset != dir.listingEnd {
		return false
	}
	dir.listingEnd = 0
	return true
}

// judgeListed reports whether commands see an entry as it is now. It returns st if it has
// filled that with the entry's attributes.
func (fs *filesystem) judgeListed(dir *opened, e *listed, withAttributes bool, st *unix.Stat_t) (attributes *unix.Stat_t, visible bool) {
	if e.Name == "." || e.Name == ".." {
		return nil, true
	}
	// The count of links says if a file could have a hidden name too.
	if withAttributes || e.Mode == unix.S_IFREG && fs.guard.Hides() {
		switch err := unix.Fstatat(int(dir.fd), e.Name, st, unix.AT_SYMLINK_NOFOLLOW); {
		case err == nil:
			attributes, e.Mode = st, st.Mode
		case errors.Is(err, unix.ENOENT):
			return nil, false
		}
	}
	if attributes == nil {
		*st = unix.Stat_t{Mode: e.Mode}
	}
	return attributes, fs.shows(beneath.Join(dir.rel, e.Name), st)
}

// list returns all that the host has in a folder, in the order of the offsets.
func list(dir *opened) ([]listed, error) {
	entries, err := dir.fd.List(".")
	listing := make([]listed, 0, 2+len(entries))
	listing = append(listing, listed{Name: ".", Mode: unix.S_IFDIR, Ino: dir.st.Ino, Off: 1}, listed{Name: "..", Mode: unix.S_IFDIR, Off: 2})
	for _, e := range entries {
		listing = append(listing, listed{Name: e.Name, Mode: e.Type, Ino: e.Ino, Off: uint64(workspace.RootKey.Child(e.Name))>>2 + 3})
	}
	slices.SortFunc(listing, func(a, b listed) int { return cmp.Compare(a.Off, b.Off) })
	return listing, err
}
