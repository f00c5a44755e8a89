package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/filelock"
)

// The head has one size and is overwritten in place: a write within a page
// cannot be torn by a signal, and needs no room on a full disk.
const headSize = 512

// lockWait bounds the wait for a holder that has been stopped.
const lockWait = 30 * time.Second

// head is the end of the chain.
type head struct {
	Version int    `json:"version"`
	Count   uint64 `json:"count"`
	Hash    string `json:"hash"`
	// Pending announces a write before it starts. Recovery touches nothing but
	// what was announced, so it cannot be made to tidy away tampering.
	Pending *pending `json:"pending,omitempty"`
}

type pending struct {
	Start int64  `json:"start"`
	End   int64  `json:"end"`
	Count uint64 `json:"count"`
	Hash  string `json:"hash"`
}

var errBadHead = errors.New("the head file is damaged")

// readHead returns the head of an empty chain along with errBadHead.
func readHead(f *os.File) (head, error) {
	empty := head{Version: Version, Hash: genesis}
	var buf [headSize]byte
	n, err := f.ReadAt(buf[:], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return empty, err
	}
	if n == 0 {
		return empty, nil
	}
	var h head
	err = json.Unmarshal(buf[:n], &h)
	if h.Version > Version {
		return empty, fmt.Errorf("%s has format version %d, and this isolate knows up to %d", f.Name(), h.Version, Version)
	}
	if err != nil || h.Version < 1 || len(h.Hash) != len(genesis) || h.Count == 0 && h.Hash != genesis ||
		h.Pending != nil && (len(h.Pending.Hash) != len(genesis) || h.Pending.Start < 0) {
		return empty, errBadHead
	}
	return h, nil
}

func (h head) write(f *os.File) error {
	text, err := json.Marshal(h)
	if err != nil {
		return err
	}
	buf := bytes.Repeat([]byte{' '}, headSize)
	copy(buf, text)
	buf[headSize-1] = '\n'
	_, err = f.WriteAt(buf, 0)
	return err
}

// settle decides what became of a write whose writer died: a whole one counts
// and a partial one does not. It returns how much of the log counts.
func (h *head) settle(log *os.File, size int64) int64 {
	p := h.Pending
	h.Pending = nil
	switch {
	case p == nil || size <= p.Start:
		return size
	case size == p.End && holds(log, size-int64(sealSize), hashField+p.Hash+lineEnd):
		h.Count, h.Hash = p.Count, p.Hash
	case size < p.End:
		opening := fmt.Sprintf(`{"version":%d,"seq":%d,`, Version, h.Count+1)
		if holds(log, p.Start, opening[:min(int64(len(opening)), size-p.Start)]) {
			return p.Start
		}
	}
	return size
}

func holds(f *os.File, offset int64, text string) bool {
	buf := make([]byte, len(text))
	_, err := f.ReadAt(buf, offset)
	return err == nil && string(buf) == text
}

// open opens a regular file, never through a final symlink, and gives its size.
func open(path string, flag int) (*os.File, int64, error) {
	f, err := os.OpenFile(path, flag|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return f, info.Size(), nil
}

func (l Log) lock(headFile *os.File, how int) error {
	return filelock.Wait{For: "the lock on the audit log " + l.Path, Limit: lockWait, Notify: l.Notify}.Flock(headFile, how)
}

// release unlocks before closing, since a child forked meanwhile shares the lock.
func release(f *os.File) {
	_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
	_ = f.Close()
}
