package image

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/filelock"
	"github.com/isolate/isolate/internal/hostpath"
)

// Whoever uses a layer or a work folder shares a lock on it, and whoever removes it has
// that lock alone. All are bytes of one file, so that an image takes one descriptor.

func (s *Store) openLocks() (*os.File, error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(s.dir+"/locks", os.O_RDWR|os.O_CREATE, 0o600)
}

// hold keeps a layer or a work folder from being swept until locks is closed.
func hold(locks *os.File, name string) error {
	return filelock.Wait{For: "the image store to be swept", Limit: time.Minute}.Byte(locks, unix.F_RDLCK, filelock.Offset(name))
}

// takeUnused reports whether nobody holds name, and then keeps it so until locks is closed.
func takeUnused(locks *os.File, name string) bool {
	return unix.FcntlFlock(locks.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: filelock.Offset(name), Len: 1}) == nil
}

// Work is a private folder on the store's filesystem. If its process is killed, it is
// removed when the next is made, or by [Store.Sweep].
type Work struct {
	Dir   string
	locks *os.File
}

// NewWork makes an empty work folder.
func (s *Store) NewWork() (*Work, error) {
	_, _ = s.sweepWork() // gc reports what cannot be removed
	locks, err := s.openLocks()
	if err != nil {
		return nil, err
	}
	name := rand.Text()
	w := &Work{Dir: s.dir + "/work/" + name, locks: locks}
	if err = hold(locks, name); err == nil {
		err = os.MkdirAll(w.Dir, 0o700)
	}
	if err != nil {
		locks.Close()
		return nil, err
	}
	return w, nil
}

// Close removes the folder, if it is still there. A nil one may be closed.
func (w *Work) Close() {
	if w != nil {
		_, _ = hostpath.RemoveTree(filepath.Dir(w.Dir), filepath.Base(w.Dir)) // a later sweep tries again
		w.locks.Close()
	}
}

// Sweep removes the layers that no stored image has and no sandbox uses, and what killed
// processes have left. It returns the bytes freed.
func (s *Store) Sweep() (int64, error) {
	if isMissing(s.dir) {
		return 0, nil
	}
	retireErr := s.retireLayers()
	freed, err := s.sweepWork()
	return freed, errors.Join(retireErr, err)
}

// retireLayers moves unused layers among the work folders, so that none is ever found in part.
func (s *Store) retireLayers() error {
	locks, err := s.openLocks()
	if err != nil {
		return err
	}
	defer locks.Close()
	var unused []string
	for _, entry := range hostpath.List(s.dir + "/layers") {
		if takeUnused(locks, entry.Name()) {
			unused = append(unused, entry.Name())
		}
	}
	// A pull holds its layers until its record is written, so the records are read last.
	records, err := s.List()
	if err = errors.Join(err, os.MkdirAll(s.dir+"/work", 0o700)); err != nil {
		return err
	}
	for _, digest := range unused {
		if !slices.ContainsFunc(records, func(r Record) bool { return slices.Contains(r.Layers, digest) }) {
			err = errors.Join(err, os.Rename(s.layerDir(digest), s.dir+"/work/"+rand.Text()))
		}
	}
	return err
}

func (s *Store) sweepWork() (freed int64, err error) {
	locks, err := s.openLocks()
	if err != nil {
		return 0, err
	}
	defer locks.Close()
	for _, entry := range hostpath.List(s.dir + "/work") {
		if takeUnused(locks, entry.Name()) {
			size, removeErr := hostpath.RemoveTree(s.dir+"/work", entry.Name())
			freed, err = freed+size, errors.Join(err, removeErr)
		}
	}
	return freed, err
}
