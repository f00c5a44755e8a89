// Package capture keeps a command's output within a size, and secrets out of it.
//
// Mask first and cut second, or the cut could leave half a secret behind:
//
//	buf := capture.NewBuffer(50_000)
//	w := capture.NewMasker(buf, secrets...)
//	// … the command writes to w …
//	err := w.Close()
//	text := buf.String()
//
// Neither type is safe for concurrent use: give each stream its own.
package capture

import (
	"fmt"
	"math"
	"slices"
	"unicode/utf8"
)

// Buffer keeps the head and the tail of what is written to it, in memory that
// is proportional to its limit. A character is a code point, or an invalid byte.
type Buffer struct {
	limit      int
	head, tail []byte
	total      int64 // bytes written
}

// NewBuffer returns a buffer that keeps limit characters, or all if limit is
// not positive.
func NewBuffer(limit int) *Buffer {
	if most := math.MaxInt / (4 * utf8.UTFMax); limit <= 0 || limit > most {
		limit = most
	}
	return &Buffer{limit: limit}
}

// Write never fails.
func (b *Buffer) Write(p []byte) (int, error) {
	written, room := len(p), b.limit*utf8.UTFMax
	b.total += int64(written)
	n := min(len(p), room-len(b.head))
	b.head, p = append(b.head, p[:n]...), p[n:]
	b.tail = append(b.tail, p[max(len(p)-room, 0):]...)
	if len(b.tail) > 2*room {
		b.tail = b.tail[:copy(b.tail, b.tail[len(b.tail)-room:])]
	}
	return written, nil
}

// Truncated reports whether [Buffer.String] leaves anything out.
func (b *Buffer) Truncated() bool { return len(b.tail) > 0 || utf8.RuneCount(b.head) > b.limit }

// String returns all that was written if it fits. If not, it returns limit
// characters, half from each end, with a line between them that marks the cut.
func (b *Buffer) String() string {
	if !b.Truncated() {
		return string(b.head)
	}
	// If bytes were dropped between the two, each is longer than its share.
	kept := slices.Concat(b.head, b.tail)
	end, start := 0, len(kept)
	for range b.limit - b.limit/2 {
		_, size := utf8.DecodeRune(kept[end:])
		end += size
	}
	for range b.limit / 2 {
		_, size := utf8.DecodeLastRune(kept[:start])
		start -= size
	}
	cut := b.total - int64(end+len(kept)-start)
	return fmt.Sprintf("%s\n[... %d bytes truncated ...]\n%s", kept[:end], cut, kept[start:])
}
