package gitmeta

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"io"
	"strconv"
	"strings"
)

const (
	modeTree = 0o040000
	// maxExtension bounds an extension of an index that is read whole, and maxReplaced the
	// entries that a split index replaces.
	maxExtension, maxReplaced = 64 << 20, 2 << 20
)

// Staged is what an index would have git commit or check out at one path. Path and ID are
// good only until the next one is read.
type Staged struct {
	// Path ends in a slash, or is empty, for a whole tree: a folder that a sparse index leaves
	// out, or one whose tree the index has cached, which git commits without looking again.
	Path, ID []byte
	Mode     uint32
	// Cached is set for a tree whose files have entries of their own too.
	Cached bool
}

// ReadStaged visits all that an index stages. If the index is split, open is called with
// the file name of the shared one.
func ReadStaged(index io.ReaderAt, hashSize int, open func(name string) (io.ReaderAt, error), visit func(Staged)) error {
	staged := func(path, raw []byte) Staged {
		return Staged{Path: path, Mode: binary.BigEndian.Uint32(raw), ID: raw[4 : 4+hashSize]}
	}
	// In a split index, an entry without a name replaces one of the shared index.
	var replacements [][]byte
	in := bufio.NewReaderSize(io.NewSectionReader(index, 0, maxDigested), 2*maxIndexPath)
	err := readEntries(in, hashSize, func(e *indexEntry) {
		if len(e.path) > 0 {
			visit(staged(e.path, e.staged))
		} else if len(replacements) < maxReplaced {
			replacements = append(replacements, bytes.Clone(e.staged))
		}
	})
	if err != nil {
		return errIndex
	}
	var link []byte
	wellFormed := true
	complete := readExtensions(in, hashSize, func(start []byte, whole io.Reader) {
		name := string(start[:4])
		if name != "link" && name != "TREE" {
			return
		}
		data, _ := io.ReadAll(io.LimitReader(whole, maxExtension)) // readExtensions notices one that is cut short
		switch {
		case len(data) == maxExtension:
			wellFormed = false
		case name == "link":
			link = data[8:]
		default:
			wellFormed = wellFormed && readCachedTrees(data[8:], hashSize, visit)
		}
	})
	if !complete || !wellFormed || link != nil && len(link) < hashSize {
		return errIndex
	}
	if link == nil || len(bytes.Trim(link[:hashSize], "\x00")) == 0 {
		return nil
	}

	shared, err := open("sharedindex." + hex.EncodeToString(link[:hashSize]))
	if err != nil {
		return err
	}
	deleted, rest, deletedOK := readBitmap(link[hashSize:])
	replaced, _, replacedOK := readBitmap(rest)
	position := 0
	in.Reset(io.NewSectionReader(shared, 0, maxDigested))
	err = readEntries(in, hashSize, func(e *indexEntry) {
		raw := e.staged
		if replaced.has(position) && len(replacements) > 0 {
			raw, replacements = replacements[0], replacements[1:]
		} else if replaced.has(position) {
			replacedOK = false
		}
		if !deleted.has(position) {
			visit(staged(e.path, raw))
		}
		position++
	})
	if err != nil || !deletedOK || !replacedOK {
		return errIndex
	}
	return nil
}

// readCachedTrees visits the trees that the TREE extension holds as still valid, and reports
// whether it is well formed.
func readCachedTrees(data []byte, hashSize int, visit func(Staged)) bool {
	// open lists the folders that are being read, each with its path's length and the number
	// of its subfolders that are still to come.
	type folder struct{ length, left int }
	var open []folder
	var path []byte
	for len(data) > 0 {
		name, rest, _ := bytes.Cut(data, []byte{0})
		counts, rest, _ := bytes.Cut(rest, []byte{'\n'})
		first, second, _ := strings.Cut(string(counts), " ")
		files, filesErr := strconv.ParseInt(first, 10, 32)
		subfolders, err := strconv.Atoi(second)
		for len(open) > 0 && open[len(open)-1].left <= 0 {
			open = open[:len(open)-1]
		}
		if path = path[:0]; len(open) > 0 {
			parent := &open[len(open)-1]
			parent.left--
			path = append(append(path[:parent.length], name...), '/')
		}
		if err != nil || filesErr != nil || len(path) > maxIndexPath || files >= 0 && len(rest) < hashSize {
			return false
		}
		if files >= 0 {
			visit(Staged{Path: path, Mode: modeTree, ID: rest[:hashSize], Cached: true})
			rest = rest[hashSize:]
		}
		open, data = append(open, folder{len(path), subfolders}), rest
	}
	return true
}

// bitmap is a set of positions in a shared index.
type bitmap []uint64

func (b bitmap) has(position int) bool {
	return position/64 < len(b) && b[position/64]>>(position%64)&1 != 0
}

// readBitmap unpacks the EWAH bitmap that data starts with. No data is an empty one.
func readBitmap(data []byte) (b bitmap, rest []byte, ok bool) {
	const maxWords = 1 << 20
	if len(data) < 12 {
		return nil, nil, len(data) == 0
	}
	size := 8 * int(binary.BigEndian.Uint32(data[4:]))
	if size > len(data)-12 {
		return nil, nil, false
	}
	for words := data[8 : 8+size]; len(words) > 0; {
		// A marker gives a run of words that are all ones or all zeros, and how many words
		// follow as they are.
		marker := binary.BigEndian.Uint64(words)
		run, literal := int(uint32(marker>>1)), int(marker>>33)
		if words = words[8:]; len(b)+run > maxWords || 8*literal > len(words) {
			return nil, nil, false
		}
		for range run {
			b = append(b, -(marker & 1))
		}
		for range literal {
			b, words = append(b, binary.BigEndian.Uint64(words)), words[8:]
		}
	}
	return b, data[12+size:], true
}
