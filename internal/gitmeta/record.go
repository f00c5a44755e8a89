package gitmeta

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/xdg"
)

// A record is a survey on disk, locked for as long as its sandbox lives. One that
// is not locked belongs to a launcher that was killed before it could check.

// A live sandbox touches its record at every pulse. What changes more than a grace
// after the last one is not that sandbox's work, and so may well be the user's.
const pulse, grace = 5 * time.Second, time.Minute

// Record stores g in dir until the returned function is called.
func (g *Guard) Record(dir string) (remove func(), err error) {
	// What another sandbox has planted but not yet been checked for is not the user's.
	for _, path := range records(dir, g.root()) {
		if other, err := readRecord(path); err == nil {
			for _, absent := range other.paths(factAbsent) {
				g.set(factAbsent, absent, other.get(factAbsent, absent))
			}
			if inherited := g.inheritKept(other); inherited {
				break
			}
		}
	}
	prefix := dir + "/" + digest(g.root()) + "-"
	fd, path, err := createLocked(prefix)
	if errors.Is(err, unix.ENOENT) && os.MkdirAll(dir, 0o700) == nil {
		fd, path, err = createLocked(prefix)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	f := os.NewFile(uintptr(fd), path)
	closed := make(chan struct{})
	go keepTouching(path, closed)
	remove = func() {
		close(closed)
		_ = unix.Unlink(path) // if it stays, the next run checks once more
		f.Close()
	}
	if _, err = f.Write(g.encode()); err != nil {
		remove()
		return nil, err
	}
	return remove, nil
}

// createLocked makes a locked file whose name starts with prefix. Another run may take it,
// before it is locked, for one that a killed launcher left. That run could be suspended, so
// createLocked leaves the file to it and makes another.
func createLocked(prefix string) (fd int, path string, err error) {
	for {
		path = prefix + rand.Text()
		if fd, err = unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600); err != nil {
			return -1, "", err
		}
		var st unix.Stat_t
		if err = errors.Join(unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB), unix.Fstat(fd, &st)); err == nil && st.Nlink > 0 {
			return fd, path, nil
		}
		unix.Close(fd)
		if err != nil && !errors.Is(err, unix.EWOULDBLOCK) {
			return -1, "", err
		}
	}
}

func keepTouching(path string, closed <-chan struct{}) {
	ticker := time.NewTicker(pulse)
	defer ticker.Stop()
	for {
		select {
		case <-closed:
			return
		case now := <-ticker.C:
			_ = os.Chtimes(path, now, now) // then later files are reported, but not moved
		}
	}
}

// AnyRoot stands for every workspace.
const AnyRoot = "*"

// EachAbandoned calls check with each survey that a killed launcher left in dir, and then
// removes it. It takes those of the workspace root or, if that is [AnyRoot], all. It always
// takes those without a workspace, such as that of a folder which was added during a run.
func EachAbandoned(dir, root string, check func(*Guard)) (err error) {
	for _, path := range records(dir, root, "") {
		err = errors.Join(err, recoverRecord(path, check))
	}
	return err
}

func recoverRecord(path string, check func(*Guard)) error {
	f, _, err := openRegular(path)
	if err != nil {
		return nil // its sandbox has just closed
	}
	defer f.Close()
	if unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return nil // its sandbox lives
	}
	st, ok := lstat(path)
	var held unix.Stat_t
	if !ok || unix.Fstat(int(f.Fd()), &held) != nil || held.Nlink == 0 {
		return nil // just closed, or taken by another run
	}
	if st.Size > 0 {
		survey, err := readRecord(path)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		check(&Guard{facts: survey, ended: st.Mtim.Nano() + int64(grace)})
	}
	return os.Remove(path)
}

func records(dir string, roots ...string) (paths []string) {
	for _, e := range hostpath.List(dir) {
		if slices.ContainsFunc(roots, func(root string) bool { return root == AnyRoot || strings.HasPrefix(e.Name(), digest(root)) }) {
			paths = append(paths, dir+"/"+e.Name())
		}
	}
	return paths
}

func readRecord(path string) (facts, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	return decodeFacts(text)
}

// RecordFolder returns the folder of all records.
func RecordFolder() (string, error) {
	dir, err := xdg.State()
	return dir + "/git", err
}
