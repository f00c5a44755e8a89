package hostview

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// foldLayer moves the entries of upper, a folder of an overlay's upper layer, into kept,
// the same folder in the layer beneath. Kept alone then gives the view that both gave.
// host is that folder in the host's cache, or "" if kept hides it.
//
// It goes by name, which is safe because no command can reach either layer any more, and
// because it enters only what Lstat has shown to be a folder.
func foldLayer(upper, kept, host string) error {
	entries, err := os.ReadDir(upper)
	if err != nil {
		return err
	}
	for _, e := range entries {
		beneath := ""
		if host != "" {
			beneath = host + "/" + e.Name()
		}
		if err := foldEntry(upper, kept, e.Name(), beneath); err != nil {
			return err
		}
	}
	return nil
}

func foldEntry(upper, kept, name, host string) error {
	from, to := upper+"/"+name, kept+"/"+name
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	old, err := os.Lstat(to)
	replacesFolder := err == nil && old.IsDir()
	switch {
	case info.IsDir():
		return foldFolder(from, kept, name, host, info.Mode(), replacesFolder)
	case info.Mode()&fs.ModeCharDevice != 0 && !exists(host):
		// A whiteout with nothing left to hide would be listed as a file that is not there.
		_, err := hostpath.RemoveTree(kept, name)
		return errors.Join(err, os.Remove(from))
	case replacesFolder:
		if _, err := hostpath.RemoveTree(kept, name); err != nil {
			return err
		}
	}
	return os.Rename(from, to)
}

func foldFolder(from, kept, name, host string, mode fs.FileMode, replacesFolder bool) error {
	to := kept + "/" + name
	// Go makes its modules' folders read-only, and such a folder cannot be moved.
	if err := os.Chmod(from, 0o700); err != nil {
		return err
	}
	if !replacesFolder || isOpaque(from) {
		if _, err := hostpath.RemoveTree(kept, name); err != nil {
			return err
		}
		if err := os.Rename(from, to); err != nil {
			return err
		}
		return os.Chmod(to, mode)
	}
	if err := os.Chmod(to, mode|0o700); err != nil {
		return err
	}
	if isOpaque(to) {
		host = ""
	}
	if err := foldLayer(from, to, host); err != nil {
		return err
	}
	return errors.Join(os.Chmod(to, mode), os.Remove(from))
}

// isOpaque reports whether a layer's folder hides the same folder in the layers beneath.
func isOpaque(dir string) bool {
	var value [1]byte
	n, err := unix.Lgetxattr(dir, "user.overlay.opaque", value[:])
	return err == nil && n == 1 && value[0] == 'y'
}
