package delta

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// chunkSize is how much of a file is read at a time.
const chunkSize = 64 << 10

// eachChunk calls visit with the same range of each file, in order, until it returns false.
// It skips the ranges that are a hole in every file, so a sparse file costs only its data.
func eachChunk(size int64, visit func(offset int64, chunks [][]byte) bool, files ...*os.File) error {
	chunks := make([][]byte, len(files))
	for i := range chunks {
		chunks[i] = make([]byte, min(size, chunkSize))
	}
	for offset := int64(0); offset < size; offset += chunkSize {
		if size > chunkSize {
			next := size
			for _, f := range files {
				next = min(next, nextData(f, offset, size))
			}
			if next == size {
				break
			}
			offset = next - next%chunkSize
		}
		for i, f := range files {
			chunks[i] = chunks[i][:min(size-offset, chunkSize)]
			if _, err := f.ReadAt(chunks[i], offset); err != nil {
				return err
			}
		}
		if !visit(offset, chunks) {
			break
		}
	}
	return nil
}

// nextData returns where the first data at or after offset is, or size if there is none.
func nextData(f *os.File, offset, size int64) int64 {
	next, err := f.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size
	} else if err != nil {
		return offset // the filesystem cannot tell
	}
	return next
}

// sameContent reports whether two files can be read and hold the same bytes.
func sameContent(a, b *os.File) bool {
	size, errA := a.Seek(0, io.SeekEnd)
	other, errB := b.Seek(0, io.SeekEnd)
	same := errA == nil && errB == nil && size == other
	if !same {
		return false
	}
	err := eachChunk(size, func(_ int64, chunks [][]byte) bool {
		same = bytes.Equal(chunks[0], chunks[1])
		return same
	}, a, b)
	return same && err == nil
}

// contentDigest is equal for files of equal content, wherever their holes are.
func contentDigest(f *os.File, size int64) (string, error) {
	hash := sha256.New()
	fmt.Fprintln(hash, size)
	err := eachChunk(size, func(offset int64, chunks [][]byte) bool {
		if chunk := chunks[0]; bytes.Count(chunk, []byte{0}) < len(chunk) {
			fmt.Fprintln(hash, offset)
			hash.Write(chunk)
		}
		return true
	}, f)
	return string(hash.Sum(nil)), err
}

// holeBytes returns how many bytes of f are in holes.
func holeBytes(f *os.File, size int64) (holes int64) {
	for offset := int64(0); offset < size; {
		data := nextData(f, offset, size)
		holes += data - offset
		var err error
		if offset, err = f.Seek(data, unix.SEEK_HOLE); err != nil || offset <= data {
			break
		}
	}
	return holes
}
