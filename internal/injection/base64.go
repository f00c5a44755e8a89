package injection

import "bytes"

const (
	shortestBlob = 10 // characters: enough for the shortest delimiter
	narrowestRow = 60 // base64 is wrapped at 60, 64 or 76
	mostLayers   = 2
	notBase64    = 0xff
)

// blob decodes runs of base64, in either alphabet, for an inner scanner.
type blob struct {
	text    [256]byte // not yet decoded
	size    int
	row     int  // characters of the run on this line
	open    bool // a run is in progress
	started bool // inner has had some of it

	layer    int // how many times over this stream was encoded
	line     int
	inner    *Scanner
	findings findings
}

func (b *blob) scan(p []byte) {
	if b.layer == mostLayers {
		return
	}
	sextets, counted := &tables().sextets, 0
	for i := 0; i < len(p); {
		// Look back from where the shortest run would end, which skips most bytes.
		for !b.open {
			end := min(i+shortestBlob, len(p))
			start := end
			for start > i && sextets[p[start-1]] != notBase64 {
				start--
			}
			b.open, i = start == i, start
		}
		start := i
		for i < len(p) && sextets[p[i]] != notBase64 {
			i++
		}
		b.add(p[start:i])
		if i == len(p) {
			break
		}
		switch wraps := b.row >= narrowestRow && b.row%4 == 0; {
		case wraps && p[i] == '\r':
		case wraps && p[i] == '\n':
			b.row = 0
		default:
			if b.size >= shortestBlob || b.started {
				b.decode()
			}
			if b.started {
				b.line, counted = b.line+bytes.Count(p[counted:i], []byte{'\n'}), i
				for _, f := range b.inner.flush() {
					f.line, f.encoded = b.line, true
					b.findings.add(f)
				}
			}
			b.size, b.row, b.open, b.started = 0, 0, false, false
		}
		i++
	}
	b.line += bytes.Count(p[counted:], []byte{'\n'})
}

func (b *blob) add(run []byte) {
	b.row += len(run)
	for {
		n := copy(b.text[b.size:], run)
		b.size += n
		if n == len(run) {
			return
		}
		run = run[n:]
		b.decode()
	}
}

func (b *blob) decode() {
	sextets, text := &tables().sextets, b.text[:b.size]
	b.size = 0
	var bits, count uint
	var last byte
	n, odd := 0, 0
	for _, c := range text {
		bits, count = bits<<6|uint(sextets[c]), count+6
		if count >= 8 {
			count -= 8
			c = byte(bits >> count)
			// Names, hashes and binary data decode to what is plainly not text.
			if c < '\t' || c > '\r' && c < ' ' && c != 0x1b || c >= 0xf5 || c&0xc0 == 0x80 && last < 0x80 || c&0xc0 != 0x80 && last >= 0xc0 {
				odd++
				if odd > 1+n/16 {
					return
				}
			}
			text[n], last = c, c // in place: decoding shrinks it
			n++
		}
	}
	if b.inner == nil {
		b.inner = &Scanner{blob: blob{layer: b.layer + 1}}
	}
	b.started = true
	_, _ = b.inner.Write(text[:n])
}

func sextetTable() (sextets [256]byte) {
	for c := range sextets {
		sextets[c] = notBase64
	}
	for i, c := range []byte("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/") {
		sextets[c] = byte(i)
	}
	sextets['-'], sextets['_'] = sextets['+'], sextets['/']
	return sextets
}
