package credential

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"html"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A spelling is one way in which a server may write a value, and the placeholder written
// likewise. The two are equally long, so scrubbing moves no byte and changes no length.
type spelling struct {
	value, placeholder []byte
	// shared is the number of bytes at the start that the two have in common.
	shared int
}

// spellingsOf returns a text as it is, and as it looks in URLs, JSON, HTML and base64.
func spellingsOf(text string) []string {
	quoted, _ := json.Marshal(text) // a string always encodes
	strict, plain := string(quoted[1:len(quoted)-1]), strconv.Quote(text)
	plain = plain[1 : len(plain)-1]
	all := []string{text, url.QueryEscape(text), url.PathEscape(text), strict, plain, strings.ReplaceAll(plain, "/", `\/`), html.EscapeString(text)}
	for _, encoding := range [...]*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		// In Basic the text can follow any number of bytes. Only the characters that
		// depend on nothing but the text are taken.
		for offset := range 3 {
			encoded := encoding.EncodeToString(append(make([]byte, offset), text...))
			all = append(all, encoded[(offset*8+5)/6:(offset+len(text))*8/6])
		}
	}
	return all
}

const (
	gramSize = 4
	gramBits = 18
	// probeSize is how many bytes must agree with a value before the end of a stream is held back.
	probeSize = 3
)

// A scrubber replaces values with their placeholders.
type scrubber struct {
	// spellings are sorted with the longest first, since one value may hold another.
	spellings         []spelling
	shortest, longest int
	// grams has a bit set for the hash of any gramSize bytes in a row of any spelling.
	grams [1 << gramBits / 64]uint64
}

// newScrubber takes the placeholders by value. There must be at least one.
func newScrubber(placeholders map[string]string) *scrubber {
	s := new(scrubber)
	for value, placeholder := range placeholders {
		for _, start := range secretStarts(value) {
			if _, isValue := placeholders[value[start:]]; start > 0 && isValue {
				continue // it has a placeholder of its own
			}
			theirs := spellingsOf(placeholder[start:])
			for i, text := range spellingsOf(value[start:]) {
				s.add(spelling{value: []byte(text), placeholder: []byte(theirs[i])})
			}
		}
	}
	slices.SortStableFunc(s.spellings, func(a, b spelling) int { return len(b.value) - len(a.value) })
	s.longest, s.shortest = len(s.spellings[0].value), len(s.spellings[len(s.spellings)-1].value)
	return s
}

func (s *scrubber) add(one spelling) {
	if bytes.Equal(one.value, one.placeholder) || slices.ContainsFunc(s.spellings, func(old spelling) bool { return bytes.Equal(old.value, one.value) }) {
		return
	}
	for one.value[one.shared] == one.placeholder[one.shared] {
		one.shared++
	}
	s.spellings = append(s.spellings, one)
	for i := 0; i+gramSize <= len(one.value); i++ {
		hash := hashGram(one.value[i:])
		s.grams[hash/64] |= 1 << (hash % 64)
	}
}

func hashGram(b []byte) uint32 { return binary.LittleEndian.Uint32(b) * 0x9e3779b1 >> (32 - gramBits) }

// scrub replaces every whole value in data.
//
// A search for each spelling would slow downloads. So it looks at a few bytes at intervals
// too short for a spelling to fit between, and searches only around those that could be a part of one.
func (s *scrubber) scrub(data []byte) {
	for i, step := 0, s.shortest-gramSize+1; i+gramSize <= len(data); i += step {
		if hash := hashGram(data[i:]); s.grams[hash/64]&(1<<(hash%64)) != 0 {
			s.replace(data[max(0, i-s.longest):min(len(data), i+2*s.longest)])
		}
	}
}

func (s *scrubber) replace(data []byte) {
	for _, one := range s.spellings {
		for rest := data; ; {
			at := bytes.Index(rest, one.value)
			if at < 0 {
				break
			}
			rest = rest[at+copy(rest[at:], one.placeholder):]
		}
	}
}

func (s *scrubber) text(text string) string {
	data := []byte(text)
	s.scrub(data)
	return string(data)
}

// settled returns how much of scrubbed data can stay as it is, whatever follows.
//
// No value holds a line break, so a line that has ended, and with it a server-sent event,
// never waits. Only a value's first bytes are compared: if the wait depended on the rest, a
// command could have guesses echoed, and learn the value byte by byte.
func (s *scrubber) settled(data []byte) int {
	ready, from := len(data), max(0, len(data)-s.longest+1)
	from += bytes.LastIndexAny(data[from:], "\r\n") + 1
	for _, one := range s.spellings {
		for i := max(from, len(data)-len(one.value)+1); i+one.shared < ready; i++ {
			probe := min(max(one.shared, probeSize), len(data)-i)
			if data[i] == one.value[0] && bytes.Equal(data[i:i+probe], one.value[:probe]) {
				ready = i + one.shared
			}
		}
	}
	return ready
}

// A stream scrubs bytes that arrive in pieces.
type stream struct {
	*scrubber
	// tail is the end of what has arrived. Its last held bytes have not been passed on.
	tail []byte
	held int
}

// next takes a piece, and returns what can be passed on. The piece must start at
// buffer[s.longest:], and the result lies in buffer. After the last piece, s starts anew.
func (s *stream) next(buffer []byte, size int, last bool) []byte {
	data := buffer[s.longest-len(s.tail) : s.longest+size]
	passed := copy(data, s.tail) - s.held
	s.scrub(data)
	if last {
		s.tail, s.held = s.tail[:0], 0
		return data[passed:]
	}
	ready := max(passed, s.settled(data))
	s.tail, s.held = append(s.tail[:0], data[max(0, len(data)-s.longest):]...), len(data)-ready
	return data[passed:ready]
}

// A scrubbingReader scrubs what it reads from another. If that fails, the bytes that were
// held back are dropped, since they may be most of a value.
type scrubbingReader struct {
	stream
	from   io.Reader
	buffer []byte
	ready  []byte
	err    error
}

func (s *scrubber) reader(from io.Reader, bufferSize int) io.Reader {
	return &scrubbingReader{stream: stream{scrubber: s}, from: from, buffer: make([]byte, s.longest+bufferSize)}
}

func (r *scrubbingReader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && r.err == nil {
		var n int
		n, r.err = r.from.Read(r.buffer[r.longest:])
		r.ready = r.next(r.buffer, n, r.err == io.EOF) //nolint:errorlint // readers return it unwrapped
	}
	n := copy(p, r.ready)
	if r.ready = r.ready[n:]; len(r.ready) > 0 {
		return n, nil
	}
	return n, r.err
}
