package hostview

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// Layers holds what one workspace's runs have added to the caches:
//
//	STORE/v1/KEY/NAME             the kept layer of a cache, which runs only read
//	STORE/v1/KEY/closed           there unless a kept layer is being changed
//	STORE/v1/KEY/run.lock         locked by the run that changes one
//	STORE/v1/KEY/run.N/NAME       the upper layer of one run, which has run.N locked
//	STORE/v1/KEY/run.N/NAME.work  overlayfs's work folder
//	STORE/v1/KEY/run.N/closed     there while run.N holds nothing of an earlier run
//
// What a run writes reaches other runs only through [Layers.Keep]. Commands wrote what is
// in the layers, so nothing here follows a symlink in them.
type Layers struct {
	// shared is KEY, locked against gc, and own is run.N.
	shared, own *os.File
	caches      []Cache
	// emptied is set once Keep has left nothing in the upper layers.
	emptied bool
}

// ErrLayersBusy says that gc, or an older isolate, has the layers to itself.
var ErrLayersBusy = errors.New("another run is using this workspace's cache layers")

// OpenLayers opens the layers of a workspace for one run, until Close or this process's
// end. Any number of runs may have them open.
func OpenLayers(store, workspace string) (*Layers, error) {
	// A new project at an old path must not inherit what the old one left.
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, workspace, 0, unix.STATX_INO|unix.STATX_BTIME, &st); err != nil {
		return nil, err
	}
	shared, err := openInStore(store, fmt.Sprint(workspace, "\x00", st.Ino, st.Btime.Sec, st.Btime.Nsec))
	if err != nil {
		return nil, err
	}
	l := &Layers{shared: shared}
	var fsys unix.Statfs_t
	if err = unix.Fstatfs(int(shared.Fd()), &fsys); err == nil && hostpath.UnfitForUpper(&fsys) != "" {
		err = fmt.Errorf("%s: %w", store, errors.ErrUnsupported)
	}
	if err == nil {
		err = l.dropIfTorn()
	}
	if err == nil {
		err = l.takeRunFolder()
	}
	if err != nil {
		l.own.Close()
		shared.Close()
		return nil, err
	}
	return l, nil
}

// openInStore returns the store's folder for a key, which gc leaves alone while it is open.
func openInStore(store, key string) (*os.File, error) {
	if store == "" {
		return nil, fs.ErrNotExist
	}
	sum := sha256.Sum256([]byte(key))
	r, err := hostpath.Resolve(fmt.Sprintf("%s/v1/%x", store, sum[:12]))
	if err == nil && r.Missing != "" {
		err = os.MkdirAll(r.Path, 0o700)
	}
	if err != nil {
		return nil, err
	}
	return lockFolder(r.Path, unix.LOCK_SH)
}

func lockFolder(dir string, how int) (*os.File, error) {
	f, err := hostpath.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrLayersBusy // gc has just taken it
	} else if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	if unix.Flock(int(f.Fd()), how|unix.LOCK_NB) != nil || unix.Fstat(int(f.Fd()), &st) != nil || st.Nlink == 0 {
		f.Close()
		return nil, ErrLayersBusy
	}
	return f, nil
}

func makeFolder(dir string) error {
	if err := unix.Mkdir(dir, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return &fs.PathError{Op: "mkdir", Path: dir, Err: err}
	}
	return nil
}

const (
	closedMark = "closed\n"
	runPrefix  = "run."
	// keepPatience is how long a run that ends waits for another to finish keeping.
	keepPatience = 2 * time.Second
)

// lockKept takes the right to change the kept layers.
func (l *Layers) lockKept(patience time.Duration) (*os.File, error) {
	dir := l.shared.Name() + "/" + runPrefix + "lock"
	if err := makeFolder(dir); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		if lock, err := lockFolder(dir, unix.LOCK_EX); !errors.Is(err, ErrLayersBusy) || time.Now().After(deadline) {
			return lock, err
		}
	}
}

func (l *Layers) isWhole() bool { return readText(l.shared.Name()+"/closed") == closedMark }

func (l *Layers) markWhole() error {
	return os.WriteFile(l.shared.Name()+"/closed", []byte(closedMark), 0o600)
}

// dropIfTorn empties the kept layers if a kill or a crash interrupted a change to them.
// Overlays are mounted volatile, so a crash can also cut files short. The mark is written
// last and never synced: if its text reached the disk, so in all likelihood did what was
// written before it.
func (l *Layers) dropIfTorn() error {
	if l.isWhole() {
		return nil
	}
	lock, err := l.lockKept(0)
	if errors.Is(err, ErrLayersBusy) {
		return nil // the change is still under way
	} else if err != nil {
		return err
	}
	defer lock.Close()
	return l.dropIfTornLocked()
}

