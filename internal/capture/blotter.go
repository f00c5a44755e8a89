package capture

import (
	"bytes"
	"io"
	"slices"
)

// Blot is what a [Blotter] puts in the place of each byte of a secret.
const Blot = '*'

// A Blotter reads a file with its secrets overwritten by [Blot], in the spellings that [Mask]
// knows. Every byte keeps its offset, and is the same whichever range is asked for, so no
// choice of ranges shows a part of a secret. It is for one goroutine at a time.
type Blotter struct {
	from      io.ReaderAt
	spellings [][]byte
	// margin is how far a secret that touches a range can reach beyond it.
	margin int
	window []byte
}

// NewBlotter returns a blotter that reads from r. It copies the secrets, and ignores empty ones.
func NewBlotter(r io.ReaderAt, secrets ...[]byte) *Blotter {
	b := &Blotter{from: r}
	for _, value := range secrets {
		for _, spelling := range append(quotedForms(value), slices.Clone(value), bytes.ToLower(value)) {
			known := slices.ContainsFunc(b.spellings, func(other []byte) bool { return bytes.Equal(other, spelling) })
			if len(spelling) > 0 && !known {
				b.spellings, b.margin = append(b.spellings, spelling), max(b.margin, len(spelling)-1)
			}
		}
	}
	return b
}

// ReadAt implements [io.ReaderAt].
func (b *Blotter) ReadAt(p []byte, offset int64) (int, error) {
	if len(b.spellings) == 0 || offset < 0 {
		return b.from.ReadAt(p, offset)
	}
	before := int(min(offset, int64(b.margin)))
	b.window = slices.Grow(b.window[:0], before+len(p)+b.margin)[:before+len(p)+b.margin]
	defer clear(b.window)
	size, err := b.from.ReadAt(b.window, offset-int64(before))
	if err != nil && err != io.EOF {
		return 0, err
	}
	n := copy(p, b.window[min(before, size):size])
	for _, spelling := range b.spellings {
		blotEach(p[:n], b.window[:size], before, spelling)
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// blotEach overwrites in part, which is a copy of window from start on, each place where
// window holds the secret. Those places may overlap.
func blotEach(part, window []byte, start int, secret []byte) {
	for from, blotted := 0, 0; ; from++ {
		found := bytes.Index(window[from:], secret)
		if found < 0 {
			return
		}
		from += found
		end := min(from+len(secret)-start, len(part))
		for blotted = max(blotted, from-start); blotted < end; blotted++ {
			part[blotted] = Blot
		}
	}
}

// Wipe overwrites the blotter's copies of the secrets. Nothing may be read afterwards.
func (b *Blotter) Wipe() {
	for _, spelling := range b.spellings {
		clear(spelling)
	}
}
