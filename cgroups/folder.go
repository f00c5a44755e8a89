package cgroups

import (
	"errors"
	"fmt"
	"io/fs"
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

// A folder is an open cgroup in one hierarchy. Its flock tells [Sweep] that
// the owner is alive.
//
// Control files are opened with plain system calls: os.File would add each to
// the runtime's poller, which costs more than the read.
type folder struct {
	path string
	fd   int
	has  controllers
}

func makeFolder(path string, has controllers) (*folder, error) {
	// A sweeper can take the folder between mkdir and flock. It removes only
	// what it has locked, so a folder that is still there once locked is safe.
	swept := false
	for wait := newBackoff(patience); ; {
		err := unix.Mkdir(path, folderMode)
		if err != nil && (!swept || !errors.Is(err, unix.EEXIST)) {
			return nil, &fs.PathError{Op: "mkdir", Path: path, Err: err}
		}
		f, err := lockFolder(unix.AT_FDCWD, path, path)
		if err == nil {
			f.has = has
			return f, nil
		}
		swept = gone(err) || errors.Is(err, unix.EWOULDBLOCK)
		if !swept || !wait.sleep() {
			_ = unix.Rmdir(path) // the first error is the one to report
			return nil, err
		}
	}
}

// lockFolder opens and locks the cgroup called name in the folder at.
func lockFolder(at int, name, path string) (*folder, error) {
	fd, err := unix.Openat(at, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		if err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			err = unix.Faccessat(fd, "cgroup.procs", unix.F_OK, 0)
		}
		if err == nil {
			return &folder{path: path, fd: fd}, nil
		}
		unix.Close(fd)
	}
	return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
}

// gone reports whether err comes from a cgroup that has been removed.
func gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV)
}

// byPath gives access to the control files of a cgroup that is not ours.
func byPath(path string) *folder { return &folder{path: path, fd: unix.AT_FDCWD} }

func (f *folder) open(name string, flags int) (int, error) {
	if f.fd == unix.AT_FDCWD {
		name = f.path + "/" + name
	}
	return unix.Openat(f.fd, name, flags|unix.O_CLOEXEC, 0)
}

func (f *folder) fail(op, name string, err error) error {
	return &fs.PathError{Op: op, Path: f.path + "/" + name, Err: err}
}

func (f *folder) file(name string, flags int) (*os.File, error) {
	fd, err := f.open(name, flags)
	if err != nil {
		return nil, f.fail("open", name, err)
	}
	return os.NewFile(uintptr(fd), f.path+"/"+name), nil
}

func (f *folder) write(name, value string) error {
	fd, err := f.open(name, unix.O_WRONLY)
	if err != nil {
		return f.fail("open", name, err)
	}
	defer unix.Close(fd)
	for {
		_, err := unix.Write(fd, []byte(value))
		if err == nil {
			return nil
		}
		// Setting a memory limit gives up if any signal is pending.
		if !errors.Is(err, unix.EINTR) {
			return f.fail("write "+strconv.Quote(value)+" to", name, err)
		}
	}
}

func (f *folder) writeInt(name string, value int64) error {
	return f.write(name, itoa(value))
}

func (f *folder) read(name string) (string, error) {
	fd, err := f.open(name, unix.O_RDONLY)
	if err != nil {
		return "", f.fail("open", name, err)
	}
	defer unix.Close(fd)
	text := make([]byte, 0, 512)
	for {
		text = slices.Grow(text, 128)
		n, err := unix.Read(fd, text[len(text):cap(text)])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return "", f.fail("read", name, err)
		case n == 0:
			return strings.TrimSpace(string(text)), nil
		default:
			text = text[:len(text)+n]
		}
	}
}

// number reads a file that holds one number, or with a key, "key number" lines.
func (f *folder) number(name, key string) (int64, error) {
	text, err := f.read(name)
	if err != nil {
		return 0, err
	}
	if key != "" {
		_, text, _ = strings.Cut("\n"+text, "\n"+key+" ")
		text, _, _ = strings.Cut(text, "\n")
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, f.fail("parse", name, err)
	}
	return n, nil
}

// members lists the processes directly in f. One in a PID namespace that the
// caller cannot see is 0.
func (f *folder) members() ([]int, error) {
	text, err := f.read("cgroup.procs")
	if err != nil {
		return nil, err
	}
	var list []int
	for field := range strings.FieldsSeq(text) {
		pid, err := strconv.Atoi(field)
		if err != nil {
			return nil, f.fail("parse", "cgroup.procs", err)
		}
		list = append(list, pid)
	}
	return list, nil
}

// subfolders lists the cgroups directly beneath path, or none if it is gone.
func subfolders(path string) (paths []string) {
	entries, _ := os.ReadDir(path)
	for _, e := range entries {
		if e.IsDir() {
			paths = append(paths, path+"/"+e.Name())
		}
	}
	return paths
}

// removeFolders removes and closes folders, the first of them last.
func removeFolders(folders []*folder, v2 bool) (err error) {
	for _, f := range slices.Backward(folders) {
		err = errors.Join(err, f.remove(v2, patience))
	}
	return err
}

func (f *folder) remove(v2 bool, limit time.Duration) error {
	defer unix.Close(f.fd)
	err := unix.Rmdir(f.path)
	for wait := newBackoff(limit); errors.Is(err, unix.EBUSY); {
		if err := f.kill(v2); err != nil {
			return err
		}
		if err = removeTree(f.path); errors.Is(err, unix.EBUSY) && !wait.sleep() {
			break
		}
	}
	if err != nil && !gone(err) {
		return fmt.Errorf("remove cgroup %s: %w", f.path, err)
	}
	return nil
}

func removeTree(path string) error {
	for _, sub := range subfolders(path) {
		if err := removeTree(sub); err != nil && !gone(err) {
			return err
		}
	}
	return unix.Rmdir(path)
}

// A backoff paces retries: at first for as long as a process takes to exit.
type backoff struct{ step, left time.Duration }

func newBackoff(limit time.Duration) *backoff { return &backoff{50 * time.Microsecond, limit} }

// sleep waits, or reports that the time is up.
func (b *backoff) sleep() bool {
	if b.left <= 0 {
		return false
	}
	// An idle Go runtime rounds time.Sleep up to a millisecond.
	ts := unix.NsecToTimespec(int64(b.step))
	for errors.Is(unix.Nanosleep(&ts, &ts), unix.EINTR) {
		continue
	}
	b.left -= b.step
	b.step = min(2*b.step, 10*time.Millisecond)
	return true
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }
