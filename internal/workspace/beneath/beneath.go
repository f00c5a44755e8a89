// Package beneath reaches files from a folder's descriptor and follows no symlink
// on the way, so that a tree which a command controls cannot lead outside.
package beneath

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// Dir is an open folder. Its methods take clean relative paths, and "." is the
// folder itself.
type Dir int

// Open opens an absolute path that holds no symlink.
func Open(name string) (Dir, error) {
	fd, err := hostpath.OpenAt(unix.AT_FDCWD, name, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return Dir(fd), nil
}

// Close closes the folder.
func (d Dir) Close() { unix.Close(int(d)) }

// Open returns a descriptor. With O_PATH, a symlink at the end is itself opened.
func (d Dir) Open(rel string, flags int) (int, error) {
	if strings.HasPrefix(rel, "/") {
		return -1, unix.EXDEV
	}
	return hostpath.OpenAt(int(d), rel, flags|unix.O_NOFOLLOW)
}

// Folder opens a subfolder.
func (d Dir) Folder(rel string) (Dir, error) {
	fd, err := d.Open(rel, unix.O_PATH|unix.O_DIRECTORY)
	return Dir(fd), err
}

// At calls use with the folder that holds rel, and rel's name in it.
func (d Dir) At(rel string, use func(dir int, name string) error) error {
	dir, name := path.Split(rel)
	if dir == "" {
		return use(int(d), name)
	}
	parent, err := d.Folder(dir[:len(dir)-1])
	if err != nil {
		return err
	}
	defer parent.Close()
	return use(int(parent), name)
}

// Lstat describes rel itself.
func (d Dir) Lstat(rel string) (st unix.Stat_t, err error) {
	if rel == "." {
		err = unix.Fstat(int(d), &st)
		return st, err
	}
	err = d.At(rel, func(dir int, name string) error { return unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) })
	return st, err
}

// Readlink returns a symlink's text.
func (d Dir) Readlink(rel string) (target string, err error) {
	err = d.At(rel, func(dir int, name string) error {
		var buf [unix.PathMax]byte
		n, err := unix.Readlinkat(dir, name, buf[:])
		target = string(buf[:max(n, 0)])
		return err
	})
	return target, err
}

// Chmod sets the mode of rel, which must not be a symlink.
func (d Dir) Chmod(rel string, mode uint32) error {
	if rel == "." {
		return unix.Chmod(ProcPath(int(d)), mode)
	}
	fd, err := d.Open(rel, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Chmod(ProcPath(fd), mode)
}

// OpenRegular opens a regular file for reading. It neither waits for a FIFO nor
// reads from one.
func (d Dir) OpenRegular(rel string) (*os.File, error) {
	fd, err := d.Open(rel, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		unix.Close(fd)
		return nil, errors.Join(err, errors.New("not a regular file"))
	}
	return os.NewFile(uintptr(fd), rel), nil
}

// AsOwner runs op. If permissions stop it, it runs op again with the owner given
// full access to rel and each folder above it, and then puts their modes back.
func (d Dir) AsOwner(rel string, op func() error) error {
	err := op()
	if !errors.Is(err, unix.EACCES) {
		return err
	}
	at := int(d)
	for _, name := range slices.Concat([]string{"."}, strings.Split(rel, "/")) {
		if name != "." {
			if at, err = Dir(at).Open(name, unix.O_PATH); err != nil {
				break
			}
			defer unix.Close(at)
		}
		var st unix.Stat_t
		if unix.Fstat(at, &st) != nil || st.Mode&0o700 == 0o700 {
			continue
		}
		if self := ProcPath(at); unix.Chmod(self, st.Mode&0o7777|0o700) == nil {
			defer unix.Chmod(self, st.Mode&0o7777) //nolint:errcheck // it has just worked
		}
	}
	return op()
}

// ProcPath names the very file that a descriptor refers to, for the calls that do
// not take an O_PATH descriptor.
func ProcPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// Absent reports whether err means that nothing can be reached at a path.
func Absent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// Join returns the path of an entry of the folder dir.
func Join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}

// IsDir reports whether a mode is a folder's.
func IsDir(mode uint32) bool { return mode&unix.S_IFMT == unix.S_IFDIR }
