// Package inspect finds the host names that a client claims in TLS and in plain
// HTTP, before the server gets them. What is neither passes untouched.
package inspect

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
)

// maxHead bounds a TLS ClientHello, and the head of an HTTP request.
const maxHead = 64 << 10

// A Field is where a name was claimed, in words fit for a message.
type Field string

// The places that a name can be in.
const (
	ServerName Field = "TLS server name"
	Host       Field = "HTTP Host"
)

// A Judge returns an error for a claim, which may have a port, that must not pass.
type Judge func(field Field, claimed string) error

// Malformed is the error for bytes that a server might read differently than we do.
type Malformed string

// Error says what is wrong with the bytes.
func (m Malformed) Error() string { return string(m) }

// Pass copies a client's stream for as long as there is anything in it to judge.
// It returns nil when the rest of src may be copied blindly, and io.EOF at its end.
func Pass(dst io.Writer, src *bufio.Reader, judge Judge) error {
	if isTLS, err := startsTLS(src); err != nil {
		return err
	} else if isTLS {
		return passHello(dst, src, judge)
	}
	// Replies are not read, so whether an upgrade was accepted is not known. What
	// follows one passes blindly only if no server could take it for a request.
	for mayBeOther := true; ; {
		line, sent, isHTTP, err := sniffLine(dst, src, mayBeOther)
		switch {
		case err != nil:
			return err
		case !isHTTP && mayBeOther:
			_, err := dst.Write(line[sent:])
			return err
		case !isHTTP && len(bytes.TrimSpace(line)) == 0:
			return io.EOF
		case !isHTTP:
			return Malformed("what follows an HTTP request is not one")
		case string(line) == "PRI * HTTP/2.0\r\n":
			return passFrames(dst, src, h2Preface[sent:], len(line), judge)
		}
		head, err := parseHead(line, src)
		if err == nil {
			err = head.Judge(judge)
		}
		if err == nil {
			_, err = dst.Write(head.appendFields(line[sent:]))
		}
		if err == nil {
			err = head.CopyBody(dst, src)
		}
		if err != nil {
			return err
		}
		mayBeOther = head.Upgrades()
	}
}

// sniffLine reads until it has a whole request line, or bytes that cannot start
// one. Another protocol may wait for an answer to half a line, so if eager is set,
// what is still in doubt is passed on before waiting: sent counts those bytes.
func sniffLine(dst io.Writer, src *bufio.Reader, eager bool) (line []byte, sent int, isHTTP bool, err error) {
	var s lineScanner
	for {
		if src.Buffered() == 0 && eager && !s.isHTTP && sent < len(line) {
			if _, err := dst.Write(line[sent:]); err != nil {
				return nil, 0, false, err
			}
			sent = len(line)
		}
		c, err := src.ReadByte()
		if errors.Is(err, io.EOF) && len(line) > 0 && !s.isHTTP {
			return line, sent, false, nil
		} else if err != nil {
			return nil, 0, false, err
		}
		line = append(line, c)
		if done := s.scan(line); done {
			return line, sent, s.isHTTP, nil
		}
		if len(line) > maxHead {
			if s.isHTTP || s.words == 0 || s.hasPath {
				return nil, 0, false, Malformed("the HTTP request line is too long")
			}
			return line, sent, false, nil
		}
	}
}

// A lineScanner is more lenient than any server in what it takes for HTTP.
type lineScanner struct {
	words int
	// start is where the last word began, and method what the first one was.
	start   int
	method  string
	hasPath bool
	isHTTP  bool
}

func isSpace(c byte) bool { return c == ' ' || '\t' <= c && c <= '\r' }

func isToken(c byte) bool {
	return ' ' < c && c < 0x7f && strings.IndexByte(`"(),/:;<=>?@[\]{}`, c) < 0
}

// scan takes the line so far, one byte longer each time, and reports whether the
// scan is over.
func (s *lineScanner) scan(line []byte) (done bool) {
	last := len(line) - 1
	c, afterSpace := line[last], last == 0 || isSpace(line[last-1])
	if isSpace(c) {
		if s.words == 1 && !afterSpace {
			s.method = string(line[s.start:last])
		}
		return c == '\n' && s.words > 0
	}
	if afterSpace {
		s.words, s.start = s.words+1, last
	}
	word := line[s.start:]
	if s.words == 1 {
		return !isToken(c)
	}
	if s.words == 2 && (string(word) == "/" || bytes.HasSuffix(word, []byte("://"))) {
		s.hasPath = true
	}
	// A GET needs no version, and a line of an access log is no request.
	version := (s.words == 3 || s.hasPath) && bytes.EqualFold(word, []byte("HTTP/"))
	s.isHTTP = s.isHTTP || version || s.hasPath && s.method == "GET"
	return false
}
