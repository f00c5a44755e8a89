package gitmeta

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// A repository can borrow the objects of others, which a file in its git folder names. Commands
// can write that file, and must not get a later sandbox to show them another repository by it.

const (
	alternatesFile = "/objects/info/alternates"
	// alternatesMark is a comment to git.
	alternatesMark = "# This file was written during a run of isolate, which therefore does not show these folders.\n"
	// cloneTime is how long `git clone` may take from making the git folder to writing the file.
	cloneTime = 2 * time.Second
)

// Borrowing says whose objects a repository uses.
type Borrowing struct {
	// Common is the repository's git folder, and HashSize the length of its ids in bytes.
	Common   string
	HashSize int
	// Folders are the folders of objects, as the repository names them.
	Folders []string
	// FromClone is set if they were named when the repository was made, and not in a sandbox.
	FromClone bool
}

// Borrowings returns those of the surveyed repositories.
func (g *Guard) Borrowings() (found []Borrowing) {
	for _, dir := range g.paths(factAlternates) {
		if g.has(factGitFolder, dir) {
			folders, marked := Alternates(dir + "/objects")
			found = append(found, Borrowing{Common: dir, HashSize: repoAt(dir, "").hashSize(), Folders: folders, FromClone: !marked && isFromClone(dir)})
		}
	}
	return found
}

// Alternates returns the folders that a folder of objects borrows from, and whether a check
// has found that file changed.
func Alternates(objects string) (folders []string, marked bool) {
	text, _ := readText(objects + "/info/alternates")
	for line := range strings.SplitSeq(text, "\n") {
		if line != "" && line[0] != '#' && len(folders) < 32 {
			folders = append(folders, from(objects, line))
		}
	}
	return folders, strings.Contains(text, alternatesMark)
}

// isFromClone goes by times that no command can set. It covers a sandbox that is still running,
// and so has not been checked.
func isFromClone(dir string) bool {
	var born, st unix.Statx_t
	if realPath(dir+alternatesFile) != dir+alternatesFile || unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_BTIME, &born) != nil ||
		unix.Statx(unix.AT_FDCWD, dir+alternatesFile, 0, unix.STATX_CTIME, &st) != nil || born.Mask&unix.STATX_BTIME == 0 {
		return false
	}
	return time.Unix(st.Ctime.Sec, int64(st.Ctime.Nsec)).Sub(time.Unix(born.Btime.Sec, int64(born.Btime.Nsec))).Abs() < cloneTime
}

func (g *Guard) noteAlternates(dir string) {
	if text, err := readText(dir + alternatesFile); err == nil && !g.has(factAlternates, dir) {
		g.set(factAlternates, dir, digest(text))
	}
}

// alternates marks a file that has changed. The repository goes on working, on the host too.
func (c *check) alternates(dir string) {
	c.unlock(dir + "/objects")
	c.unlock(dir + "/objects/info")
	path := dir + alternatesFile
	if !exists(path) {
		return
	}
	text, err := readText(path)
	if err == nil && (digest(text) == c.get(factAlternates, dir) || strings.Contains(text, alternatesMark)) || realPath(path) != path {
		return // one that is reached through a symlink is never believed
	}
	if folders, _ := Alternates(dir + "/objects"); err == nil && !slices.ContainsFunc(folders, func(folder string) bool {
		return !strings.HasPrefix(folder, dir+"/objects/") || !c.writable(filepath.Clean(folder))
	}) {
		return // relative paths that stay here, as in a test's fixture, which may be tracked
	}
	var f *os.File
	if err == nil {
		f, err = hostpath.Open(path, unix.O_WRONLY|unix.O_APPEND|unix.O_NONBLOCK)
	}
	if err == nil {
		_, err = f.WriteString("\n" + alternatesMark)
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		c.moveAside(path, "it could have a later run show another repository", "")
	}
}
