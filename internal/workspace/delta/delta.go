// Package delta keeps a sandbox's writes apart from the workspace, and later
// shows, merges or drops them.
//
// A delta is a folder of the store:
//
//	delta.json    the format's version, the workspace, its rules and the start time
//	baseline      a key for each path that the workspace had at the start
//	index.N       git's index files as they were at the start
//	changes.json  the tree of what was written, once the sandbox has ended
//	upper/        the overlay's upper layer; then just the content of the files
//	mask/, work/  the overlay's other folders, while the sandbox lasts
//	discarded     delta.json under a new name, while the delta is being removed
//
// Whoever uses a delta holds a lock on its folder, which a crash releases.
package delta

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/internal/xdg"
)

// Version is the format that this package writes.
const Version = 1

const (
	manifestFile  = "delta.json"
	changesFile   = "changes.json"
	baselineFile  = "baseline"
	discardedFile = "discarded"
)

// ErrInUse is returned for a delta whose sandbox is running, or that another
// process is merging.
var ErrInUse = errors.New("it is in use: its sandbox is still running, or it is being merged")

// manifest is delta.json.
type manifest struct {
	Version int    `json:"version"`
	Label   string `json:"label,omitempty"`
	// A file of the host's with a later ctime than Started has changed meanwhile.
	Started   time.Time       `json:"started"`
	Workspace workspace.Terms `json:"workspace"`
	// Disposable is set if the writes are never to be merged.
	Disposable bool `json:"disposable,omitempty"`
	// OpenGit is set if git's files were not protected, and ExplicitWritable lists the paths
	// that were made writable by name, which lifts that protection.
	OpenGit          bool             `json:"open_git,omitempty"`
	ExplicitWritable []workspace.Name `json:"lifted,omitempty"`
	// Layers holds upper, mask and work, if the delta's own folder cannot.
	Layers workspace.Name `json:"layers,omitempty"`
	// BaselineSum is the checksum of the baseline.
	BaselineSum string `json:"baseline_crc32,omitempty"`
	// Indexes are the paths of index.0, index.1 and so on.
	Indexes []workspace.Name `json:"indexes,omitempty"`
	// Merging is set before the first change to the workspace.
	Merging bool `json:"merging,omitempty"`
	// Begun takes the place of Merging for a merge of chosen paths, and lists them until it ends.
	Begun []workspace.Name `json:"begun,omitempty"`
	// Linked are the host's files with several names that the merge is to change.
	// Removing one name gives the others a new ctime, which is then no conflict.
	Linked []linked `json:"linked,omitempty"`
}

type linked struct {
	Ino      uint64 `json:"ino"`
	Modified int64  `json:"modified"`
}

// Store is the folder of a user's deltas.
type Store string

// UserStore returns the store in the state folder, which need not exist.
func UserStore() (Store, error) {
	state, err := xdg.State()
	return Store(filepath.Join(state, "deltas")), err
}

// Delta is one sandbox's writes.
type Delta struct {
	// Notify, if it is not nil, is told when [Delta.Commit] has to wait for another merge.
	Notify func(text string)

	id, dir string
	manifest
	guard *workspace.Guard
	lock  *os.File
	// shared is set if the lock lets others read the delta too.
	shared bool
	// chosen is nil for the whole delta. See [Delta.Choose] and [Delta.Omit].
	chosen []string
	omit   func(Change) bool
}

// ID returns the delta's name, which is its sandbox's.
func (d *Delta) ID() string { return d.id }

// Root returns the workspace's path.
func (d *Delta) Root() string { return string(d.Workspace.Root) }

// Granted returns the host paths that the run's policy made writable by name.
func (d *Delta) Granted() (paths []string) {
	for _, name := range d.ExplicitWritable {
		paths = append(paths, string(name))
	}
	return paths
}

// Upper returns the folder that has the files which were written.
func (d *Delta) Upper() string { return filepath.Join(d.layers(), "upper") }

func (d *Delta) layers() string {
	if d.Layers != "" {
		return string(d.Layers)
	}
	return d.dir
}

// IDs returns the names of the store's deltas.
func (s Store) IDs() ([]string, error) {
	entries, err := os.ReadDir(string(s))
	if beneath.Absent(err) {
		return nil, nil
	}
	var ids []string
	for _, e := range entries {
		if e.IsDir() {
			ids = append(ids, e.Name())
		}
	}
	return ids, err
}

// missing is the error for an id that no delta has.
type missing string

func (id missing) Error() string {
	return fmt.Sprintf("there is no delta %q\n  see: isolate delta list", string(id))
}

func (missing) Unwrap() error { return fs.ErrNotExist }

// Locate is [Store.Find] in the user's store.
func Locate(prefix string) (store Store, id string, err error) {
	if store, err = UserStore(); err == nil {
		id, err = store.Find(prefix)
	}
	return store, id, err
}

// Find returns the one id that starts with prefix.
func (s Store) Find(prefix string) (string, error) {
	ids, err := s.IDs()
	if err != nil || slices.Contains(ids, prefix) {
		return prefix, err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return prefix == "" || !strings.HasPrefix(id, prefix) })
	switch len(ids) {
	case 0:
		return "", missing(prefix)
	case 1:
		return ids[0], nil
	}
	return "", fmt.Errorf("%q could be any of the deltas %s", prefix, strings.Join(ids, ", "))
}

// Open reads a delta without locking it, which is enough to look at it.
func (s Store) Open(id string) (*Delta, error) {
	d := &Delta{id: id, dir: filepath.Join(string(s), id)}
	return d, d.load()
}

