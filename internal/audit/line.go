package audit

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
)

// position is the start of a line.
type position struct {
	// file counts the log's files from the oldest, so rotation does not change it.
	file int
	// offset and lines count the bytes and the lines before it in that file.
	offset int64
	lines  int
}

// line is a line of the log with its newline. It is valid only while it is visited.
type line struct {
	position
	source *os.File
	size   int64
	// text is the line. If that is longer than the buffer, it has null in the place of
	// the entry's details, or is nil where the line has no such place.
	text []byte
	// details says where in the file those left-out details are.
	details *io.SectionReader
}

func (ln line) number() int { return ln.lines + 1 }

// bufferSize is how much of a line is held to read it.
const bufferSize = 64 << 10

// eachLine visits the lines of one file in constant memory, however long they are.
func eachLine(f *os.File, size int64, at position, visit func(line) error) error {
	r := bufio.NewReaderSize(io.NewSectionReader(f, at.offset, size-at.offset), bufferSize)
	for {
		text, err := r.ReadSlice('\n')
		ln := line{position: at, source: f, size: int64(len(text)), text: text}
		if errors.Is(err, bufio.ErrBufferFull) {
			err = ln.readPastDetails(r)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if ln.size == 0 {
			return nil
		}
		if err := visit(ln); err != nil {
			return err
		}
		at.offset, at.lines = at.offset+ln.size, at.lines+1
	}
}

// readPastDetails reads the rest of a line whose start filled the buffer, and keeps
// the fields on both sides of its details.
func (ln *line) readPastDetails(r *bufio.Reader) error {
	const (
		detailsField = `,"details":`
		tailSize     = int64(len(`,"prev_hash":""`) + len(genesis) + sealSize)
	)
	before, _, found := bytes.Cut(ln.text, []byte(detailsField))
	front := slices.Concat(before, []byte(detailsField))
	ln.text = nil
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) {
		var more []byte
		more, err = r.ReadSlice('\n')
		ln.size += int64(len(more))
	}
	start, end := ln.offset+int64(len(front)), ln.offset+ln.size-tailSize
	if err != nil || !found || end < start {
		return err
	}
	tail := make([]byte, tailSize)
	_, err = ln.source.ReadAt(tail, end)
	ln.text, ln.details = slices.Concat(front, []byte("null"), tail), io.NewSectionReader(ln.source, start, end-start)
	return err
}

// seal returns the end of the line, which holds its hash if it is an entry.
func (ln line) seal() string { return string(ln.text[max(len(ln.text)-sealSize, 0):]) }

// sealed reports whether the line ends in the hash of the rest of it.
func (ln line) sealed() bool {
	if ln.details == nil {
		return sealed(ln.text)
	}
	hash := sha256.New()
	_, err := io.Copy(hash, io.NewSectionReader(ln.source, ln.offset, ln.size-int64(sealSize)))
	return err == nil && ln.seal() == hashField+hex.EncodeToString(hash.Sum(nil))+lineEnd
}

// loadDetails gives e the details that were left out of the line's text, and reports
// whether they are readable. Past [MaxLine], the hash must show that they are no debris.
func (ln line) loadDetails(e *Entry) bool {
	if ln.details == nil {
		return true
	}
	if ln.size > MaxLine && !ln.sealed() {
		return false
	}
	e.Details = make([]byte, ln.details.Size())
	_, err := ln.details.ReadAt(e.Details, 0)
	return err == nil && json.Valid(e.Details)
}
