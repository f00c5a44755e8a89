package credential

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// bufferSize is the most that is read from a body at once.
const bufferSize = 64 << 10

// Unreadable is the error for an answer that could hide a value from the scrubber. It says
// what the server did, and quotes nothing that the server sent.
type Unreadable string

func (u Unreadable) Error() string {
	return "the answer was withheld, since it cannot be searched for the credential: " + string(u)
}

// Exchange sends a request through next, and returns an answer that holds no value. It
// changes the request's headers, so as to ask only for what it can read.
func (s *Set) Exchange(next http.RoundTripper, request *http.Request) (*http.Response, error) {
	scrubber := s.scrubber()
	wanted := widenRange(request, int64(scrubber.longest))
	if wanted == nil && acceptsGzip(request.Header) {
		request.Header.Set("Accept-Encoding", "gzip")
	} else {
		request.Header.Set("Accept-Encoding", "identity")
	}
	request.Header.Del("Sec-Websocket-Extensions")
	// This hook runs before any that the caller has set.
	trace := &httptrace.ClientTrace{Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
		scrubber.header(http.Header(header))
		return nil
	}}
	answer, err := next.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
	if err != nil {
		return nil, err
	}
	if answer.StatusCode == http.StatusSwitchingProtocols {
		err = scrubber.webSocket(answer)
	} else {
		err = scrubber.body(answer, wanted)
	}
	if err != nil {
		answer.Body.Close()
		return nil, err
	}
	answer.Status = "" // the text after the number is the server's
	scrubber.header(answer.Header)
	scrubber.header(answer.Trailer)
	return answer, nil
}

func acceptsGzip(header http.Header) bool {
	return httpguts.HeaderValuesContainsToken(header["Accept-Encoding"], "gzip")
}

// header scrubs the values, and drops a field whose name holds one. Names lose their case
// on the way, so the value could not be found there by its bytes.
func (s *scrubber) header(header http.Header) {
	for name, texts := range header {
		if len(name) >= s.shortest && slices.ContainsFunc(s.spellings, func(one spelling) bool {
			return strings.Contains(strings.ToLower(name), strings.ToLower(string(one.value)))
		}) {
			delete(header, name)
		}
		for i, text := range texts {
			texts[i] = s.text(text)
		}
	}
}

// body makes an answer's body and trailers be scrubbed as they are read.
func (s *scrubber) body(answer *http.Response, wanted *byteRange) error {
	if answer.Request.Method == http.MethodHead || answer.StatusCode == http.StatusNoContent || answer.StatusCode == http.StatusNotModified {
		answer.Body = &scrubbedBody{http.NoBody, answer.Body, answer, s}
		return nil
	}
	size := int64(bufferSize)
	content, compressed, err := decompress(answer)
	if err != nil {
		return err
	}
	if answer.ContentLength >= 0 {
		size = min(size, answer.ContentLength+1)
	}
	content = s.reader(content, int(size))
	if answer.StatusCode == http.StatusPartialContent {
		if compressed || wanted == nil {
			return Unreadable("it is a part that is compressed, or that no Range header asked for")
		}
		if content, err = wanted.cut(answer, content); err != nil {
			return err
		}
	}
	answer.Body = &scrubbedBody{content, answer.Body, answer, s}
	return nil
}

// A scrubbedBody also scrubs the trailers, which arrive with the body's end.
type scrubbedBody struct {
	io.Reader
	original io.Closer
	answer   *http.Response
	scrubber *scrubber
}

func (b *scrubbedBody) Close() error {
	err := b.original.Close()
	b.scrubber.header(b.answer.Trailer)
	return err
}

// decompress returns an answer's plain content, and makes its headers describe that.
func decompress(answer *http.Response) (content io.Reader, compressed bool, err error) {
	switch strings.ToLower(strings.TrimSpace(strings.Join(answer.Header["Content-Encoding"], ","))) {
	case "", "identity":
		return answer.Body, false, nil
	case "gzip", "x-gzip":
		content = &lazyReader{open: func(from io.Reader) (io.Reader, error) { return gzip.NewReader(from) }, from: answer.Body}
	case "deflate":
		content = &lazyReader{open: inflate, from: answer.Body}
	default:
		return nil, false, Unreadable("it has a Content-Encoding that was not asked for")
	}
	answer.ContentLength = -1
	for _, name := range [...]string{"Content-Encoding", "Content-Length", "Content-Md5", "Content-Digest", "Repr-Digest", "Digest"} {
		answer.Header.Del(name)
	}
	return content, true, nil
}

// inflate reads "deflate", which some servers send without its zlib header.
func inflate(from io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(from)
	start, err := buffered.Peek(2)
	if err != nil {
		return nil, err
	}
	if start[0]&0x0f == 8 && (int(start[0])<<8|int(start[1]))%31 == 0 {
		return zlib.NewReader(buffered)
	}
	return flate.NewReader(buffered), nil
}

// A lazyReader starts to decompress on the first read, so that the headers do not wait for the body.
type lazyReader struct {
	from io.Reader
	open func(io.Reader) (io.Reader, error) // nil once it has been called
	err  error
}

func (r *lazyReader) Read(p []byte) (int, error) {
	if r.open != nil {
		r.from, r.err = r.open(r.from)
		r.open = nil
	}
	if r.err != nil {
		return 0, r.err
	}
	return r.from.Read(p)
}
