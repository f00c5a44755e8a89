package ci

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/policy"
)

// MakeFolder makes sure that path is a folder that its owner can use, whatever a
// command left there. The folder above it must be out of every running command's
// reach, and have no symlink of a command's on the way.
func MakeFolder(path string) error {
	switch info, err := os.Lstat(path); {
	case err != nil:
	case info.IsDir() && info.Mode()&0o700 == 0o700:
		return nil
	case info.IsDir():
		return os.Chmod(path, info.Mode().Perm()|0o700)
	default:
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	if err := os.Mkdir(path, 0o700); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// RemoveFolder removes a tree in which no command is still running, whatever its modes.
func RemoveFolder(path string) error {
	// Real would read any other path from /.
	if path = filepath.Clean(path); !filepath.IsAbs(path) || path == "/" {
		return fmt.Errorf("cannot remove %q: it is not the absolute path of a job's folder", path)
	}
	_, err := hostpath.RemoveTree(Real(filepath.Dir(path)), filepath.Base(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Real returns an absolute path without its symlinks, as far as it exists.
func Real(path string) string {
	if r, err := hostpath.Resolve(path); err == nil {
		return r.Path
	}
	return filepath.Clean(path)
}

// Mounts returns p's mounts, with their real paths.
func Mounts(p *policy.Policy) ([]policy.Mount, error) {
	mounts, err := p.Mounts()
	for i := range mounts {
		mounts[i].Path = Real(mounts[i].Path)
	}
	return mounts, err
}

// SystemFolders returns the real paths of those folders that every sandbox sees
// and in which a runner might be installed.
func SystemFolders() []string {
	return []string{Real("/usr"), Real("/opt"), Real("/nix"), Real("/snap")}
}
