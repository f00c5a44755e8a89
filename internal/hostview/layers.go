package hostview

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// Layers holds what one workspace's runs have added to the caches:
//
//	STORE/v1/KEY/NAME        the upper layer of a cache
//	STORE/v1/KEY/NAME.work   overlayfs's work folder
//	STORE/v1/KEY/boot        the boot in which the layers were last used
//	STORE/v1/KEY/closed      there between runs
//
// Commands wrote what is in the layers, so nothing here follows a symlink in them.
type Layers struct {
	dir  string
	lock *os.File
	work []string
}

// ErrLayersBusy says that another sandbox has the layers. Two overlays on one upper
// layer both mount, and then both break.
var ErrLayersBusy = errors.New("another run is using this workspace's cache layers")

// OpenLayers locks the layers of a workspace, until Close or this process's end.
func OpenLayers(store, workspace string) (*Layers, error) {
	// A new project at an old path must not inherit what the old one left.
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, workspace, 0, unix.STATX_INO|unix.STATX_BTIME, &st); err != nil {
		return nil, err
	}
	key := sha256.Sum256(fmt.Append(nil, workspace, "\x00", st.Ino, st.Btime.Sec, st.Btime.Nsec))
	r, err := hostpath.Resolve(fmt.Sprintf("%s/v1/%x", store, key[:12]))
	if err == nil && r.Missing != "" {
		err = os.MkdirAll(r.Path, 0o700)
	}
	if err != nil {
		return nil, err
	}
	l := &Layers{dir: r.Path}
	if l.lock, err = lockFolder(l.dir); err != nil {
		return nil, err
	}
	var fsys unix.Statfs_t
	if err = unix.Fstatfs(int(l.lock.Fd()), &fsys); err == nil && hostpath.UnfitForUpper(&fsys) != "" {
		err = fmt.Errorf("%s: %w", store, errors.ErrUnsupported)
	}
	if err == nil {
		err = l.dropAfterCrash()
	}
	if err != nil {
		l.lock.Close()
		return nil, err
	}
	return l, nil
}

func lockFolder(dir string) (*os.File, error) {
	f, err := hostpath.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrLayersBusy // gc has just taken it
	} else if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	if unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil || unix.Fstat(int(f.Fd()), &st) != nil || st.Nlink == 0 {
		f.Close()
		return nil, ErrLayersBusy
	}
	return f, nil
}

const closedMark = "closed\n"

// dropAfterCrash empties layers that the machine may have gone down with. Overlays
// are mounted volatile, so their files can then be cut short. The mark is written
// last and never synced: if its text reached the disk, so in all likelihood did
// what was written before it.
func (l *Layers) dropAfterCrash() error {
	boot := readText("/proc/sys/kernel/random/boot_id")
	if readText(l.dir+"/boot") != boot {
		if readText(l.dir+"/closed") != closedMark {
			for _, e := range hostpath.List(l.dir) {
				if _, err := hostpath.RemoveTree(l.dir, e.Name()); err != nil {
					return err
				}
			}
		}
		if err := os.WriteFile(l.dir+"/boot", []byte(boot), 0o600); err != nil {
			return err
		}
	}
	if err := unix.Unlink(l.dir + "/closed"); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// Upper returns the folder that holds what runs have added to a cache.
func (l *Layers) Upper(name string) (string, error) {
	if err := unix.Mkdir(l.dir+"/"+name, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return "", err
	}
	return l.dir + "/" + name, nil
}

// Work returns an empty work folder for a cache's overlay.
func (l *Layers) Work(name string) (string, error) {
	name += ".work"
	err := unix.Mkdir(l.dir+"/"+name, 0o700)
	if errors.Is(err, unix.EEXIST) {
		// A volatile mount leaves a mark in there that forbids the next.
		_, err = hostpath.RemoveTree(l.dir+"/"+name, "work")
	}
	l.work = append(l.work, l.dir+"/"+name)
	return l.dir + "/" + name, err
}

// Close must come after the overlays are unmounted.
func (l *Layers) Close() error {
	for _, dir := range l.work {
		// Its mode is 0, which would stop the user's own rm -r.
		_, _ = hostpath.RemoveTree(dir, "work") // the next run tries again
	}
	_ = os.WriteFile(l.dir+"/closed", []byte(closedMark), 0o600) // without it, a reboot drops the layers
	return l.lock.Close()
}

// SweepLayers removes all layers that are not in use, and returns the bytes freed.
func SweepLayers(store string) (freed int64, err error) {
	r, err := hostpath.Resolve(store + "/v1")
	if err != nil {
		return 0, err
	}
	for _, e := range hostpath.List(r.Path) {
		lock, lockErr := lockFolder(r.Path + "/" + e.Name())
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
