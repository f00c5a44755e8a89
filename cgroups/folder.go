package cgroups

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// folderMode carries the sticky bit to tell our folders from a user's that
// have a like name. Unlike an extended attribute, mkdir sets it atomically.
const folderMode = unix.S_ISVTX | 0o755

// patience bounds the wait for killed processes to leave. Freeing many
// gigabytes takes seconds.
const patience = 10 * time.Second

// A driver works on one cgroup through containerd's cgroup1 or cgroup2. It
// writes to that cgroup and its descendants, and to no other.
type driver interface {
	// limit sets those of l that the cgroup has controllers for.
	limit(l Limits) error
	// measure fills in the CPU time and the peak memory, if the cgroup counts them.
	measure(u *Usage) error
	// kill sends SIGKILL to every process in and beneath the cgroup.
	kill() error
	// removeTree removes the cgroup and its descendants. It fails while any of
	// them holds a process.
	removeTree() error
}

// A folder is a cgroup in one hierarchy.
type folder struct {
	path string
	v2   bool
	has  controllers
	// lock is a descriptor whose flock tells [Sweep] that the owner is alive.
	lock int
}

func (f *folder) driver() driver {
	if f.v2 {
		return driverV2{f}
	}
	return driverV1{f}
}

// makeFolder creates and locks a cgroup. The mkdir is ours because containerd's
// cannot set folderMode, takes over a folder that exists, and makes missing parents.
func makeFolder(path string, v2 bool, has controllers) (f *folder, err error) {
	// A sweeper can take the folder between mkdir and flock. It removes only
	// what it has locked, so a folder that is still there once locked is safe.
	swept := false
	for range attempts(patience) {
		if err := unix.Mkdir(path, folderMode); err != nil && (!swept || !errors.Is(err, unix.EEXIST)) {
			return nil, &fs.PathError{Op: "mkdir", Path: path, Err: err}
		}
		f, err = lockFolder(path, v2, has)
		swept = gone(err) || errors.Is(err, unix.EWOULDBLOCK)
		if !swept {
			break
		}
	}
	if err != nil {
		_ = unix.Rmdir(path) // the first error is the one to report
	}
	return f, err
}

// lockFolder locks an existing cgroup, or fails at once if another holds it.
func lockFolder(path string, v2 bool, has controllers) (*folder, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		if err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			err = unix.Faccessat(fd, "cgroup.procs", unix.F_OK, 0)
		}
		if err == nil {
			return &folder{path: path, v2: v2, has: has, lock: fd}, nil
		}
		unix.Close(fd)
	}
	return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
}

// removeFolders removes and unlocks folders, the first of them last.
func removeFolders(folders []*folder) (err error) {
	for _, f := range slices.Backward(folders) {
		err = errors.Join(err, f.remove(patience))
	}
	return err
}

// remove kills what is left in f, waits up to limit for it to die, removes f
// and unlocks it.
func (f *folder) remove(limit time.Duration) error {
	defer unix.Close(f.lock)
	// Most folders are empty by now. containerd would first stat every control file.
	err := unix.Rmdir(f.path)
	if errors.Is(err, unix.EBUSY) {
		for range attempts(limit) {
			if err := f.driver().kill(); err != nil {
				return err
			}
			if err = f.driver().removeTree(); err == nil || !exists(f.path) {
				return nil
			}
		}
	}
	if err != nil && !gone(err) {
		return fmt.Errorf("remove cgroup %s: %w", f.path, err)
	}
	return nil
}

// gone reports whether err comes from a cgroup that has been removed.
func gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV)
}

// exists is false only if path is known to be missing.
func exists(path string) bool { return !gone(unix.Access(path, unix.F_OK)) }

// readText reads a control file for which containerd has no call, or only a slow one.
func readText(dir, name string) (string, error) {
	text, err := os.ReadFile(dir + "/" + name)
	return strings.TrimSpace(string(text)), err
}

// readNumber reads a file that holds one number, or with a key, "key number" lines.
func readNumber(dir, name, key string) (int64, error) {
	text, err := readText(dir, name)
	if err != nil {
		return 0, err
	}
	if key != "" {
		_, text, _ = strings.Cut("\n"+text, "\n"+key+" ")
		text, _, _ = strings.Cut(text, "\n")
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, &fs.PathError{Op: "parse", Path: dir + "/" + name, Err: err}
	}
	return n, nil
}

// members lists the IDs of the processes directly in dir. One in a PID
// namespace that the caller cannot see is "0". containerd's listing would fail
// whenever a child of dir is removed meanwhile.
func members(dir string) ([]string, error) {
	text, err := readText(dir, "cgroup.procs")
	return strings.Fields(text), err
}

// countChildren returns how many cgroups are directly beneath dir.
func countChildren(dir string) int {
	var st unix.Stat_t
	if unix.Stat(dir, &st) != nil {
		return 0
	}
	return int(st.Nlink) - 2 // a folder has two links, and one more for each subfolder
}

// attempts runs a loop's body until limit has passed, and at least once. The
// pauses between grow from about as long as a process takes to exit.
func attempts(limit time.Duration) iter.Seq[struct{}] {
	return func(yield func(struct{}) bool) {
		deadline := time.Now().Add(limit)
		for pause := 50 * time.Microsecond; yield(struct{}{}) && time.Now().Before(deadline); pause = min(2*pause, 10*time.Millisecond) {
			// An idle Go runtime rounds time.Sleep up to a millisecond.
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(pause))), nil) // a signal only shortens the pause
		}
	}
}
