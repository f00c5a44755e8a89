// Package input reads a caller's [io.Reader] for a command that may end before the reader does.
//
// A Read cannot be interrupted, and a pipe takes more than the command has asked for. Both
// would lose data that belongs to whoever reads next. So what a command leaves goes back
// into the reader where that is possible, and otherwise waits for the next command that is
// given the same reader.
package input

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// chunkSize is the most that is read at a time.
const chunkSize = 32 << 10

// ErrStopped is the error of a [Stream.Read] that was told to stop waiting.
var ErrStopped = errors.New("the input is no longer read")

// CutShort returns the error of a command whose input failed with cause.
func CutShort(cause error) error { return fmt.Errorf("the command's input was cut short: %w", cause) }

// A Stream is one command's use of a reader.
type Stream struct {
	reader io.Reader
	stop   <-chan struct{}
	source *source
}

// source is what has been taken from a reader and has not reached a command. It does not
// refer to the reader, which may therefore be collected.
type source struct {
	mu     sync.Mutex
	unread []byte
	// err ended the reader, and is returned after unread.
	err error
	// arrived is closed when the Read that is under way returns. It is nil if there is none.
	arrived chan struct{}
	// buffer is reused for each Read, which starts only once unread is empty.
	buffer []byte

	registration
}

// Open starts to read r, until stop is closed. Call [Stream.Close] when the command has ended.
func Open(r io.Reader, stop <-chan struct{}) *Stream {
	return &Stream{r, stop, sourceOf(r)}
}

// Read is the reader's Read, except that it can be stopped and never keeps p.
func (s *Stream) Read(p []byte) (int, error) {
	for {
		select {
		case <-s.stop:
			return 0, ErrStopped
		default:
		}
		n, arrived, err := s.source.take(s.reader, p)
		if arrived == nil {
			return n, err
		}
		select {
		case <-arrived:
		case <-s.stop:
		}
	}
}

// take fills p with what has been read. If there is nothing, it returns what to wait for.
func (s *source) take(r io.Reader, p []byte) (n int, arrived <-chan struct{}, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case len(s.unread) > 0 || len(p) == 0:
		n = copy(p, s.unread)
		s.unread = s.unread[n:]
		return n, nil, nil
	case s.err != nil:
		err, s.err = s.err, nil
		return 0, nil, err
	case s.arrived == nil:
		if s.buffer == nil {
			s.buffer = make([]byte, chunkSize)
		}
		s.arrived = make(chan struct{})
		go s.fill(r, s.buffer[:min(len(p), chunkSize)])
	}
	return 0, s.arrived, nil
}

func (s *source) fill(r io.Reader, buffer []byte) {
	n, err := r.Read(buffer)
	if err != nil && IsEnd(r, err) {
		err = io.EOF
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unread) == 0 {
		s.unread = buffer[:n]
	} else { // a command has ended meanwhile, and left something
		s.unread = append(s.unread, buffer[:n]...)
	}
	s.err = err
	close(s.arrived)
	s.arrived = nil
}

// IsEnd reports whether an error in reading r means that there is no more input, and not
// that some was lost. That is so of a file that is not open for reading, as under nohup,
// and of a terminal that has hung up.
func IsEnd(r io.Reader, err error) bool {
	if err == io.EOF { //nolint:errorlint // an error that wraps it is a failure
		return true
	}
	f, ok := r.(*os.File)
	if !ok {
		return false
	}
	if errors.Is(err, unix.EIO) {
		info, statErr := f.Stat()
		return statErr == nil && info.Mode()&os.ModeCharDevice != 0
	}
	return errors.Is(err, unix.EBADF) || f == nil
}

// How long Close waits for a Read that is under way.
const (
	// A file or a buffer answers at once, even on a busy machine.
	patienceWithStored = time.Second
	// A wrapper may be waiting for the reader beneath it.
	patienceWithWrapper = 20 * time.Millisecond
)

// Close ends the use of the reader. unread is the end of what Read has returned, as far as
// the command did not take it. No Read of s may be under way.
func (s *Stream) Close(unread []byte) {
	defer s.source.release(s.reader)
	restore, patience := restorerOf(s.reader)
	if restore != nil {
		s.source.await(patience)
	}
	s.source.mu.Lock()
	defer s.source.mu.Unlock()
	s.source.unread = slices.Concat(unread, s.source.unread)
	if restore != nil && s.source.arrived == nil {
		if len(s.source.unread) > 0 {
			restore(s.source.unread)
		}
		s.source.unread, s.source.err = nil, nil
	}
}

func (s *source) await(patience time.Duration) {
	s.mu.Lock()
	arrived := s.arrived
	s.mu.Unlock()
	if arrived != nil {
		select {
		case <-arrived:
		case <-time.After(patience):
		}
	}
}

// restorerOf returns the function that puts bytes back at the start of r, and how long a Read
// of r may take. It returns nil if the bytes must wait for the next command.
func restorerOf(r io.Reader) (restore func(unread []byte), patience time.Duration) {
	switch r := r.(type) {
	case *os.File:
		if info, err := r.Stat(); err != nil || !info.Mode().IsRegular() {
			return nil, 0
		}
		return seekBack(r), patienceWithStored
	case io.Seeker:
		return seekBack(r), patienceWithStored
	case *bytes.Buffer:
		return func(unread []byte) { *r = *bytes.NewBuffer(append(unread, r.Bytes()...)) }, patienceWithStored
	case *bufio.Reader:
		return func(unread []byte) {
			rest := *r
			*r = *bufio.NewReaderSize(io.MultiReader(bytes.NewReader(unread), &rest), rest.Size())
		}, patienceWithWrapper
	case interface{ Reset() }, interface{ Reset(io.Reader) }, interface{ Reset(io.Reader) error },
		interface{ Reset(io.Reader, []byte) error }:
		// It may next be used for someone else's data, which must not start with this.
		return func([]byte) {}, patienceWithWrapper
	}
	return nil, 0
}

func seekBack(r io.Seeker) func(unread []byte) {
	return func(unread []byte) { _, _ = r.Seek(-int64(len(unread)), io.SeekCurrent) } // some cannot seek
}
