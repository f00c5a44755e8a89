package files

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxFolders is how many folders are kept open from one call to the next.
	maxFolders = 64
	// folderLife is how long they are kept.
	folderLife = 10 * time.Millisecond
)

// folders opens resolved folders one name at a time, and fails at a symlink. openat2 could do
// that in one call, but the sandbox's filter does not allow it. Since a walk takes several
// times as long as the open that it is for, the folders are kept for the next calls.
//
// A kept folder is used only if its path still leads to it. That misses one change: a folder
// above it has been moved, and a symlink to the new place put in its stead. So all are closed
// when the guest moves a folder, and after folderLife in case the host has.
type folders struct {
	byPath map[string]keptFolder
	// opened also holds those that byPath has dropped, which the current call may still be using.
	opened []int
	since  time.Time
}

type keptFolder struct {
	fd       int
	dev, ino uint64
}

// open returns an O_PATH descriptor, which stays valid until trim or close is called.
func (c *folders) open(path string) (int, error) {
	var st unix.Stat_t
	if kept, ok := c.byPath[path]; ok && unix.Lstat(path, &st) == nil && st.Dev == kept.dev && st.Ino == kept.ino {
		return kept.fd, nil
	}
	parent, name := unix.AT_FDCWD, "/"
	if path != "/" {
		var err error
		if parent, name, err = c.openParent(path); err != nil {
			return -1, err
		}
	}
	fd, err := unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if len(c.opened) == 0 {
		c.byPath, c.since = map[string]keptFolder{}, time.Now()
	}
	c.opened = append(c.opened, fd)
	if err := unix.Fstat(fd, &st); err != nil {
		return -1, err
	}
	c.byPath[path] = keptFolder{fd, st.Dev, st.Ino}
	return fd, nil
}

// openParent returns the folder that holds a resolved path, and the path's name in it.
func (c *folders) openParent(path string) (folder int, name string, err error) {
	i := strings.LastIndexByte(path, '/')
	if name = path[i+1:]; name == "" {
		name = "."
	}
	folder, err = c.open(path[:max(i, 1)])
	return folder, name, err
}

// trim closes all folders if they are too many or too old.
func (c *folders) trim() {
	if len(c.opened) > maxFolders || len(c.opened) > 0 && time.Since(c.since) > folderLife {
		c.close()
	}
}

func (c *folders) close() {
	for _, fd := range c.opened {
		unix.Close(fd)
	}
	c.byPath, c.opened = nil, c.opened[:0]
}

// place is a resolved path, with what was there when it was looked at.
type place struct {
	path string
	// folder holds the entry called name. It is -1 if it could not be opened.
	folder int
	name   string
	stat   unix.Stat_t
	// missing says why stat is empty.
	missing error
}

func (p *place) is(kind uint32) bool { return p.stat.Mode&unix.S_IFMT == kind }

// look finds what is at a path, and follows no symlink on the way or at the end.
func (c *folders) look(path string) (p place) {
	p.path = path
	if p.folder, p.name, p.missing = c.openParent(path); p.missing == nil {
		p.missing = unix.Fstatat(p.folder, p.name, &p.stat, unix.AT_SYMLINK_NOFOLLOW)
	}
	return p
}

// open opens a plain file or a folder, and brings p.stat up to date. Anything else could
// block, or be a way to talk to the host.
func (p *place) open(flags int) (int, error) {
	special := func() bool { return !p.is(unix.S_IFREG) && !p.is(unix.S_IFDIR) && !p.is(unix.S_IFLNK) }
	switch {
	case p.folder < 0, p.missing != nil && flags&unix.O_CREAT == 0:
		return -1, p.missing
	case p.missing == nil && special(): // even opening one can have an effect
		return -1, unix.ENOTSUP
	}
	fd, err := unix.Openat(p.folder, p.name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0o666)
	if err != nil {
		return -1, err
	}
	if err = unix.Fstat(fd, &p.stat); err == nil && special() {
		err = unix.ENOTSUP
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// openResolved is [place.open] for a path that is used once.
func openResolved(path string, flags int) (*os.File, error) {
	var c folders
	defer c.close()
	p := c.look(path)
	fd, err := p.open(flags)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}
