package gitmeta

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// These are the only writes to the user's tree. They follow no symlink, since a
// command may still be running.

const asideMark = ".isolate-"

func chmodFolder(dir string, mode uint32) error {
	f, err := hostpath.Open(dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(int(f.Fd())), mode&0o7777)
}

// setAside returns the file's new name, which no command could have guessed.
func setAside(path, replacement string) (string, error) {
	dir, name := filepath.Dir(path), filepath.Base(path)
	parent, err := hostpath.Open(dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return "", err
	}
	defer parent.Close()
	at, aside := int(parent.Fd()), name[:min(len(name), 200)]+asideMark+strings.ToLower(rand.Text()[:8])
	err = unix.Renameat(at, name, at, aside)
	if st, ok := lstat(dir); errors.Is(err, unix.EACCES) && ok && chmodFolder(dir, st.Mode|0o700) == nil {
		err = unix.Renameat(at, name, at, aside)
	}
	if err != nil || replacement == "" {
		return aside, err
	}
	// A config keeps its mode, for it may hold a token.
	mode := uint32(0o600)
	if st, ok := lstat(dir + "/" + aside); ok {
		mode |= st.Mode & 0o066
	}
	fd, err := unix.Openat(at, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return aside, err
	}
	f := os.NewFile(uintptr(fd), path)
	_, err = f.WriteString(replacement)
	return aside, errors.Join(err, f.Close())
}
