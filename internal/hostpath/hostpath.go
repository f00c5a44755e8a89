// Package hostpath resolves host paths and tells which symlinks it followed,
// since one that a sandboxed command could have planted must not be trusted.
//
// PID 1 uses this package before path/filepath is initialised, so it must not import that.
package hostpath

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Link is a symlink.
type Link struct {
	// Path is where it is, with no symlink before the last component.
	Path string
	// Target is its text.
	Target string
}

// Resolved is an absolute path without symlinks, and the way there.
type Resolved struct {
	Path  string
	Links []Link
	// Missing is the first component on the way that does not exist, if any. The
	// rest of Path is then as it was given.
	Missing string
}

const maxLinks = 40 // as in the kernel

// Resolve follows the symlinks in an absolute path. The path need not exist.
func Resolve(given string) (Resolved, error) {
	r := Resolved{Path: "/"}
	for rest := given; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := path.Join(r.Path, name)
		if name == "" || name == "." || name == ".." {
			r.Path = next
			continue
		}
		target, err := os.Readlink(next)
		switch {
		case errors.Is(err, unix.EINVAL):
			r.Path = next
			continue
		case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
			r.Path, r.Missing = path.Join(next, rest), next
			return r, nil
		case err != nil:
			return r, err
		case len(r.Links) == maxLinks:
			return r, &fs.PathError{Op: "resolve", Path: given, Err: unix.ELOOP}
		}
		r.Links = append(r.Links, Link{Path: next, Target: target})
		rest = target + "/" + rest
		if path.IsAbs(target) {
			r.Path = "/"
		}
	}
	return r, nil
}

// Foreign reports whether [Resolve] failed at another user's folder. One of this
// user's may have been locked by a command, which can also open it again.
func (r Resolved) Foreign(err error) bool {
	var st unix.Stat_t
	return errors.Is(err, fs.ErrPermission) && unix.Lstat(r.Path, &st) == nil && int(st.Uid) != os.Geteuid()
}

// Touches reports whether the path, or a symlink on the way to it, lies in one of dirs.
func (r Resolved) Touches(dirs []string) bool {
	return WithinAny(r.Path, dirs) || slices.ContainsFunc(r.Links, func(link Link) bool { return WithinAny(link.Path, dirs) })
}

// Escape returns a link that lies in one of the hostile folders and takes the
// path out of that folder.
func (r Resolved) Escape(hostile ...string) (Link, bool) {
	for _, link := range r.Links {
		for _, dir := range hostile {
			if Within(link.Path, dir) && !Within(r.Path, dir) {
				return link, true
			}
		}
	}
	return Link{}, false
}

// Within reports whether path is dir or lies beneath it. Both must be clean and
// absolute, but dir may be empty, and then holds nothing.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && dir != "" && (rest == "" || rest[0] == '/' || dir == "/")
}

// WithinAny is [Within] for any of dirs.
func WithinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Within(path, dir) })
}

// SameFile reports whether two paths lead to one file, following symlinks. It is
// false if either is missing.
func SameFile(a, b string) bool {
	infoA, err := os.Stat(a)
	if err != nil {
		return false
	}
	infoB, err := os.Stat(b)
	return err == nil && os.SameFile(infoA, infoB)
}

// Open opens a path that [Resolve] returned, and fails if any part of it has
// become a symlink since.
func Open(path string, flags int) (*os.File, error) {
	fd, err := OpenAt(unix.AT_FDCWD, path, flags)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// List returns what it can read of a folder, unsorted.
func List(dir string) []fs.DirEntry {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	f := os.NewFile(uintptr(fd), dir)
	defer f.Close()
	entries, _ := f.ReadDir(-1)
	return entries
}
