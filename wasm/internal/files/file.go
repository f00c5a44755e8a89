package files

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/policy"
)

// File is a plain file or a folder that a guest has open.
type File struct {
	// Preopen is the preopened folder that it is, or was opened from.
	Preopen Preopen

	session *Session
	fd      int
	// path is where it was opened, or where the guest has moved it since.
	path                      string
	isDir, readable, writable bool
	// removed is set once the guest has removed the folder, or put another in its place.
	removed bool
	// unlisted is set for a folder that leads to a grant and cannot be read.
	unlisted bool
	// names is the folder's listing, as it was when the guest last started on it.
	names []string
}

// IsDir reports whether f is a folder.
func (f *File) IsDir() bool { return f.isDir }

// Stat describes f.
func (f *File) Stat() (st unix.Stat_t, err error) {
	err = unix.Fstat(f.fd, &st)
	return st, err
}

// Read fills the buffers in turn from an offset, or from the file's own position if that is -1.
func (f *File) Read(buffers [][]byte, offset int64) (int, error) {
	switch {
	case !f.readable:
		return 0, unix.EBADF
	case offset < 0 && len(buffers) == 1: // the usual case, for which the kernel has less to do
		return unix.Read(f.fd, buffers[0])
	case offset < 0:
		return unix.Readv(f.fd, buffers)
	}
	return unix.Preadv(f.fd, buffers, offset)
}

// Write is like [File.Read]. A file that is open for appending ignores the offset.
func (f *File) Write(buffers [][]byte, offset int64) (int, error) {
	switch {
	case offset < 0 && len(buffers) == 1:
		return unix.Write(f.fd, buffers[0])
	case offset < 0:
		return unix.Writev(f.fd, buffers)
	}
	return unix.Pwritev(f.fd, buffers, offset)
}

// Lseek moves the file's position, and returns it.
func (f *File) Lseek(offset int64, whence int) (int64, error) { return unix.Seek(f.fd, offset, whence) }

// Truncate sets the file's size.
func (f *File) Truncate(size int64) error { return unix.Ftruncate(f.fd, size) }

// Sync writes the file to its disk: all of it, or only what is needed to read the data back.
func (f *File) Sync(onlyData bool) error {
	if onlyData {
		return unix.Fdatasync(f.fd)
	}
	return unix.Fsync(f.fd)
}

// SetAppend says whether each write goes to the file's end.
func (f *File) SetAppend(on bool) error {
	flags := 0
	if on {
		flags = unix.O_APPEND
	}
	_, err := unix.FcntlInt(uintptr(f.fd), unix.F_SETFL, flags)
	return err
}

// SetTimes sets the times of f, as futimens(3) does.
func (f *File) SetTimes(times [2]unix.Timespec) error {
	// The kernel would let the file's owner do this through any descriptor.
	if !f.writable {
		if err := f.checkWritable(); err != nil {
			return f.report(err)
		}
	}
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(f.fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// checkWritable returns nil if f is still at its path, and the guest may write there.
func (f *File) checkWritable() error {
	write := access{level: policy.LevelWrite}
	if f.Preopen.ReadOnly {
		return write.deny(ReadOnly, f.path)
	}
	f.session.folders.trim()
	p, err := f.session.findExisting(name{path: f.path}, write)
	if err != nil {
		return err
	}
	if st, err := f.Stat(); err != nil || st.Dev != p.stat.Dev || st.Ino != p.stat.Ino {
		return unix.EACCES
	}
	return nil
}

// Close closes f, which must not be used again.
func (f *File) Close() error {
	f.dropListing()
	delete(f.session.open, f)
	// Linux has closed the file even if it was interrupted.
	if err := unix.Close(f.fd); f.fd >= 0 && !errors.Is(err, unix.EINTR) {
		return err
	}
	return nil
}
