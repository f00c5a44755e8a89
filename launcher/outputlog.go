package launcher

import (
	"context"
	"fmt"
	"io"
	"sync"
)

// keptOutput is how many bytes an [OutputLog] keeps.
const keptOutput = 1 << 20

// An OutputLog keeps the last MiB that a [Process] has written to one of its streams. An
// offset counts the bytes since the stream's start, as they are after masking. Reading
// takes nothing away, and a process never waits for a reader. Its methods may be called
// from many goroutines.
type OutputLog struct {
	mu sync.Mutex
	// ring has the byte of each offset at that offset modulo keptOutput. It grows up to that size.
	ring  []byte
	size  int64
	ended bool
	// changed is closed at the next write or at the end. It is nil while nobody waits.
	changed chan struct{}
}

// Size returns how many bytes have been written, which is the offset of the next one.
func (l *OutputLog) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.size
}

// Read copies what was written from offset on into p, and returns how much that was and
// the offset at which it starts. That is later than the one asked for if those bytes are
// no longer kept.
//
// If there is nothing at offset yet, it waits until there is, or returns ctx's error. It
// returns [io.EOF], possibly with the last bytes, once the process has ended and nothing follows.
func (l *OutputLog) Read(ctx context.Context, p []byte, offset int64) (n int, start int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset < 0 || offset > l.size {
		return 0, offset, fmt.Errorf("the offset %d is not within the %d bytes of output", offset, l.size)
	}
	for offset == l.size && !l.ended {
		if err := l.awaitChange(ctx); err != nil {
			return 0, offset, err
		}
	}
	start = max(offset, l.size-keptOutput)
	p = p[:min(int64(len(p)), l.size-start)]
	n = copy(p, l.ring[start%keptOutput:])
	n += copy(p[n:], l.ring)
	if l.ended && start+int64(n) == l.size {
		err = io.EOF
	}
	return n, start, err
}

// awaitChange unlocks l.mu while it waits.
func (l *OutputLog) awaitChange(ctx context.Context) error {
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	changed := l.changed
	l.mu.Unlock()
	defer l.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// wakeReaders needs l.mu.
func (l *OutputLog) wakeReaders() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

func (l *OutputLog) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
	l.wakeReaders()
}

// logWriter is the process's side of an [OutputLog].
type logWriter struct{ *OutputLog }

func (l logWriter) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for rest := p; len(rest) > 0; {
		n := min(len(rest), keptOutput-len(l.ring))
		if n > 0 {
			l.ring = append(l.ring, rest[:n]...)
		} else {
			n = copy(l.ring[l.size%keptOutput:], rest)
		}
		l.size, rest = l.size+int64(n), rest[n:]
	}
	l.wakeReaders()
	return len(p), nil
}
