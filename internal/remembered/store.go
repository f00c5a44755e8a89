package remembered

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/filelock"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/report"
)

// store is the folder of the records, and the names in it. Its zero value holds none.
type store struct {
	dir   string
	names []string
}

// fileOf returns the name of a workspace's record.
func fileOf(workspace string) string { return fmt.Sprintf("%x.json", sha256.Sum256([]byte(workspace))) }

func folder() (string, error) {
	state, err := xdg.State()
	return state + "/remembered", err
}

// list costs one failed open for a user who has never remembered anything. A folder that
// cannot be read may hold restrictions, and is an error unless it is another user's.
func list() (store, error) {
	dir, err := folder()
	if err != nil {
		return store{}, nil // with no home, nothing can have been stored
	}
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return store{}, nil
	}
	s := store{dir: dir}
	if err == nil {
		defer f.Close()
		s.names, err = f.Readdirnames(-1)
	}
	if err != nil {
		if way, _ := hostpath.Resolve(dir + "/any"); way.Foreign(err) {
			return store{}, nil
		}
		return s, fmt.Errorf("cannot look for a remembered policy: %w", err)
	}
	return s, nil
}

// nearest returns the closest workspace with a record, from dir upwards, or "".
func (s store) nearest(dir string) string {
	for ; len(s.names) > 0 && filepath.IsAbs(dir) && dir != "/"; dir = filepath.Dir(dir) {
		if slices.Contains(s.names, fileOf(dir)) {
			return dir
		}
	}
	return ""
}

func (s store) read(workspace string) (*Record, error) {
	file := s.dir + "/" + fileOf(workspace)
	r, err := readRecord(file)
	if err == nil && r.Sum != r.sum() {
		err = errors.New("it is damaged or was edited: its checksum is wrong")
	} else if err == nil && r.Workspace != workspace {
		err = errors.New("it is damaged: it names another workspace")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy remembered for %s, in %s: %w\n  drop it with: isolate policy forget --root %s",
			report.Printable(workspace), report.Printable(file), err, danger.Quote(workspace))
	}
	return r, nil
}

func readRecord(file string) (*Record, error) {
	f, err := os.OpenFile(file, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxSize))
	if err != nil {
		return nil, err
	}
	return decode(data)
}

// lock makes the store's folder, and keeps other writers out until it is closed.
func lock(notify func(string)) (*os.File, error) {
	dir, err := folder()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	wait := filelock.Wait{For: "the remembered policies", Limit: 30 * time.Second, Notify: notify}
	if err := wait.Flock(f, unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// write replaces a record whole, since runs read without the lock. Only its owner can
// read it.
func (s store) write(r *Record) error {
	r.Sum = r.sum()
	var data bytes.Buffer
	if err := r.encode(&data); err != nil {
		return err
	}
	if data.Len() > maxSize {
		return fmt.Errorf("it is larger than %d MiB", maxSize>>20)
	}
	return xdg.WriteLastingRecord(s.dir+"/"+fileOf(r.Workspace), data.Bytes())
}

// Forget drops the record that a run in the absolute path dir would use, even a damaged
// one. It returns its workspace, or "" if there was none. dir need not exist.
func Forget(dir string) (workspace string, err error) {
	s, err := list()
	if err != nil {
		return "", err
	}
	r, err := hostpath.Resolve(dir)
	if err != nil {
		return "", err
	}
	if workspace = s.nearest(r.Path); workspace == "" {
		return "", nil
	}
	return workspace, os.Remove(s.dir + "/" + fileOf(workspace))
}

// identify returns a folder's time of birth, or its inode where that is not kept. Neither
// can be set, and an inode alone is often used again at once.
func identify(dir string) (string, error) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_BTIME|unix.STATX_INO, &st); err != nil {
		return "", &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	if st.Mask&unix.STATX_BTIME != 0 {
		return fmt.Sprintf("born %d.%09d", st.Btime.Sec, st.Btime.Nsec), nil
	}
	return fmt.Sprintf("inode %d", st.Ino), nil
}
