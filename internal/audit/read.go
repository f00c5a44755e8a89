package audit

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// snapshot is the log at one moment. The lock is held only while taking it, so
// that reading a long log delays no run.
type snapshot struct {
	head    head
	badHead bool
	rotated []string
	current *os.File // nil if there is none
	size    int64
}

func (l Log) snapshot() (*snapshot, error) {
	s := &snapshot{head: head{Hash: genesis}}
	headFile, _, err := open(l.headPath(), os.O_RDONLY)
	if err == nil {
		defer release(headFile)
		if err = l.lock(headFile, unix.LOCK_SH); err == nil {
			s.head, err = readHead(headFile)
		}
	}
	s.badHead = errors.Is(err, errBadHead)
	if err != nil && !s.badHead && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	numbers, err := l.rotated()
	if err != nil {
		return nil, err
	}
	for _, n := range numbers {
		s.rotated = append(s.rotated, l.rotatedPath(n))
	}
	if s.current, s.size, err = open(l.Path, os.O_RDONLY); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	s.size = s.head.settle(s.current, s.size)
	return s, nil
}

// each calls visit on every line from a position on, oldest first, until it fails.
func (s *snapshot) each(from position, visit func(line) error) error {
	for ; from.file <= len(s.rotated); from = (position{file: from.file + 1}) {
		err := s.withFile(from.file, func(f *os.File, size int64) error { return eachLine(f, size, from, visit) })
		if err != nil {
			return err
		}
	}
	return nil
}

// withFile calls use on the file of that index, if there is one.
func (s *snapshot) withFile(index int, use func(f *os.File, size int64) error) error {
	if index < len(s.rotated) {
		f, size, err := open(s.rotated[index], os.O_RDONLY)
		if err != nil {
			return err
		}
		defer func() { _ = f.Close() }()
		return use(f, size)
	}
	if index > len(s.rotated) || s.current == nil {
		return nil
	}
	return use(s.current, s.size)
}

func (s *snapshot) close() {
	if s.current != nil {
		_ = s.current.Close()
	}
}

// ChainError says where the log stops being trustworthy.
type ChainError struct {
	// Seq is the first entry that is wrong or missing.
	Seq uint64
	// File and Line are where it is or belongs. Line is 0 past the end.
	File   string
	Line   int
	Reason string
}

func (e *ChainError) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: entry %d: %s", e.File, e.Seq, e.Reason)
	}
	return fmt.Sprintf("%s:%d: entry %d: %s", e.File, e.Line, e.Seq, e.Reason)
}

// Summary is the end of a chain. A copy kept on another machine exposes even
// someone who rewrites both files.
type Summary struct {
	Count uint64 `json:"count"`
	Hash  string `json:"hash"`
}

// Verify checks every entry against the chain, and the chain against the head.
// Tampering gives a [*ChainError]; any other error means that it could not
// tell. A log that was never written is sound, and has no entries.
func (l Log) Verify() (Summary, error) {
	s, err := l.snapshot()
	if err != nil {
		return Summary{}, err
	}
	defer s.close()
	sound := Summary{Hash: genesis}
	err = s.each(position{}, func(ln line) error {
		var e Entry
		var reason string
		want := sound.Count + 1
		switch {
		case json.Unmarshal(ln.text, &e) != nil:
			reason = "it is cut short or is not an entry"
		case !ln.sealed():
			reason = "it was edited: its hash does not match its content"
		case e.Version > Version:
			return fmt.Errorf("%s:%d: format version %d, and this isolate knows up to %d", ln.source.Name(), ln.number(), e.Version, Version)
		case e.Seq != want:
			reason = fmt.Sprintf("it was removed or moved: entry %d is in its place", e.Seq)
		case e.PrevHash != sound.Hash:
			reason = "it does not follow the entry before it: one of the two was replaced"
		case want > s.head.Count:
			reason = fmt.Sprintf("the head counts %d entries: this one was added, or the head was lost", s.head.Count)
		case want == s.head.Count && e.Hash != s.head.Hash:
			reason = "its hash is not the one in the head: the chain was rewritten"
		default:
			sound = Summary{Count: want, Hash: e.Hash}
			return nil
		}
		return &ChainError{Seq: want, File: ln.source.Name(), Line: ln.number(), Reason: reason}
	})
	switch {
	case err != nil:
		return sound, err
	case s.badHead:
		return sound, &ChainError{Seq: 1, File: l.headPath(), Reason: errBadHead.Error()}
	case sound.Count < s.head.Count:
		reason := fmt.Sprintf("the tail was cut off: the head counts %d entries", s.head.Count)
		return sound, &ChainError{Seq: sound.Count + 1, File: l.Path, Reason: reason}
	}
	return sound, nil
}
