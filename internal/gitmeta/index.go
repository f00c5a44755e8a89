package gitmeta

import (
	"bufio"
	"bytes"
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
)

var errIndex = errors.New("not a git index of version 2, 3 or 4")

// Tracked returns the paths in the index of the repository at root, sorted, and
// none if there is no repository. A folder that a sparse index leaves out ends in
// a slash. A split index may add paths that are no longer tracked.
func Tracked(root string) ([]string, error) {
	r, ok := openRepo(root)
	if !ok {
		return nil, nil
	}
	var paths []string
	_, err := r.readIndex(func(path []byte, _ uint32) {
		if len(path) > 0 {
			paths = append(paths, string(path))
		}
	})
	slices.Sort(paths)
	return slices.Compact(paths), err
}

// gitlinks returns the folders that `git status` runs git in, and whether the index
// is split, so that they can change while it does not.
func (r repo) gitlinks() (paths []string, split bool, err error) {
	nameless := false
	split, err = r.readIndex(func(path []byte, mode uint32) {
		// A split index can turn an entry of the shared one into a gitlink, by
		// position. The shared one is read second, and then any entry may be one.
		if gitlink := mode&modeType == modeGitlink; len(path) == 0 {
			nameless = nameless || gitlink
		} else if gitlink || nameless {
			paths = append(paths, string(path))
		}
	})
	return paths, split, err
}

// readIndex visits each entry. The path is good only during the call.
func (r repo) readIndex(visit func(path []byte, mode uint32)) (split bool, err error) {
	hashSize := 20
	if config, _ := readConfig(r.common + "/config"); strings.EqualFold(lastValue(config, "extensions", "objectformat"), "sha256") {
		hashSize = 32
	}
	shared, err := readIndexFile(r.dir+"/index", hashSize, visit)
	if shared != "" && err == nil {
		_, err = readIndexFile(r.dir+"/sharedindex."+shared, hashSize, visit)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return shared != "", err
}

func readIndexFile(file string, hashSize int, visit func([]byte, uint32)) (shared string, err error) {
	f, size, err := openRegular(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	in := bufio.NewReaderSize(f, int(min(size, 2*maxIndexPath)))
	if size > maxIndexSize || readEntries(in, hashSize, visit) != nil {
		return "", fmt.Errorf("%s: %w", file, errIndex)
	}
	for {
		header, err := in.Peek(8 + hashSize)
		if err != nil {
			return "", nil // only the checksum was left
		}
		if string(header[:4]) == "link" {
			shared = fmt.Sprintf("%x", header[8:])
		}
		_, _ = in.Discard(8 + int(binary.BigEndian.Uint32(header[4:]))) // the next Peek notices the end
		if shared != "" {
			return shared, nil
		}
	}
}

// readEntries follows gitformat-index(5).
func readEntries(in *bufio.Reader, hashSize int, visit func([]byte, uint32)) error {
	const statSize, extendedFlag, lengthMask = 40, 0x4000, 0xfff
	var header [12]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return err
	}
	version := binary.BigEndian.Uint32(header[4:])
	if string(header[:4]) != "DIRC" || version < 2 || version > 4 {
		return errIndex
	}
	var path []byte
	for range binary.BigEndian.Uint32(header[8:]) {
		size := statSize + hashSize + 2
		fixed, err := in.Peek(size)
		if err != nil {
			return err
		}
		mode, flags := binary.BigEndian.Uint32(fixed[24:]), binary.BigEndian.Uint16(fixed[size-2:])
		if flags&extendedFlag != 0 {
			size += 2
		}
		if _, err := in.Discard(size); err != nil {
			return err
		}
		keep := 0
		if version == 4 {
			if keep, err = readPrefixLength(in, len(path)); err != nil {
				return err
			}
		}
		name, err := in.ReadSlice(0)
		if err != nil {
			return err
		}
		path = append(path[:keep], bytes.TrimSuffix(name, []byte{0})...)
		// Git goes by the length in the flags. Where they differ it would see other entries.
		if len(path) > maxIndexPath || min(len(path), lengthMask) != int(flags&lengthMask) {
			return errIndex
		}
		if version < 4 {
			if _, err := in.Discard(-(size + len(name)) & 7); err != nil {
				return err
			}
		}
		visit(path, mode)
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
