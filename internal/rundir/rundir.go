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
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// Tmp is the subfolder for temporary files. It is made once the folder is locked, so a
// folder that has it and is not locked belongs to no living run.
const Tmp = "tmp"

// unlockedTime is how long a folder without [Tmp] is left to the run that may be about to lock it.
const unlockedTime = time.Minute

// A Folder is one run's. Only its owner can enter it.
type Folder struct {
	// Path holds no symlinks.
	Path string
	lock *os.File
	// sweeping counts the removal of what killed runs have left beside it.
	sweeping sync.WaitGroup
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
// It also starts to remove the folders that killed runs have left in that place.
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
			f.sweeping.Go(func() { _, _ = sweep(parent) }) // gc reports what this cannot do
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
	if !isOurs(lock) { // a sweep has taken it, and another user has made one of that name
		lock.Close()
		return nil, unix.EEXIST
	}
	f := &Folder{Path: path, lock: lock}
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
	defer f.sweeping.Wait()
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
		size, sweepErr := sweep(parent)
		freed, err = freed+size, errors.Join(err, sweepErr)
	}
	return freed, err
}

func sweep(parent string) (freed int64, err error) {
	ours := prefix()
	for _, e := range hostpath.List(parent) {
		if strings.HasPrefix(e.Name(), ours) {
			size, removeErr := removeIfAbandoned(parent + "/" + e.Name())
			freed, err = freed+size, errors.Join(err, removeErr)
		}
	}
	return freed, err
}

func isOurs(dir *os.File) bool {
	var st unix.Stat_t
	return unix.Fstat(int(dir.Fd()), &st) == nil && int(st.Uid) == os.Geteuid()
}

// mayBeNew reports whether a run may have just made the folder, and not yet locked it.
func mayBeNew(dir *os.File) bool {
	var st unix.Stat_t
	if unix.Fstatat(int(dir.Fd()), Tmp, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
		return false
	}
	info, err := dir.Stat()
	return err != nil || time.Since(info.ModTime()) < unlockedTime
}

func removeIfAbandoned(path string) (freed int64, err error) {
	dir, err := hostpath.Open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return 0, nil // it has gone, or is not ours
	}
	defer dir.Close()
	if !isOurs(dir) || mayBeNew(dir) {
		return 0, nil
	}
	if locked := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); locked != nil {
		return 0, nil // its run lives
	}
	return removeHeld(path, dir)
}
