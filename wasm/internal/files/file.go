package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unsafe"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"github.com/tetratelabs/wazero/sys"
	"golang.org/x/sys/unix"
)

// mostAtOnce keeps one read short, so that the deadline is seen between two.
const mostAtOnce = 1 << 20

// file implements [wasi.File].
type file struct {
	*shared
	os                          *os.File
	stat                        sys.Stat_t // as it was when opened
	readable, writable, appends bool
	// unlisted is set for a folder that leads to a grant and cannot be read. given counts the
	// entries that Readdir has returned of it.
	unlisted bool
	given    int
}

func (f *file) Stat() (sys.Stat_t, wasi.Errno) {
	info, err := f.os.Stat()
	if err != nil {
		return sys.Stat_t{}, errnoOf(err)
	}
	return sys.NewStat_t(info), 0
}

func (f *file) Dev() (uint64, wasi.Errno)      { return f.stat.Dev, 0 }
func (f *file) Ino() (sys.Inode, wasi.Errno)   { return f.stat.Ino, 0 }
func (f *file) IsDir() (bool, wasi.Errno)      { return f.stat.Mode.IsDir(), 0 }
func (f *file) IsAppend() bool                 { return f.appends }
func (f *file) Truncate(size int64) wasi.Errno { return errnoOf(f.os.Truncate(size)) }
func (f *file) Sync() wasi.Errno               { return errnoOf(f.os.Sync()) }
func (f *file) Datasync() wasi.Errno           { return f.Sync() }

func (f *file) SetAppend(on bool) wasi.Errno {
	flags := 0
	f.appends = on
	if on {
		flags = unix.O_APPEND
	}
	_, err := unix.FcntlInt(f.os.Fd(), unix.F_SETFL, flags)
	return errnoOf(err)
}

func counted(n int, err error) (int, wasi.Errno) { return max(n, 0), errnoOf(err) }

func (f *file) Read(b []byte) (int, wasi.Errno) {
	if !f.readable {
		return 0, wasi.EBADF
	}
	return counted(f.os.Read(b[:min(len(b), mostAtOnce)]))
}

func (f *file) Pread(b []byte, offset int64) (int, wasi.Errno) {
	if !f.readable {
		return 0, wasi.EBADF
	}
	return counted(unix.Pread(int(f.os.Fd()), b[:min(len(b), mostAtOnce)], offset))
}

func (f *file) Write(b []byte) (int, wasi.Errno) { return counted(f.os.Write(b)) }

func (f *file) Pwrite(b []byte, offset int64) (int, wasi.Errno) {
	return counted(unix.Pwrite(int(f.os.Fd()), b, offset))
}

// position keeps go vet from taking Seek for a misspelt io.Seeker.
type position = int64

func (f *file) Seek(offset position, whence int) (position, wasi.Errno) {
	if whence < io.SeekStart || whence > io.SeekEnd {
		return 0, wasi.EINVAL
	}
	if f.unlisted {
		f.given = 0
		return 0, 0
	}
	offset, err := f.os.Seek(offset, whence)
	return offset, errnoOf(err)
}

// Readdir returns fewer than n entries only at the end, as wazero expects.
func (f *file) Readdir(n int) (shown []wasi.Dirent, errno wasi.Errno) {
	if f.unlisted {
		shown = f.waysToGrants()
		if shown = shown[min(f.given, len(shown)):]; n > 0 {
			shown = shown[:min(n, len(shown))]
		}
		f.given += len(shown)
		return shown, 0
	}
	for n <= 0 || len(shown) < n {
		entries, err := f.os.ReadDir(min(max(n-len(shown), 1), 1024))
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, errnoOf(err)
		}
		for _, entry := range entries {
			var st unix.Stat_t
			if f.guard.shows(f.os.Name(), entry) && unix.Fstatat(int(f.os.Fd()), entry.Name(), &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
				shown = append(shown, wasi.Dirent{Ino: st.Ino, Name: entry.Name(), Type: entry.Type()})
			}
		}
	}
	return shown, 0
}

// waysToGrants returns the entries of a folder that are granted or lead to a grant.
func (f *file) waysToGrants() (ways []wasi.Dirent) {
	dir := strings.TrimSuffix(f.os.Name(), "/") + "/"
	for _, base := range f.guard.bases {
		rest, beneath := strings.CutPrefix(base, dir)
		name, _, _ := strings.Cut(rest, "/")
		if !beneath || name == "" || slices.ContainsFunc(ways, func(way wasi.Dirent) bool { return way.Name == name }) {
			continue
		}
		if info, err := os.Lstat(dir + name); err == nil && f.guard.shows(f.os.Name(), fs.FileInfoToDirEntry(info)) {
			ways = append(ways, wasi.Dirent{Ino: sys.NewStat_t(info).Ino, Name: name, Type: info.Mode().Type()})
		}
	}
	return ways
}

func timespecs(accessed, modified int64) *[2]unix.Timespec {
	var times [2]unix.Timespec
	for i, t := range [...]int64{accessed, modified} {
		times[i] = unix.NsecToTimespec(t)
		if t == wasi.UTIME_OMIT {
			times[i] = unix.Timespec{Nsec: unix.UTIME_OMIT}
		}
	}
	return &times
}

func (f *file) Utimens(accessed, modified int64) wasi.Errno {
	if !f.writable {
		return wasi.EACCES // the kernel would let the owner
	}
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, f.os.Fd(), 0, uintptr(unsafe.Pointer(timespecs(accessed, modified))), 0, 0, 0); errno != 0 {
		return errnoOf(errno)
	}
	return 0
}

func (f *file) Close() wasi.Errno {
	err := f.os.Close()
	if errors.Is(err, os.ErrClosed) {
		return 0
	}
	f.open--
	return errnoOf(err)
}
