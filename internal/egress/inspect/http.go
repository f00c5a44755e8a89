package inspect

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Head is an HTTP/1 request without its body. Unlike net/http's, it keeps the order
// and the spelling of the fields, and refuses all that is ambiguous.
type Head struct {
	// Method, Target and Version are the three words of the request line.
	Method, Target, Version string
	// fields are whole lines without their ends.
	fields  []string
	length  uint64
	chunked bool
}

// ReadHead reads the head of a request. It returns io.EOF if there is none.
func ReadHead(src *bufio.Reader) (*Head, error) {
	for room := maxHead; ; {
		line, err := readLine(src, &room)
		if err != nil {
			return nil, err
		}
		if line != "" {
			return parseHead([]byte(line), src)
		}
	}
}

// readLine returns a line without its end, and takes its length from room.
func readLine(src *bufio.Reader, room *int) (string, error) {
	var line []byte
	for {
		part, err := src.ReadSlice('\n')
		*room -= len(part)
		if *room < 0 {
			return "", Malformed("the head of the HTTP request is too long")
		}
		line = append(line, part...)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return withoutEnd(string(line)), err
		}
	}
}

func withoutEnd(line string) string { return strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r") }

func isControl(r rune) bool { return r < ' ' || r == 0x7f }

func parseHead(line []byte, src *bufio.Reader) (*Head, error) {
	text := withoutEnd(strings.TrimLeft(string(line), "\r\n"))
	words := strings.Split(text, " ")
	if len(words) != 3 || !httpguts.ValidHeaderFieldName(words[0]) || words[1] == "" || strings.ContainsFunc(text, isControl) ||
		words[2] != "HTTP/1.1" && words[2] != "HTTP/1.0" {
		return nil, Malformed("the HTTP request line is malformed")
	}
	h := &Head{Method: words[0], Target: words[1], Version: words[2]}
	var err error
	if h.fields, err = readFields(src, maxHead-len(line)); err != nil {
		return nil, err
	}
	lengths, codings := slices.Compact(h.values("Content-Length")), h.values("Transfer-Encoding")
	switch {
	case len(lengths)+len(codings) > 1:
		err = strconv.ErrSyntax
	case len(lengths) == 1:
		h.length, err = strconv.ParseUint(lengths[0], 10, 63)
	case len(codings) == 1:
		h.chunked = true
		if strings.ToLower(codings[0]) != "chunked" || len(codings[0]) != len("chunked") || h.Version != "HTTP/1.1" {
			err = strconv.ErrSyntax
		}
	}
	if err != nil {
		return nil, Malformed("the length of the HTTP request is ambiguous")
	}
	return h, nil
}

func readFields(src *bufio.Reader, room int) (fields []string, err error) {
	const overhead = 32 // of each line in memory
	for ; ; room -= overhead {
		line, err := readLine(src, &room)
		if err != nil || line == "" {
			return fields, err
		}
		name, value, found := strings.Cut(line, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, Malformed("an HTTP header is malformed")
		}
		fields = append(fields, line)
	}
}

func valueOf(field, name string) (string, bool) {
	has, value, _ := strings.Cut(field, ":")
	return strings.Trim(value, " \t"), strings.EqualFold(has, name)
}

func (h *Head) values(name string) (values []string) {
	for _, field := range h.fields {
		if value, ok := valueOf(field, name); ok {
			values = append(values, value)
		}
	}
	return values
}

// Has reports whether the request has a field.
func (h *Head) Has(name string) bool { return len(h.values(name)) > 0 }

// Set replaces a field, or with an empty value removes it.
func (h *Head) Set(name, value string) {
	h.fields = slices.DeleteFunc(h.fields, func(field string) bool { _, ok := valueOf(field, name); return ok })
	if value != "" {
		h.fields = append(h.fields, name+": "+value)
	}
}

// Upgrades reports whether another protocol may follow the request.
func (h *Head) Upgrades() bool { return h.Has("Upgrade") }

// SplitTarget returns the parts of the target. One that is only a path has no
// scheme and no authority, and that of a CONNECT is only an authority.
func (h *Head) SplitTarget() (scheme, authority, path string) {
	if h.Target[0] == '/' || h.Target == "*" {
		return "", "", h.Target
	}
	scheme, rest, isURL := strings.Cut(h.Target, "://")
	if !isURL {
		return "", h.Target, ""
	}
	end := strings.IndexAny(rest+"/", "/?")
	return strings.ToLower(scheme), rest[:end], "/" + strings.TrimPrefix(rest[end:], "/")
}

// Judge has each host that the request names judged.
func (h *Head) Judge(judge Judge) error {
	claims := h.values("Host")
	if scheme, authority, _ := h.SplitTarget(); scheme != "" || authority != "" {
		claims = append(claims, authority)
	} else if h.Method == http.MethodConnect || len(claims) == 0 && h.Version != "HTTP/1.0" {
		return Malformed("the HTTP request names no host")
	}
	for _, claim := range claims {
		if err := judge(Host, claim); err != nil {
			return err
		}
	}
	return nil
}

// Bytes returns the head as it is sent.
func (h *Head) Bytes() []byte {
	return h.appendFields([]byte(h.Method + " " + h.Target + " " + h.Version + "\r\n"))
}

func (h *Head) appendFields(b []byte) []byte {
	for _, field := range h.fields {
		b = append(append(b, field...), "\r\n"...)
	}
	return append(b, "\r\n"...)
}

// CopyBody copies the request's body. Chunks are framed anew, without their
// extensions, so that the server ends the body just where we do.
func (h *Head) CopyBody(dst io.Writer, src *bufio.Reader) error {
	if !h.chunked {
		return copyExactly(dst, src, h.length)
	}
	const errChunk = Malformed("an HTTP chunk is malformed")
	for {
		room := maxHead
		line, err := readLine(src, &room)
		if err != nil {
			return err
		}
		digits, _, _ := strings.Cut(line, ";")
		size, err := strconv.ParseUint(strings.TrimRight(digits, " \t"), 16, 63)
		if err != nil {
			return errChunk
		}
		if size == 0 {
			return copyTrailer(dst, src)
		}
		if _, err := io.WriteString(dst, strconv.FormatUint(size, 16)+"\r\n"); err != nil {
			return err
		}
		if err := copyExactly(dst, src, size); err != nil {
			return err
		}
		if line, err = readLine(src, &room); err != nil {
			return err
		} else if line != "" {
			return errChunk
		}
		if _, err := io.WriteString(dst, "\r\n"); err != nil {
			return err
		}
	}
}

// copyTrailer keeps the checksums that some uploads end with.
func copyTrailer(dst io.Writer, src *bufio.Reader) error {
	fields, err := readFields(src, maxHead)
	if err != nil {
		return err
	}
	trailer := Head{fields: slices.DeleteFunc(fields, func(field string) bool {
		name, _, _ := strings.Cut(field, ":")
		return !httpguts.ValidTrailerHeader(name)
	})}
	_, err = dst.Write(trailer.appendFields([]byte("0\r\n")))
	return err
}

func copyExactly(dst io.Writer, src *bufio.Reader, size uint64) error {
	if size == 0 {
		return nil
	}
	_, err := io.CopyN(dst, src, int64(size))
	return err
}
