package ci

import (
	"errors"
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

// RemoveFolder is [os.RemoveAll] for a tree with folders that cannot be written or
// read, as Go's module cache has them. No command may still be running in it.
func RemoveFolder(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	// The walk visits a folder before it reads it, and follows no symlink.
	_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700) // RemoveAll will tell
		}
		return nil
	})
	return os.RemoveAll(path)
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

// Settings are what an integration adds to a policy.
type Settings []policy.Setting

// Add sets a key, or adds to its list.
func (s *Settings) Add(key string, values ...string) {
	for _, value := range values {
		*s = append(*s, policy.Setting{Key: key, Value: value, Source: "isolate ci"})
	}
}
