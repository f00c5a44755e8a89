package gitmeta

import (
	"io/fs"
	"path/filepath"
	"time"

	"github.com/isolate/isolate/internal/hostpath"
)

// walk looks for repositories that no index names. It enters each changed folder
// that it sees and each that holds a .git, and the others, nearest first, until the
// deadline.
func (c *check) walk(root string, deadline time.Time) {
	for changed, unchanged := []string{root}, []string(nil); ; {
		var dir string
		switch {
		case len(changed) > 0:
			dir, changed = changed[len(changed)-1], changed[:len(changed)-1]
		case len(unchanged) > 0 && time.Now().Before(deadline):
			dir, unchanged = unchanged[0], unchanged[1:]
		default:
			return
		}
		if st, ok := lstat(dir); ok && dir != root && st.Mode&0o500 != 0o500 {
			defer c.relock(dir, st.Mode) // the deepest first
		}
		entries := c.list(dir)
		if c.folder(dir, entries) {
			continue
		}
		for _, e := range entries {
			switch path := dir + "/" + e.Name(); {
			case !e.IsDir() || e.Name() == ".git":
			case c.changed(path), exists(path + "/.git"):
				changed = append(changed, path)
			default:
				unchanged = append(unchanged, path)
			}
		}
	}
}

// relock gives a folder that the walk has opened its mode back, unless it leads to a
// repository, which the next survey must be able to read.
func (c *check) relock(dir string, mode uint32) {
	for repository := range c.visited {
		if hostpath.Within(filepath.Clean(repository), dir) {
			return
		}
	}
	if st, ok := lstat(dir); ok && st.Mode == mode|0o500 {
		_ = chmodFolder(dir, mode) // it has just worked
	}
}

// folder checks one folder of the walk, and reports whether it is a bare repository.
func (c *check) folder(dir string, entries []fs.DirEntry) (bare bool) {
	for _, e := range entries {
		switch path := dir + "/" + e.Name(); e.Name() {
		case ".git":
			// The survey has seen all that were this near the top.
			c.tree(dir, dir == c.root() || filepath.Dir(dir) == c.root())
		case ".envrc":
			if stamp := stampOf(path); dir != c.root() && c.changed(path) && c.get(factAutorun, path) != stamp {
				c.set(factAutorun, path, stamp)
				c.warn(path)
			}
		case "HEAD":
			switch {
			case !looksLikeGitFolder(dir):
			case exists(dir + "/.git"):
				// Git falls back on this layout as soon as the .git beside it is damaged.
				if c.changed(dir) || c.changed(dir+"/.git") {
					c.moveAside(path, "it makes git take "+dir+" itself for a git folder", "")
				}
			default:
				c.gitFolder(dir, c.changed(path) && c.changed(dir+"/config"))
				bare = dir != c.root()
			}
		}
	}
	return bare
}
