package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// Symlink makes a symlink beneath the folder f. So that it is no trap for the host's programs,
// it cannot lead out of the writable folder that it lies in. Unless the caller chose the
// preopened folders, it can only lead downwards.
func (f *File) Symlink(content, path string) error {
	s := f.session
	up, rest := leadingParents(content)
	// A ".." after a name could follow a symlink, and lead anywhere.
	if filepath.IsAbs(content) || hasDotDot(rest) || up > 0 && !s.hasNamedFolders() {
		return unix.EPERM
	}
	p, err := f.entry(path, changeName, unix.EEXIST)
	if err != nil {
		return f.report(err)
	}
	if up > s.guard.depth(p.path) {
		return unix.EPERM
	}
	return s.reportLocked(p, unix.Symlinkat(content, p.folder, p.name))
}

// Climbs returns how many folders a path leads above the one that it starts from.
func Climbs(path string) int {
	up, _ := leadingParents(filepath.Clean(path))
	return up
}

// leadingParents counts the ".." that a relative path starts with, and returns the rest.
func leadingParents(path string) (up int, rest string) {
	for path != "" {
		part, after, _ := strings.Cut(path, "/")
		if part == ".." {
			up++
		} else if part != "." && part != "" {
			break
		}
		path = after
	}
	return up, path
}

// depth counts the folders between a resolved path and the outermost writable folder around it.
func (g *Guard) depth(path string) (depth int) {
	for _, folder := range g.writable {
		if folder == "/" {
			folder = g.Root // a grant of everything writes no more of the host than that
		}
		if hostpath.Within(path, folder) {
			depth = max(depth, strings.Count(strings.TrimPrefix(path[len(folder):], "/"), "/"))
		}
	}
	return depth
}

// movesLinkOut reports whether a symlink at or beneath source, which stays in its writable
// folder there, would lead out of that at target.
func (g *Guard) movesLinkOut(source, target string) (out bool) {
	if g.depth(target+"/x") >= g.depth(source+"/x") {
		return false
	}
	_ = filepath.WalkDir(source, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type() == fs.ModeSymlink {
			var content string
			content, err = os.Readlink(path)
			up := Climbs(content)
			out = out || !filepath.IsAbs(content) && up <= g.depth(path) && up > g.depth(target+path[len(source):])
		}
		// What has gone leads nowhere, and where the guest cannot read it has made no link. But
		// by renaming the folders above one, it can make the link's path too long to look at.
		out = out || err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission)
		return nil
	})
	return out
}
