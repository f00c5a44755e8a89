// Package gitstore reads the objects and refs of a git repository without running git.
//
// A hostile command may have written every byte. So sizes, depths and time are bounded,
// each object is checked against its id, and what cannot be read is an error.
package gitstore

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Files is a view of the files that hold a repository. Its paths are absolute.
type Files interface {
	// Open opens a regular file. For a folder, the error is EISDIR.
	Open(path string) (*os.File, error)
	// List returns the names in a folder.
	List(dir string) ([]string, error)
}

// Host is the host's own files. Like git, it follows symlinks.
type Host struct{}

// maxNames bounds the listing of one folder.
const maxNames = 200_000

var (
	errTooLarge = errors.New("it is too large to check")
	errDamaged  = errors.New("it is damaged")
)

// Open implements [Files]. It does not block on a FIFO.
func (Host) Open(path string) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	var st unix.Stat_t
	switch err = unix.Fstat(fd, &st); {
	case err != nil:
	case st.Mode&unix.S_IFMT == unix.S_IFDIR:
		err = unix.EISDIR
	case st.Mode&unix.S_IFMT != unix.S_IFREG:
		err = errors.New("not a regular file")
	default:
		err = unix.SetNonblock(fd, false)
	}
	if err != nil {
		unix.Close(fd)
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// List implements [Files].
func (Host) List(dir string) ([]string, error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(maxNames)
	switch {
	case errors.Is(err, io.EOF):
		return nil, nil
	case len(names) == maxNames:
		return nil, fmt.Errorf("%s: %w", dir, errTooLarge)
	}
	return names, err
}

// Absent reports whether err says that nothing is at a path.
func Absent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }

// readFile returns a file's content, which is empty if there is no such file.
func readFile(files Files, path string, limit int64) (string, error) {
	f, err := files.Open(path)
	if Absent(err) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if size > limit {
		return "", fmt.Errorf("%s: %w", path, errTooLarge)
	} else if err != nil {
		return "", err
	}
	data := make([]byte, size)
	n, err := f.ReadAt(data, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return string(data[:n]), err
}

// list returns the names in a folder, and none if there is no such folder.
func list(files Files, dir string) ([]string, error) {
	names, err := files.List(dir)
	if Absent(err) {
		return nil, nil
	}
	return names, err
}
