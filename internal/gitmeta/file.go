// Package gitmeta reads git's files and never runs git. It finds what git on the
// host would execute or obey, so that a sandbox can keep commands from changing
// it, and it undoes afterwards what no mount could prevent.
//
// Every file that it reads may have been written by a hostile command.
package gitmeta

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

const maxTextFile = 4 << 20

var errNotText = errors.New("not a regular file of a sensible size")

// openRegular does not block on a FIFO.
func openRegular(path string) (*os.File, int64, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG || unix.SetNonblock(fd, false) != nil {
		unix.Close(fd)
		return nil, 0, &fs.PathError{Op: "open", Path: path, Err: errNotText}
	}
	return os.NewFile(uintptr(fd), path), st.Size, nil
}

func readText(path string) (string, error) {
	f, size, err := openRegular(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if size > maxTextFile {
		return "", &fs.PathError{Op: "read", Path: path, Err: errNotText}
	}
	data := make([]byte, size)
	_, err = io.ReadFull(f, data)
	return string(data), err
}

// readPath reads a file that holds prefix and a path, which may be relative to the
// file's folder. It returns "" for any other file.
func readPath(file, prefix string) string {
	text, _ := readText(file)
	path, ok := strings.CutPrefix(strings.TrimRight(text, "\r\n"), prefix)
	if !ok || path == "" {
		return ""
	}
	// To git, which is written in C, the path ends here.
	path, _, _ = strings.Cut(path, "\x00")
	return from(filepath.Dir(file), path)
}

// from makes a path absolute. It keeps any "..", which may follow a symlink.
func from(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// realPath returns path without symlinks, or "" if nothing is there.
func realPath(path string) string {
	r, err := hostpath.Resolve(path)
	if path == "" || err != nil || r.Missing != "" {
		return ""
	}
	return r.Path
}

func lstat(path string) (st unix.Stat_t, ok bool) {
	ok = unix.Lstat(path, &st) == nil
	return st, ok
}

// fileClock returns the time that a file changed now would get, which lags behind
// the exact one.
func fileClock() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // at worst, every file counts as changed
	return now.Nano()
}

func exists(path string) bool {
	_, ok := lstat(path)
	return ok
}

func isFolder(path string) bool {
	var st unix.Stat_t
	return unix.Stat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR
}

func getenv(environ []string, name string) string {
	for _, pair := range environ {
		if rest, ok := strings.CutPrefix(pair, name); ok && strings.HasPrefix(rest, "=") {
			return rest[1:]
		}
	}
	return ""
}
