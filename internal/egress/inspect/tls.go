package inspect

import (
	"bufio"
	"errors"
	"io"

	"golang.org/x/crypto/cryptobyte"
)

const (
	recordAlert      = 21
	recordHandshake  = 22
	recordHeader     = 5
	clientHello      = 1
	extensionSNI     = 0
	versionAndRandom = 2 + 32 // the bytes that start a ClientHello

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
	b, err = src.Peek(2)
	if err == nil && b[1] >= 0x10 {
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
		rest := cryptobyte.String(message[1:])
		var hello cryptobyte.String
		if rest.ReadUint24LengthPrefixed(&hello) {
			if err := judgeHello(hello, judge); err != nil {
				return err
			}
			_, err := dst.Write(records)
			return err
		}
	}
}

// judgeHello judges every name, since servers differ on which of several counts.
func judgeHello(hello cryptobyte.String, judge Judge) error {
	var session, ciphers, compression, extensions cryptobyte.String
	if !hello.Skip(versionAndRandom) || !hello.ReadUint8LengthPrefixed(&session) ||
		!hello.ReadUint16LengthPrefixed(&ciphers) || !hello.ReadUint8LengthPrefixed(&compression) {
		return errHello
	}
	if hello.Empty() { // extensions are optional
		return nil
	}
	if !hello.ReadUint16LengthPrefixed(&extensions) || !hello.Empty() {
		return errHello
	}
	for !extensions.Empty() {
		var kind uint16
		var data cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&data) {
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

// judgeNames judges each name in a server name extension, whatever its type.
func judgeNames(data cryptobyte.String, judge Judge) error {
	var names, name cryptobyte.String
	if !data.ReadUint16LengthPrefixed(&names) || !data.Empty() {
		return errHello
	}
	for !names.Empty() {
		var nameType uint8
		if !names.ReadUint8(&nameType) || !names.ReadUint16LengthPrefixed(&name) {
			return errHello
		}
		if err := judge(ServerName, string(name)); err != nil {
			return err
		}
	}
	return nil
}
