package gitmeta

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// Blob is what an index says of one file.
type Blob struct {
	id []byte
	// Overlooked is set if git has been told to overlook changes to the file, with
	// --assume-unchanged or --skip-worktree.
	Overlooked bool
}

// Is reports whether content, which has the given size, hashes to the blob's id. The times
// and sizes in the index play no part, since a command can forge them.
func (b Blob) Is(content io.Reader, size int64) bool {
	hash := sha1.New()
	if len(b.id) == sha256.Size {
		hash = sha256.New()
	}
	fmt.Fprintf(hash, "blob %d\x00", size)
	n, err := io.Copy(hash, io.LimitReader(content, size+1))
	return err == nil && n == size && bytes.Equal(hash.Sum(nil), b.id)
}

// WorkTree is the top folder of a repository.
type WorkTree struct {
	repo   repo
	config []entry
}

// OpenWorkTree reports false if dir has no .git that leads anywhere.
func OpenWorkTree(dir string) (WorkTree, bool) {
	r, ok := openRepo(dir)
	if !ok {
		return WorkTree{}, false
	}
	config, _ := readConfig(r.common + "/config")
	return WorkTree{r, config}, true
}

// Objects returns the path of the folder that holds the history.
func (t WorkTree) Objects() string { return t.repo.common + "/objects" }

// Filtered reports whether the repository sets up a filter other than Git LFS. Its files
// may then hold what its history does not, as with git-crypt.
func (t WorkTree) Filtered() bool {
	return slices.ContainsFunc(t.config, func(e entry) bool { return e.section == "filter" && e.subsection != "lfs" })
}

// Blobs returns the index's entries for the wanted paths, one at most for each. It
// reports false unless readable accepts each index file, and follows no symlink to one:
// the index of some other repository could vouch for a file that commands never saw.
func (t WorkTree) Blobs(wanted, readable func(path string) bool) (blobs map[string]Blob, ok bool) {
	const assumeValid, stage, extended, skipWorktree = 0x80, 0x30, 0x40, 0x40 // in the high bytes of the flags
	hashSize := hashSizeIn(t.config)
	blobs = map[string]Blob{}
	read := func(file string) (shared string) {
		f, err := hostpath.Open(file, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
		if ok = readable(file); err != nil {
			return "" // a new repository has no index
		}
		defer f.Close()
		if info, err := f.Stat(); !ok || err != nil || !info.Mode().IsRegular() {
			return ""
		}
		in := bufio.NewReaderSize(io.LimitReader(f, maxDigested), 2*maxIndexPath)
		ok = readEntries(in, hashSize, func(e *indexEntry) {
			id, flags := e.staged[4:4+hashSize], e.staged[4+hashSize:]
			if _, seen := blobs[string(e.path)]; !seen && flags[0]&stage == 0 && wanted(string(e.path)) {
				blobs[string(e.path)] = Blob{bytes.Clone(id), flags[0]&assumeValid != 0 || flags[0]&extended != 0 && flags[2]&skipWorktree != 0}
			}
		}) == nil
		readExtensions(in, hashSize, func(start []byte, _ io.Reader) {
			if string(start[:4]) == "link" {
				shared = fmt.Sprintf("%x", start[8:])
			}
		})
		return shared
	}
	if shared := read(t.repo.dir + "/index"); ok && shared != "" {
		read(t.repo.dir + "/sharedindex." + shared)
	}
	return blobs, ok
}
