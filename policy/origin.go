package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// origin is where a value was written, which decides what it may refer to.
type origin struct {
	// folder is what relative paths are relative to; "" is the current one.
	folder string
	// child is set for text that the holder of the policy did not write. It
	// may learn nothing of the host's variables, home or current folder.
	child bool
}

// anchor splits a path into a folder that comes from its surroundings and the
// rest as written. In a pattern, only the rest can hold wildcards.
func (o origin) anchor(path string) (folder, rest string, err error) {
	switch {
	case strings.TrimSpace(path) == "":
		return "", "", errors.New("the path is empty")
	case o.child && (path[0] == '~' || strings.Contains(path, "${")):
		return "", "", fmt.Errorf("%q: a child policy cannot use ~ or ${VAR}", path)
	case strings.Contains(path, "${") || strings.HasPrefix(path, "$HOME"):
		return "", "", fmt.Errorf("%q: variables are not expanded in paths (write ~ for the home folder)", path)
	case path == "~" || strings.HasPrefix(path, "~/"):
		home := os.Getenv("HOME")
		if !filepath.IsAbs(home) {
			return "", "", fmt.Errorf("%q: $HOME is not set to an absolute path", path)
		}
		return home, path[1:], nil
	case path[0] == '~':
		return "", "", fmt.Errorf("%q: only ~/ is expanded (write the full path, or ./%s)", path, strings.ToValidUTF8(path, "?"))
	case path[0] == '/':
		return "/", path, nil
	case o.folder != "":
		return o.folder, path, nil
	case o.child:
		return "", "", fmt.Errorf("%q: paths in a child policy must be absolute", path)
	}
	if folder, err = os.Getwd(); err == nil && strings.HasPrefix(filepath.Clean(path), "..") {
		// $PWD may lead through a symlink, whose ".." is another folder.
		folder, err = filepath.EvalSymlinks(folder)
	}
	return folder, path, err
}

// parsePath returns a clean absolute path. It resolves no symlink in it.
func parsePath(path string, from origin) (string, error) {
	folder, rest, err := from.anchor(path)
	return filepath.Join(folder, rest), err
}
