// Package rundir makes the host folder that holds the home and the temporary files of a
// sandbox without mounts, and removes those that killed runs have left.
package rundir

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// Tmp is the subfolder for temporary files. It is made once the folder is locked, so a
// folder that has it and is not locked belongs to no living run.
const Tmp = "tmp"

// A Folder is one run's. Only its owner can enter it.
type Folder struct {
	// Path holds no symlinks.
	Path string
	lock *os.File
}

// parents returns the places for such folders, the best first.
func parents() (dirs []string) {
	for _, dir := range [...]string{os.TempDir(), "/tmp", "/var/tmp", "/dev/shm"} {
		if r, err := hostpath.Resolve(dir); filepath.IsAbs(dir) && err == nil && r.Missing == "" && !slices.Contains(dirs, r.Path) {
			dirs = append(dirs, r.Path)
		}
	}
	return dirs
}

func prefix() string { return "isolate-run-" + strconv.Itoa(os.Geteuid()) + "-" }

// Create makes a folder in a place for which shown is false. Runs with one key get the same
// path where they can, since build tools note the path of the home and start again when it changes.
func Create(key string, shown func(dir string) bool) (*Folder, error) {
	err := errors.New("commands would see each of the host's temporary folders")
	for _, parent := range slices.DeleteFunc(parents(), shown) {
		stem := fmt.Sprintf("%s/%s%.3x", parent, prefix(), sha256.Sum256([]byte(key)))
		var f *Folder
		if f, err = create(stem); errors.Is(err, unix.EEXIST) {
			_, _ = removeIfAbandoned(stem) // if it stays, another name is used
			f, err = create(stem)
		}
		if errors.Is(err, unix.EEXIST) {
			f, err = create(stem + "-" + strings.ToLower(rand.Text()[:8]))
		}
		if err == nil {
			return f, nil
		}
	}
	return nil, fmt.Errorf("no place for the sandbox's home and temporary files: %w\n  name a writable folder outside the workspace in TMPDIR", err)
}

func create(path string) (*Folder, error) {
	if err := os.Mkdir(path, 0o700); err != nil {
		return nil, err
	}
	lock, err := hostpath.Open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	f := &Folder{path, lock}
	if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX); err == nil {
		err = unix.Mkdirat(int(lock.Fd()), Tmp, 0o700)
	}
	if err != nil {
		return nil, errors.Join(err, f.Remove())
	}
	return f, nil
}

// Lock returns the locked descriptor. The folder counts as in use while any process has it.
func (f *Folder) Lock() *os.File { return f.lock }

// Remove removes the folder, unless that has been done. No command may be left.
func (f *Folder) Remove() error {
	defer f.lock.Close()
	_, err := removeHeld(f.Path, f.lock)
	return err
}

// removeHeld removes the folder at path if it is still the one that dir has open. The name
// may be another run's by now.
func removeHeld(path string, dir *os.File) (freed int64, err error) {
	if !hostpath.SameFile(path, "/proc/self/fd/"+strconv.Itoa(int(dir.Fd()))) {
		return 0, nil
	}
	return hostpath.RemoveTree(filepath.Dir(path), filepath.Base(path))
}

// Sweep removes this user's folders that no run holds, and returns the bytes freed.
func Sweep() (freed int64, err error) {
	for _, parent := range parents() {
		for _, e := range hostpath.List(parent) {
			if strings.HasPrefix(e.Name(), prefix()) {
				size, removeErr := removeIfAbandoned(parent + "/" + e.Name())
				freed, err = freed+size, errors.Join(err, removeErr)
			}
		}
	}
	return freed, err
}

func removeIfAbandoned(path string) (freed int64, err error) {
	dir, err := hostpath.Open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return 0, nil // it has gone, or is not ours
	}
	defer dir.Close()
	var st unix.Stat_t
	fd := int(dir.Fd())
	if unix.Fstat(fd, &st) != nil || int(st.Uid) != os.Geteuid() || unix.Fstatat(fd, Tmp, &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return 0, nil
	}
	if locked := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); locked != nil {
		return 0, nil // its run lives
	}
	return removeHeld(path, dir)
}
