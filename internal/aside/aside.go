// Package aside renames a planted file, so that nothing runs it and nothing is lost. It
// follows no symlink, since a command may still be running.
package aside

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// Mark is part of the name of every file that was moved aside.
const Mark = ".isolate-"

// Move renames a file within its folder, and writes the replacement in its place unless
// that is "". It returns the new name, which no command could have guessed.
func Move(path, replacement string) (string, error) {
	dir, name := filepath.Dir(path), filepath.Base(path)
	parent, err := hostpath.Open(dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return "", err
	}
	defer parent.Close()
	at, aside := int(parent.Fd()), name[:min(len(name), 200)]+Mark+strings.ToLower(rand.Text()[:8])
	err = unix.Renameat(at, name, at, aside)
	var st unix.Stat_t
	if errors.Is(err, unix.EACCES) && unix.Fstat(at, &st) == nil && hostpath.ChmodFolder(dir, st.Mode|0o700) == nil {
		err = unix.Renameat(at, name, at, aside)
	}
	if err != nil || replacement == "" {
		return aside, err
	}
	// A config keeps its mode, for it may hold a token.
	mode := uint32(0o600)
	if unix.Fstatat(at, aside, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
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
