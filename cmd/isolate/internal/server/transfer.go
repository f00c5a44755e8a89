package server

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
)

// DefaultMaxFileSize is the default of [Config.MaxFileSize].
const DefaultMaxFileSize = 4 << 30

// A transfer is a request's body and its answer, as streams. It holds only a small buffer, so
// it takes no turn in a queue and a slow one keeps nobody waiting. It may last for any time, but
// fails once it has stood still for [bodyTimeout], or when its sandbox or the server ends.
type transfer struct {
	http.ResponseWriter
	request    *http.Request
	connection *http.ResponseController
	limit      warm.TooLarge
	// received counts the bytes of the body, and bodyErr is what ended it.
	received int64
	bodyErr  error

	mu sync.Mutex
	// over is set once the deadlines are no longer the transfer's to move.
	over bool
}

// transferring gives a handler the request's transfer.
func (s *server) transferring(handle func(*transfer, *entry) error) handler {
	return s.inSandbox(func(w http.ResponseWriter, r *http.Request, e *entry) error {
		t := &transfer{ResponseWriter: w, request: r, connection: http.NewResponseController(w), limit: warm.TooLarge{Bytes: s.MaxFileSize, Setting: "--max-file-size"}}
		if r.ContentLength > t.limit.Bytes {
			return refuse(http.StatusRequestEntityTooLarge, "the body: %v", t.limit)
		}
		defer context.AfterFunc(r.Context(), t.interrupt)()
		defer t.end()
		err := handle(t, e)
		// Many clients look at the answer only once they have sent everything.
		if waitsForConsent := t.received == 0 && strings.EqualFold(r.Header.Get("Expect"), "100-continue"); err != nil && !waitsForConsent {
			_, _ = io.Copy(io.Discard, t)
		}
		return err
	})
}

// interrupt fails the read or write that is under way, and all later ones.
func (t *transfer) interrupt() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.over {
		t.over = true
		_ = t.connection.SetReadDeadline(time.Now()) // a closed connection fails them too
		_ = t.connection.SetWriteDeadline(time.Now())
	}
}

func (t *transfer) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.over = true
}

// move sets one of the connection's deadlines, unless the transfer is over.
func (t *transfer) move(setDeadline func(time.Time) error, to time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.over {
		_ = setDeadline(to) // a closed connection fails the next call too
	}
}

// Read reads the body. Its errors are fit to be the answer.
func (t *transfer) Read(p []byte) (int, error) {
	if t.bodyErr != nil {
		return 0, t.bodyErr
	}
	t.move(t.connection.SetReadDeadline, time.Now().Add(bodyTimeout))
	n, err := t.request.Body.Read(p)
	t.received += int64(n)
	switch {
	case t.received > t.limit.Bytes:
		n, t.bodyErr = 0, refuse(http.StatusRequestEntityTooLarge, "the body: %v", t.limit)
	case errors.Is(err, io.EOF):
		t.bodyErr = io.EOF
		t.move(t.connection.SetReadDeadline, time.Time{})
	case t.request.Context().Err() != nil:
		t.bodyErr = t.request.Context().Err()
	case err != nil:
		t.bodyErr = warm.Invalidf("read the body: %v", err)
	}
	return n, t.bodyErr
}

// Write writes a piece of the answer.
func (t *transfer) Write(p []byte) (int, error) {
	t.move(t.connection.SetWriteDeadline, time.Now().Add(bodyTimeout))
	return t.ResponseWriter.Write(p)
}

// Unwrap lets an [http.ResponseController] find the connection.
func (t *transfer) Unwrap() http.ResponseWriter { return t.ResponseWriter }

func (t *transfer) path() string { return t.request.URL.Query().Get("path") }

func uploadFile(t *transfer, e *entry) error {
	written, err := e.Upload(t.path(), t)
	if err != nil {
		return err
	}
	return answer(t, http.StatusOK, written)
}

func uploadTar(t *transfer, e *entry) error {
	written, err := e.Unpack(t.path(), t, t.limit)
	if err != nil {
		return err
	}
	return answer(t, http.StatusOK, written)
}

func downloadFile(t *transfer, e *entry) error {
	file, err := e.Download(t.path())
	if err != nil {
		return err
	}
	defer file.Close()
	t.Header().Set("Content-Type", "application/octet-stream")
	t.Header().Set("Etag", `"`+file.Version+`"`)
	checked := &checkedContent{transfer: t, size: file.Size()}
	http.ServeContent(checked, t.request, "", time.Time{}, file)
	return checked.refusal
}

// checkedContent holds back an answer of [http.ServeContent] that is too large or is an error,
// so that it can be given as JSON like any other.
type checkedContent struct {
	*transfer
	// size is that of the whole file.
	size    int64
	refusal error
}

func (c *checkedContent) WriteHeader(status int) {
	length, _ := strconv.ParseInt(c.Header().Get("Content-Length"), 10, 64) // not every answer has one
	switch {
	case status == http.StatusRequestedRangeNotSatisfiable:
		c.refusal = refuse(status, "the range is malformed, or lies outside the file's %d bytes", c.size)
	case status >= http.StatusBadRequest:
		c.refusal = refuse(status, "%s", strings.ToLower(http.StatusText(status)))
	case length > c.limit.Bytes:
		c.refusal = refuse(http.StatusRequestEntityTooLarge, "the content: %v; ask for it in ranges", c.limit)
		c.Header().Del("Content-Length")
		c.Header().Del("Content-Range")
	default:
		c.transfer.WriteHeader(status)
	}
}

func (c *checkedContent) Write(p []byte) (int, error) {
	if c.refusal != nil {
		return 0, c.refusal
	}
	return c.transfer.Write(p)
}

func downloadTar(t *transfer, e *entry) error {
	ctx := t.request.Context()
	archive, err := e.Pack(ctx, t.path(), t.limit)
	if err != nil {
		return err
	}
	t.Header().Set("Isolate-Omitted", strconv.Itoa(archive.Omitted))
	startAnswer(t, http.StatusOK, "application/x-tar")
	if err := archive.Write(ctx, t); err != nil {
		// Only a broken connection tells the client that the archive is not whole.
		panic(http.ErrAbortHandler)
	}
	return nil
}
