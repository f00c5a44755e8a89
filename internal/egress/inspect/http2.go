package inspect

import (
	"bufio"
	"io"
	"strings"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/net/http2/hpack"
)

const (
	h2Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

	frameHeader       = 9
	frameHeaders      = 1
	frameContinuation = 9
	flagEndHeaders    = 0x04
	flagPadded        = 0x08
	flagPriority      = 0x20

	errFrame = Malformed("an HTTP/2 frame is malformed")
)

// passFrames judges HTTP/2 without TLS, as gRPC often speaks it. So many bytes of
// the preface have been read, and unsent is what the server still lacks of it.
func passFrames(dst io.Writer, src *bufio.Reader, unsent string, read int, judge Judge) error {
	rest := make([]byte, len(h2Preface)-read)
	if _, err := io.ReadFull(src, rest); err != nil {
		return err
	}
	if string(rest) != h2Preface[read:] {
		return errFrame
	}
	if _, err := io.WriteString(dst, unsent); err != nil {
		return err
	}
	var verdict error
	decoder := hpack.NewDecoder(4096, func(f hpack.HeaderField) {
		if verdict == nil && (strings.EqualFold(f.Name, ":authority") || strings.EqualFold(f.Name, "host")) {
			verdict = judge(Host, f.Value)
		}
	})
	decoder.SetAllowedMaxDynamicTableSize(maxHead)
	decoder.SetMaxStringLength(maxHead)
	for {
		header, err := src.Peek(frameHeader)
		if err != nil {
			return err
		}
		size, kind, flags := frameHeader+(int(header[0])<<16|int(header[1])<<8|int(header[2])), header[3], header[4]
		if kind != frameHeaders && kind != frameContinuation {
			if err := copyExactly(dst, src, uint64(size)); err != nil {
				return err
			}
			continue
		}
		if size > maxHead {
			return errFrame
		}
		frame := make([]byte, size)
		if _, err := io.ReadFull(src, frame); err != nil {
			return err
		}
		block, ok := headerBlock(frame[frameHeader:], kind, flags)
		_, err = decoder.Write(block)
		if err == nil && flags&flagEndHeaders != 0 {
			err = decoder.Close()
		}
		if verdict != nil {
			return verdict
		} else if !ok || err != nil {
			return errFrame
		}
		if _, err := dst.Write(frame); err != nil {
			return err
		}
	}
}

// headerBlock returns a frame's header fields, without its padding and priority.
func headerBlock(payload cryptobyte.String, kind, flags byte) ([]byte, bool) {
	var padding uint8
	ok := true
	if kind == frameHeaders && flags&flagPadded != 0 {
		ok = payload.ReadUint8(&padding)
	}
	if ok && kind == frameHeaders && flags&flagPriority != 0 {
		ok = payload.Skip(5)
	}
	if !ok || int(padding) > len(payload) {
		return nil, false
	}
	return payload[:len(payload)-int(padding)], true
}
