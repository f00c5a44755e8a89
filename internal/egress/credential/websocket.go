package credential

import (
	"bufio"
	"encoding/binary"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
)

// The parts of a WebSocket frame's first two bytes (RFC 6455, section 5.2).
const (
	finalBit     = 0x80
	reservedBits = 0x70
	controlBit   = 0x08
	opcodeBits   = 0x0f
	maskedBit    = 0x80
	maxControl   = 125
	length16     = 126
	length64     = 127
)

// maxFragment bounds what is held of one frame. A longer one is passed on in fragments.
const maxFragment = 1 << 20

// webSocket makes the frames that follow an upgrade be scrubbed as they are read.
func (s *scrubber) webSocket(answer *http.Response) error {
	conn, ok := answer.Body.(io.ReadWriteCloser)
	if !ok || !strings.EqualFold(answer.Header.Get("Upgrade"), "websocket") {
		return Unreadable("it switches to a protocol other than WebSocket")
	}
	if len(answer.Header["Sec-Websocket-Extensions"]) > 0 {
		return Unreadable("it uses a WebSocket extension that was not asked for")
	}
	answer.Body = &frames{WriteCloser: conn, from: bufio.NewReader(conn), message: stream{scrubber: s}}
	return nil
}

// frames is a WebSocket whose incoming messages are scrubbed, however they are fragmented.
type frames struct {
	io.WriteCloser
	from    *bufio.Reader
	message stream
	// head is the first byte of the frame being read, and left what remains of its payload.
	head byte
	left uint64
	// ready is what has been scrubbed and not yet read. It and buffer are used again.
	ready, out, buffer []byte
}

func (f *frames) Read(p []byte) (int, error) {
	if len(f.ready) == 0 {
		if err := f.nextFragment(); err != nil {
			return 0, err
		}
	}
	n := copy(p, f.ready)
	f.ready = f.ready[n:]
	return n, nil
}

func (f *frames) nextFragment() error {
	if f.left == 0 {
		if err := f.readHead(); err != nil {
			return err
		}
	}
	size, start := int(min(f.left, maxFragment)), f.message.longest
	f.buffer = slices.Grow(f.buffer[:0], start+size)[:start+size]
	payload := f.buffer[start:]
	if _, err := io.ReadFull(f.from, payload); err != nil {
		return err
	}
	head := f.head
	if f.left -= uint64(size); f.left > 0 {
		head, f.head = head&^finalBit, head&^opcodeBits
	}
	if head&controlBit != 0 {
		f.message.scrub(payload) // it may come between the fragments of a message
	} else {
		payload = f.message.next(f.buffer, size, head&finalBit != 0)
	}
	f.out = append(appendHead(f.out[:0], head, len(payload)), payload...)
	f.ready = f.out
	return nil
}

func (f *frames) readHead() error {
	var b [8]byte
	if _, err := io.ReadFull(f.from, b[:2]); err != nil {
		return err
	}
	f.head, f.left = b[0], uint64(b[1])
	if f.head&reservedBits != 0 || b[1]&maskedBit != 0 || f.head&controlBit != 0 && f.left > maxControl {
		return Unreadable("a WebSocket frame is compressed, masked or malformed")
	}
	var err error
	switch f.left {
	case length16:
		_, err = io.ReadFull(f.from, b[:2])
		f.left = uint64(binary.BigEndian.Uint16(b[:]))
	case length64:
		_, err = io.ReadFull(f.from, b[:])
		f.left = binary.BigEndian.Uint64(b[:])
	}
	return err
}

func appendHead(to []byte, head byte, size int) []byte {
	switch {
	case size < length16:
		return append(to, head, byte(size))
	case size <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(to, head, length16), uint16(size))
	}
	return binary.BigEndian.AppendUint64(append(to, head, length64), uint64(size))
}
