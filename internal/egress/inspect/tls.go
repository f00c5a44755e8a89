package inspect

import (
	"bufio"
	"errors"
	"io"
)

const (
	recordAlert     = 21
	recordHandshake = 22
	recordHeader    = 5
	clientHello     = 1
	extensionSNI    = 0

	errHello = Malformed("the TLS ClientHello is malformed")
)

// AccessDenied is a TLS alert with which to refuse a client.
const AccessDenied = "\x15\x03\x03\x00\x02\x02\x31"

// startsTLS reports whether a server could take the stream for TLS. Some skip an
// alert before the hello, and some mind the record's version very little.
func startsTLS(src *bufio.Reader) (bool, error) {
	b, err := src.Peek(1)
	if err != nil || b[0] != recordHandshake && b[0] != recordAlert {
		return false, err
	}
	if b, err = src.Peek(2); err == nil && b[1] >= 0x10 {
		return false, nil
	}
	if b, err = src.Peek(recordHeader + 1); errors.Is(err, io.EOF) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	size := int(b[3])<<8 | int(b[4])
	return b[1] == 3 || b[0] == recordAlert && size == 2 || b[0] == recordHandshake && size > 0 && b[recordHeader] == clientHello, nil
}

// passHello holds back the records of a ClientHello until all of it is judged.
func passHello(dst io.Writer, src io.Reader, judge Judge) error {
	var records, message []byte
	for {
		header := make([]byte, recordHeader)
		if _, err := io.ReadFull(src, header); err != nil {
			return err
		}
		size := int(header[3])<<8 | int(header[4])
		if header[0] != recordHandshake || size == 0 || len(records)+size > maxHead {
			return errHello
		}
		fragment := make([]byte, size)
		if _, err := io.ReadFull(src, fragment); err != nil {
			return err
		}
		records, message = append(append(records, header...), fragment...), append(message, fragment...)
		if message[0] != clientHello {
			return errHello
		}
		rest := cursor(message[1:])
		if hello, whole := rest.vector(3); whole {
			if err := judgeHello(hello, judge); err != nil {
				return err
			}
			_, err := dst.Write(records)
			return err
		}
	}
}

// A cursor is the part of a TLS message that is still to be read.
type cursor []byte

func (c *cursor) take(n int) (cursor, bool) {
	if n > len(*c) {
		return nil, false
	}
	taken := (*c)[:n]
	*c = (*c)[n:]
	return taken, true
}

func (c *cursor) number(width int) (n int, ok bool) {
	digits, ok := c.take(width)
	for _, digit := range digits {
		n = n<<8 | int(digit)
	}
	return n, ok
}

// vector reads a length of so many bytes, and then that much.
func (c *cursor) vector(width int) (cursor, bool) {
	n, ok := c.number(width)
	if !ok {
		return nil, false
	}
	return c.take(n)
}

// judgeHello judges every name, since servers differ on which of several counts.
func judgeHello(hello cursor, judge Judge) error {
	_, ok := hello.take(2 + 32)            // version and random
	for _, width := range []int{1, 2, 1} { // session, ciphers and compression
		if ok {
			_, ok = hello.vector(width)
		}
	}
	if ok && len(hello) == 0 {
		return nil
	}
	extensions, whole := hello.vector(2)
	if !ok || !whole || len(hello) > 0 {
		return errHello
	}
	for len(extensions) > 0 {
		kind, _ := extensions.number(2)
		data, ok := extensions.vector(2)
		if !ok {
			return errHello
		}
		if kind == extensionSNI {
			if err := judgeNames(data, judge); err != nil {
				return err
			}
		}
	}
	return nil
}

func judgeNames(data cursor, judge Judge) error {
	names, ok := data.vector(2)
	if !ok || len(data) > 0 {
		return errHello
	}
	for len(names) > 0 {
		names.take(1) // its type
		name, ok := names.vector(2)
		if !ok {
			return errHello
		}
		if err := judge(ServerName, string(name)); err != nil {
			return err
		}
	}
	return nil
}