// Acquire locks a delta and reads it. Close it when done.
func (s Store) Acquire(id string) (*Delta, error) {
	d := &Delta{id: id, dir: filepath.Join(string(s), id)}
	return d.lockAndLoad()
}

func (d *Delta) lockAndLoad() (*Delta, error) {
	err := d.acquire()
	if err == nil {
		err = d.load()
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Discard removes a delta, even one that can no longer be read.
func (s Store) Discard(id string) error {
	d := &Delta{id: id, dir: filepath.Join(string(s), id)}
	if err := d.acquire(); err != nil {
		return err
	}
	if d.load() != nil {
		d.Layers = ""
	}
	return d.Discard()
}

// acquire waits a moment for the lock, which a listing or a sweep may hold.
func (d *Delta) acquire() error {
	err := d.tryLock()
	for try := 0; errors.Is(err, ErrInUse) && try < 250; try++ {
		time.Sleep(2 * time.Millisecond)
		err = d.tryLock()
	}
	if err != nil {
		return fmt.Errorf("delta %s: %w", d.id, err)
	}
	return nil
}

func (d *Delta) tryLock() error {
	lock, err := os.Open(d.dir)
	if err != nil {
		return err
	}
	var held, named unix.Stat_t
	how := unix.LOCK_EX
	if d.shared {
		how = unix.LOCK_SH
	}
	err = unix.Flock(int(lock.Fd()), how|unix.LOCK_NB)
	switch {
	case errors.Is(err, unix.EWOULDBLOCK):
		err = ErrInUse
	case err != nil:
	case unix.Fstat(int(lock.Fd()), &held) != nil || unix.Stat(d.dir, &named) != nil || held.Ino != named.Ino:
		err = fs.ErrNotExist // whoever had the lock removed the folder
	default:
		d.lock = lock
		return nil
	}
	lock.Close()
	return err
}

// InUse reports whether another holds the lock of a delta that [Store.Open] gave.
func (d *Delta) InUse() bool {
	defer d.Close()
	return errors.Is(d.tryLock(), ErrInUse)
}

// Close releases the lock.
func (d *Delta) Close() {
	if d.lock != nil {
		d.lock.Close()
		d.lock = nil
	}
}

func (d *Delta) load() error {
	text, err := os.ReadFile(filepath.Join(d.dir, manifestFile))
	var head struct{ Version int }
	if err == nil {
		err = json.Unmarshal(text, &head)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist) && d.holdsWrites():
		err = d.damaged(manifestFile, "missing")
	case errors.As(err, new(*json.SyntaxError)):
		err = d.damaged(manifestFile, "damaged")
	case err != nil:
	case head.Version != Version:
		err = fmt.Errorf("it has format %d, and this isolate reads format %d", head.Version, Version)
	default:
		err = json.Unmarshal(text, &d.manifest)
	}
	if err == nil {
		d.guard, err = d.Workspace.Guard()
	}
	if err != nil {
		return fmt.Errorf("delta %s: %w", d.id, err)
	}
	return nil
}

// store writes one of the delta's JSON files, whole or not at all.
func store[T manifest | record](d *Delta, name string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	name = filepath.Join(d.dir, name)
	if err := os.WriteFile(name+".new", append(text, '\n'), 0o600); err != nil {
		return err
	}
	return os.Rename(name+".new", name)
}

// Discard removes a delta whose lock is held.
func (d *Delta) Discard() error {
	defer d.Close()
	// Whatever a crash leaves from here on is for the next sweep.
	if d.Layers != "" {
		d.Disposable = true
		_ = store(d, manifestFile, d.manifest) // the disk may be full, which is why it goes
		_ = os.Remove(filepath.Join(d.dir, changesFile))
		if err := removeAll(d.layers()); err != nil {
			return err
		}
	}
	// A rename takes no room, and tells a sweep that these writes are not wanted.
	if err := os.Rename(filepath.Join(d.dir, manifestFile), filepath.Join(d.dir, discardedFile)); err != nil {
		_ = os.Remove(filepath.Join(d.dir, manifestFile)) // what cannot be removed is reported below
	}
	for _, name := range [...]string{"upper", changesFile} {
		if err := removeAll(filepath.Join(d.dir, name)); err != nil {
			return err
		}
	}
	return removeAll(d.dir)
}

func (d *Delta) has(file string) bool {
	return unix.Access(filepath.Join(d.dir, file), unix.F_OK) == nil
}

// Sweep tidies up after launchers that crashed. It removes their masks, and their
// deltas only if those are half made, hold nothing or were to be discarded.
func (s Store) Sweep() error {
	ids, err := s.IDs()
	for _, id := range ids {
		d := &Delta{id: id, dir: filepath.Join(string(s), id)}
		if d.sealed() && d.has(manifestFile) || d.tryLock() != nil {
			continue
		}
		switch loadErr := d.load(); {
		case loadErr == nil && d.Disposable, errors.Is(loadErr, fs.ErrNotExist):
			err = errors.Join(err, d.Discard())
		case loadErr == nil:
			_, keepErr := d.Keep()
			err = errors.Join(err, keepErr)
		}
		d.Close()
	}
	return err
}

// removeAll removes a tree, if it is there. The folders above it are the user's, and
// may be symlinks.
func removeAll(name string) error {
	dir, err := filepath.EvalSymlinks(filepath.Dir(name))
	if err == nil {
		_, err = hostpath.RemoveTree(dir, filepath.Base(name))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
