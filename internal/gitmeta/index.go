package gitmeta

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
)

const (
	modeGitlink = 0o160000
	modeType    = 0o170000
	// maxIndexPath is far above PATH_MAX, and bounds what a forged index can allocate.
	maxIndexPath = 32 << 10
	// maxIndexSize has room for ten million files, and bounds the time that a sparse file can take.
	maxIndexSize = 2 << 30
	// maxDigested bounds how much of an index is hashed.
	maxDigested = 512 << 20
)

var errIndex = errors.New("not a git index of version 2, 3 or 4")

// indexEntry is one path in an index, without the times and inode number that git
// caches for it. Its slices are good only until the next entry is read.
type indexEntry struct {
	path []byte
	mode uint32
	// staged holds the mode, the object's id and the flags, as they are in the file.
	staged []byte
}

// Tracked returns the paths in the index of the repository at root, sorted, and
// none if there is no repository. A folder that a sparse index leaves out ends in
// a slash. A split index may add paths that are no longer tracked.
func Tracked(root string) ([]string, error) {
	r, ok := openRepo(root)
	if !ok {
		return nil, nil
	}
	var paths []string
	_, err := r.readIndex(func(e *indexEntry) {
		if len(e.path) > 0 {
			paths = append(paths, string(e.path))
		}
	})
	slices.Sort(paths)
	return slices.Compact(paths), err
}

// gitlinks returns the folders that `git status` runs git in, and whether the index
// is split, so that they can change while it does not.
func (r repo) gitlinks() (paths []string, split bool, err error) {
	nameless, forged := false, false
	split, err = r.readIndex(func(e *indexEntry) {
		forged = forged || leavesWorkTree(e.path)
		// A split index can turn an entry of the shared one into a gitlink, by
		// position. The shared one is read second, and then any entry may be one.
		if gitlink := e.mode&modeType == modeGitlink; len(e.path) == 0 {
			nameless = nameless || gitlink
		} else if gitlink || nameless {
			paths = append(paths, string(e.path))
		}
	})
	if forged && err == nil {
		err = fmt.Errorf("%s/index: %w", r.dir, errIndex)
	}
	return paths, split, err
}

// leavesWorkTree reports whether a path leads out of the work tree or into a .git. Git
// refuses to stage such a path, but checks it out if it finds it in an index.
func leavesWorkTree(path []byte) bool {
	for at, c := range path {
		if c == '.' && (at == 0 || path[at-1] == '/') {
			if name, _, _ := bytes.Cut(path[at:], []byte{'/'}); string(name) == ".." || bytes.EqualFold(name, []byte(".git")) {
				return true
			}
		}
	}
	return bytes.HasPrefix(path, []byte{'/'})
}

// IndexDigest hashes what an index stages. The digest stays the same when git only
// refreshes its caches. It is nil for a file that is not a well-formed index.
func IndexDigest(index io.ReaderAt) []byte {
	// The file does not say which hash it uses. Unless it is forged, only one length fits.
	if digest := digestWithHashSize(index, sha1.Size); digest != nil {
		return digest
	}
	return digestWithHashSize(index, sha256.Size)
}

// digestWithHashSize is [IndexDigest] for an index whose object ids have hashSize bytes.
func digestWithHashSize(index io.ReaderAt, hashSize int) []byte {
	in, digest := bufio.NewReaderSize(io.NewSectionReader(index, 0, maxDigested), 2*maxIndexPath), sha256.New()
	err := readEntries(in, hashSize, func(e *indexEntry) {
		digest.Write(e.staged)
		digest.Write(append(e.path, 0))
	})
	if err != nil {
		return nil
	}
	complete := readExtensions(in, hashSize, func(start []byte, whole io.Reader) {
		// Git may ignore an extension whose name starts with a capital.
		if start[0] < 'A' || start[0] > 'Z' {
			_, _ = io.Copy(digest, whole) // readExtensions notices one that is cut short
		}
	})
	if !complete {
		return nil
	}
	return digest.Sum(nil)
}

// hashSize returns the length of an object's id in bytes.
func (r repo) hashSize() int {
	config, _ := readConfig(r.common + "/config")
	return hashSizeIn(config)
}