func (l *Layers) dropIfTornLocked() error {
	if l.isWhole() {
		return nil
	}
	for _, e := range hostpath.List(l.shared.Name()) {
		// The folders themselves stay, since another run may be about to mount them.
		if !strings.HasPrefix(e.Name(), runPrefix) {
			if err := emptyFolder(l.shared.Name() + "/" + e.Name()); err != nil {
				return err
			}
		}
	}
	return l.markWhole()
}

func emptyFolder(dir string) error {
	for _, e := range hostpath.List(dir) {
		if _, err := hostpath.RemoveTree(dir, e.Name()); err != nil {
			return err
		}
	}
	return nil
}

// takeRunFolder locks the first run.N that is free, and removes what a killed run left in
// it. The folders are used again because making and removing them would slow each start.
func (l *Layers) takeRunFolder() (err error) {
	for n := 0; l.own == nil; n++ {
		dir := l.shared.Name() + "/" + runPrefix + strconv.Itoa(n)
		if err := makeFolder(dir); err != nil {
			return err
		}
		const maxRuns = 1024 // also ends the search where locks do not work
		if l.own, err = lockFolder(dir, unix.LOCK_EX); err != nil && (!errors.Is(err, ErrLayersBusy) || n == maxRuns) {
			return err
		}
	}
	if unix.Unlink(l.own.Name()+"/closed") == nil {
		return nil
	}
	return emptyFolder(l.own.Name())
}

// Folders returns the folders of a cache's overlay: what earlier runs have kept, and an
// upper and a work folder for this run, both empty.
func (l *Layers) Folders(c Cache) (kept, upper, work string, err error) {
	kept, upper = l.shared.Name()+"/"+c.Name, l.own.Name()+"/"+c.Name
	l.caches = append(l.caches, c)
	return kept, upper, upper + ".work", errors.Join(makeFolder(kept), makeFolder(upper), makeFolder(upper+".work"))
}

// Keep moves what this run did to its caches into the kept layers. It must come after the
// overlays are unmounted. Other runs may have the kept layers mounted: to them this is
// like a change that a tool on the host makes to its cache.
func (l *Layers) Keep() (err error) {
	var changed []Cache
	for _, c := range l.caches {
		upper := l.own.Name() + "/" + c.Name
		// A command may have changed the folder's mode. The work folder holds a mark of
		// the volatile mount, which would forbid the next.
		_, removeErr := hostpath.RemoveTree(upper+".work", "work")
		if err := errors.Join(removeErr, os.Chmod(upper, 0o700)); err != nil {
			return err
		}
		if len(hostpath.List(upper)) > 0 {
			changed = append(changed, c)
		}
	}
	if len(changed) > 0 {
		err = l.fold(changed)
	}
	l.emptied = err == nil
	return err
}

func (l *Layers) fold(changed []Cache) error {
	lock, err := l.lockKept(keepPatience)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := l.dropIfTornLocked(); err != nil {
		return err
	}
	if err := os.Remove(l.shared.Name() + "/closed"); err != nil {
		return err
	}
	for _, c := range changed {
		if err := foldLayer(l.own.Name()+"/"+c.Name, l.shared.Name()+"/"+c.Name, c.Path); err != nil {
			return err
		}
	}
	return l.markWhole()
}

// Close drops what this run did to its caches, unless Keep has moved it. It must come
// after the overlays are unmounted.
func (l *Layers) Close() {
	if l.emptied || emptyFolder(l.own.Name()) == nil {
		_ = unix.Mknod(l.own.Name()+"/closed", unix.S_IFREG|0o600, 0) // without it, the next run empties the folder
	}
	l.own.Close()
	l.shared.Close()
}

// SweepLayers removes all layers that are not in use, and returns the bytes freed.
func SweepLayers(store string) (freed int64, err error) {
	r, err := hostpath.Resolve(store + "/v1")
	if err != nil {
		return 0, err
	}
	for _, e := range hostpath.List(r.Path) {
		lock, lockErr := lockFolder(r.Path+"/"+e.Name(), unix.LOCK_EX)
		if lockErr != nil {
			if !errors.Is(lockErr, ErrLayersBusy) {
				err = errors.Join(err, lockErr)
			}
			continue
		}
		size, removeErr := hostpath.RemoveTree(r.Path, e.Name())
		freed, err = freed+size, errors.Join(err, removeErr, lock.Close())
	}
	return freed, err
}
