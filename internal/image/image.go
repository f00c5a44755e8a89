// Package image fetches OCI images, and keeps their layers unpacked for overlayfs.
//
// An image is hostile. Its layers are unpacked into private folders without devices,
// set-id bits or extended attributes, and nothing here follows a link in them afterwards.
package image

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// An Image is a system's files, ready to be mounted. Its layers stay until it is closed,
// even if it is removed from the store meanwhile.
type Image struct {
	Record
	// Folders are the layers, topmost first.
	Folders []string
	locks   *os.File
}

// Error says why an image cannot be had.
type Error struct {
	Reference string
	Err       error
}

func (e *Error) Error() string { return "the image " + e.Reference + ": " + e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Folder returns the image that consists of one folder, whose path has no symlinks.
func Folder(dir string) *Image {
	return &Image{Record: Record{Reference: dir}, Folders: []string{dir}}
}

// Close lets the image's layers be freed. A nil image may be closed.
func (i *Image) Close() {
	if i != nil {
		i.locks.Close()
	}
}

// ReadFile returns the start of a regular file of the image, at an absolute path that
// leads through no symlink. It reports false if there is no such file.
func (i *Image) ReadFile(path string) (string, bool) {
	const enough = 4 << 20
	for _, folder := range i.Folders {
		// O_PATH comes first, since opening a device or a FIFO is not harmless.
		f, err := hostpath.Open(folder+path, unix.O_PATH)
		if errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			break
		}
		info, err := f.Stat()
		f.Close()
		if err != nil || !info.Mode().IsRegular() {
			break
		}
		if f, err = hostpath.Open(folder+path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY); err != nil {
			break
		}
		text, err := io.ReadAll(io.LimitReader(f, enough))
		f.Close()
		return string(text), err == nil
	}
	return "", false
}

// HasFolder reports whether some layer has a folder at an absolute path that leads
// through no symlink.
func (i *Image) HasFolder(path string) bool {
	for _, folder := range i.Folders {
		if f, err := hostpath.Open(folder+path, unix.O_PATH|unix.O_DIRECTORY); err == nil {
			f.Close()
			return true
		}
	}
	return false
}