// hashSizeIn returns that length for a repository with the given config.
func hashSizeIn(config []entry) int {
	if strings.EqualFold(lastValue(config, "extensions", "objectformat"), "sha256") {
		return sha256.Size
	}
	return sha1.Size
}

// readIndex visits each entry, and those of the shared index if it is split.
func (r repo) readIndex(visit func(*indexEntry)) (split bool, err error) {
	hashSize := r.hashSize()
	shared, err := readIndexFile(r.dir+"/index", hashSize, visit)
	if shared != "" && err == nil {
		_, err = readIndexFile(r.dir+"/sharedindex."+shared, hashSize, visit)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return shared != "", err
}

func readIndexFile(file string, hashSize int, visit func(*indexEntry)) (shared string, err error) {
	f, size, err := openRegular(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	in := bufio.NewReaderSize(f, int(min(size, 2*maxIndexPath)))
	if size > maxIndexSize || readEntries(in, hashSize, visit) != nil {
		return "", fmt.Errorf("%s: %w", file, errIndex)
	}
	readExtensions(in, hashSize, func(start []byte, _ io.Reader) {
		if shared == "" && string(start[:4]) == "link" {
			shared = fmt.Sprintf("%x", start[8:])
		}
	})
	return shared, nil
}

// readExtensions visits what follows the entries, and reports whether just a checksum
// was left at the end. start holds an extension's name, its size and the next hashSize
// bytes. It is good until visit reads from whole, which yields the extension from its name on.
func readExtensions(in *bufio.Reader, hashSize int, visit func(start []byte, whole io.Reader)) (complete bool) {
	whole := &io.LimitedReader{R: in}
	for {
		start, err := in.Peek(8 + hashSize)
		if err != nil {
			return len(start) == hashSize
		}
		whole.N = 8 + int64(binary.BigEndian.Uint32(start[4:]))
		visit(start, whole)
		_, _ = in.Discard(int(whole.N)) // the next Peek notices the end
	}
}

// readEntries follows gitformat-index(5).
func readEntries(in *bufio.Reader, hashSize int, visit func(*indexEntry)) error {
	const modeAt, statSize, extendedFlag, lengthMask = 24, 40, 0x4000, 0xfff
	var header [12]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return err
	}
	version := binary.BigEndian.Uint32(header[4:])
	if string(header[:4]) != "DIRC" || version < 2 || version > 4 {
		return errIndex
	}
	var e indexEntry
	for range binary.BigEndian.Uint32(header[8:]) {
		size := statSize + hashSize + 2
		fixed, err := in.Peek(size + 2) // a path or more flags always follow
		if err != nil {
			return err
		}
		flags := binary.BigEndian.Uint16(fixed[size-2:])
		if flags&extendedFlag != 0 {
			size += 2
		}
		e.mode = binary.BigEndian.Uint32(fixed[modeAt:])
		e.staged = append(binary.BigEndian.AppendUint32(e.staged[:0], e.mode), fixed[statSize:size]...)
		if _, err := in.Discard(size); err != nil {
			return err
		}
		keep := 0
		if version == 4 {
			if keep, err = readPrefixLength(in, len(e.path)); err != nil {
				return err
			}
		}
		name, err := in.ReadSlice(0)
		if err != nil {
			return err
		}
		e.path = append(e.path[:keep], bytes.TrimSuffix(name, []byte{0})...)
		// Git goes by the length in the flags. Where they differ it would see other entries.
		if len(e.path) > maxIndexPath || min(len(e.path), lengthMask) != int(flags&lengthMask) {
			return errIndex
		}
		if version < 4 {
			if _, err := in.Discard(-(size + len(name)) & 7); err != nil {
				return err
			}
		}
		visit(&e)
	}
	return nil
}

// readPrefixLength reads how much to drop of the previous path, and returns the rest.
func readPrefixLength(in io.ByteReader, previous int) (int, error) {
	for drop := 0; ; drop = (drop + 1) << 7 {
		c, err := in.ReadByte()
		if drop |= int(c & 0x7f); err != nil || drop > previous {
			return 0, errIndex
		}
		if c&0x80 == 0 {
			return previous - drop, nil
		}
	}
}
