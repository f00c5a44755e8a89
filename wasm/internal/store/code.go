package store

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/xdg"
)

// codeSize bounds the cache. The entries that were used longest ago go first.
const codeSize = 1 << 30

var ranGuest atomic.Bool

// Taint keeps this process from writing the cache, since it is about to run a guest.
func Taint() { ranGuest.Store(true) }

// Code is a module's place in the cache of compiled code. The cache only saves
// time, so a failure to use it is no error. The zero Code holds nothing.
type Code struct{ path string }

func codeFolder() (string, error) {
	cache, err := xdg.Cache()
	return filepath.Join(cache, "wasm"), err
}

// CodeFor returns a module's place. It depends on this program's file too, so that
// code from another version of the meter never runs.
func CodeFor(module []byte) Code {
	folder, err := codeFolder()
	var program unix.Stat_t
	if err != nil || unix.Stat("/proc/self/exe", &program) != nil {
		return Code{}
	}
	h := sha256.New()
	fmt.Fprintln(h, program.Ino, program.Size, program.Mtim)
	h.Write(module)
	return Code{filepath.Join(folder, hex.EncodeToString(h.Sum(nil)))}
}

// Open returns the entry, or nil. One that another user could have written is ignored.
func (c Code) Open() *os.File {
	f, err := os.OpenFile(c.path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	var st unix.Stat_t
	if unix.Fstat(int(f.Fd()), &st) != nil || int(st.Uid) != os.Geteuid() || st.Mode&0o022 != 0 || st.Mode&unix.S_IFMT != unix.S_IFREG {
		f.Close()
		return nil
	}
	_ = os.Chtimes(c.path, time.Time{}, time.Now())
	return f
}

// Save stores the entry, and makes room for it.
func (c Code) Save(entry []byte) {
	if c.path == "" || ranGuest.Load() || replace(c.path, entry, false) != nil {
		return
	}
	folder := filepath.Dir(c.path)
	infos := list(folder)
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, info := range infos {
		if total += info.Size(); total > codeSize {
			_ = os.Remove(filepath.Join(folder, info.Name()))
		}
	}
}

// SweepCode empties the cache, and returns the bytes that this freed.
func SweepCode() (freed int64, err error) {
	folder, err := codeFolder()
	if err != nil {
		return 0, err
	}
	for _, info := range list(folder) {
		if removeErr := os.Remove(filepath.Join(folder, info.Name())); removeErr == nil {
			freed += info.Size()
		} else if !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}
	return freed, err
}
