package capture

import (
	"bytes"
	"io"
	"slices"
)

// Redacted stands in for a secret.
const Redacted = "<redacted>"

// Masker replaces secrets with [Redacted] on their way to a writer, however
// the writes divide them. Secrets that overlap become one mark. It knows only
// their exact bytes: one that the command encodes gets through.
type Masker struct {
	to      io.Writer
	secrets [][]byte
	held    []byte // the end of the input, which may be the start of a secret
	covered int    // how much of held the last mark already stands for
}

// NewMasker returns a masker that writes to w. It does not copy the secrets,
// so wipe them only after Close. Empty ones are ignored.
func NewMasker(w io.Writer, secrets ...[]byte) *Masker {
	return &Masker{to: w, secrets: slices.DeleteFunc(slices.Clone(secrets), func(s []byte) bool { return len(s) == 0 })}
}

// Write passes on at once all that cannot be the start of a secret.
func (m *Masker) Write(p []byte) (int, error) {
	if len(m.secrets) == 0 {
		return m.to.Write(p)
	}
	data := slices.Concat(m.held, p)
	defer clear(data)
	clear(m.held)
	ready := len(data)
	for _, secret := range m.secrets {
		for i := max(len(data)-len(secret)+1, 0); i < ready; i++ {
			if bytes.HasPrefix(secret, data[i:]) {
				ready = i
			}
		}
	}
	m.held = append(m.held[:0], data[ready:]...)
	if err := m.emit(data, ready); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close writes what was held back, and wipes it. It leaves the writer open.
func (m *Masker) Close() error {
	err := m.emit(m.held, len(m.held))
	clear(m.held)
	m.held = nil
	return err
}

// emit writes data[:ready], masking every secret that starts there.
func (m *Masker) emit(data []byte, ready int) error {
	next := make([]int, len(m.secrets)) // where each is next found
	seek := func(i, from int) {
		next[i] = len(data)
		if at := bytes.Index(data[from:], m.secrets[i]); at >= 0 {
			next[i] = from + at
		}
	}
	for i := range next {
		seek(i, 0)
	}
	out, done := make([]byte, 0, ready), m.covered
	for len(next) > 0 && slices.Min(next) < ready {
		at := slices.Min(next)
		i := slices.Index(next, at)
		if at >= done {
			out = append(append(out, data[done:at]...), Redacted...)
		}
		done = max(done, at+len(m.secrets[i]))
		seek(i, at+1)
	}
	out = append(out, data[min(done, ready):ready]...)
	m.covered = max(done-ready, 0)
	if len(out) == 0 {
		return nil
	}
	_, err := m.to.Write(out)
	return err
}
