package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// Bounds on a request's body.
const (
	smallBody   = 1 << 20
	largeBody   = warm.MaxFile // where it holds stdin
	bodyTimeout = time.Minute  // to send one, and to read an answer
)

var errStopping = errors.New("the server is stopping")

// problem is the answer to a request that failed.
type problem struct {
	status int
	Text   string `json:"error"`
	// The rest describes a denial.
	Kind       report.Kind        `json:"kind,omitempty"`
	Category   string             `json:"category,omitempty"`
	Command    string             `json:"command,omitempty"`
	Detail     string             `json:"detail,omitempty"`
	Hint       string             `json:"hint,omitempty"`
	Violations []report.Violation `json:"violations,omitempty"`
	Report     *report.Report     `json:"report,omitempty"`
}

func (p *problem) Error() string { return p.Text }

func refuse(status int, format string, args ...any) error {
	return &problem{status: status, Text: fmt.Sprintf(format, args...)}
}

func denied(text string, v report.Violation) *problem {
	return &problem{status: http.StatusForbidden, Text: text, Kind: v.Kind, Category: v.Category, Detail: v.Detail, Hint: v.Hint, Violations: []report.Violation{v}}
}

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	p := &problem{status: statusOf(err), Text: message.Of(err)}
	if denial := new(warm.Denial); errors.As(err, &denial) {
		p = denied("Denied: "+denial.Detail, denial.Violation)
	}
	errors.As(err, &p)
	if p.status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	_ = answer(w, p.status, p) // a problem always encodes
}

func statusOf(err error) int {
	is := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
	switch {
	case errors.As(err, new(warm.Invalid)), is(unix.EISDIR, unix.ENOTDIR, unix.ELOOP, unix.ENAMETOOLONG):
		return http.StatusBadRequest
	case is(policy.ErrEscalation):
		return http.StatusForbidden
	case is(fs.ErrNotExist, warm.ErrOutside):
		return http.StatusNotFound
	case is(launcher.ErrClosed):
		return http.StatusGone
	case is(fs.ErrExist): // which covers a folder that is not empty
		return http.StatusConflict
	case is(warm.ErrTooLarge, unix.EFBIG), errors.As(err, new(warm.TooLarge)):
		return http.StatusRequestEntityTooLarge
	case is(warm.ErrBusy):
		return http.StatusTooManyRequests
	case is(errStopping, context.Canceled):
		return http.StatusServiceUnavailable
	case is(unix.ENOSPC, unix.EDQUOT):
		return http.StatusInsufficientStorage
	}
	return http.StatusInternalServerError
}

func answer[T any](w http.ResponseWriter, status int, value T) error {
	body, err := encode(value)
	if err != nil {
		return err
	}
	startAnswer(w, status, "application/json")
	_, _ = w.Write(body) // the client has gone
	return nil
}

// startAnswer sends the header, and bounds how long a client that does not read can
// keep its turn.
func startAnswer(w http.ResponseWriter, status int, contentType string) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(bodyTimeout)) // a closed connection fails writes too
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
}

// encode returns one line of JSON.
func encode[T any](value T) ([]byte, error) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return line.Bytes(), err
}

// readBody reads to the end, after which net/http notices a client that leaves. It waits
// for the request's turn before it reads more than [freeBody].
func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	connection, source := http.NewResponseController(w), http.MaxBytesReader(w, r.Body, limit)
	_ = connection.SetReadDeadline(time.Now().Add(bodyTimeout)) // a closed connection fails the read too
	var body bytes.Buffer
	_, err := body.ReadFrom(io.LimitReader(source, freeBody))
	if err == nil && body.Len() == freeBody {
		_ = connection.SetReadDeadline(time.Time{})
		refusal := takeTurn(r)
		_ = connection.SetReadDeadline(time.Now().Add(bodyTimeout))
		if refusal != nil {
			// Many clients look at the answer only once they have sent everything.
			_, _ = io.Copy(io.Discard, source)
			return nil, refusal
		}
		body.Grow(int(max(r.ContentLength-freeBody, 0)) + bytes.MinRead)
		_, err = body.ReadFrom(source)
	}
	if errors.As(err, new(*http.MaxBytesError)) {
		return nil, tooLarge(limit)
	} else if err != nil {
		return nil, warm.Invalidf("read the body: %v", err)
	}
	return body.Bytes(), connection.SetReadDeadline(time.Time{})
}

func tooLarge(limit int64) error {
	return refuse(http.StatusRequestEntityTooLarge, "the body is larger than %d MiB", limit>>20)
}

func readJSON[T any](w http.ResponseWriter, r *http.Request, limit int64) (request T, err error) {
	body, err := readBody(w, r, limit)
	if err != nil {
		return request, err
	}
	return decode[T](body)
}

// decode refuses an unknown field, which may be a misspelt restriction. An empty
// body is an empty object.
func decode[T any](body []byte) (request T, err error) {
	if len(bytes.TrimSpace(body)) == 0 {
		return request, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&request)
	if mismatch := new(json.UnmarshalTypeError); errors.As(err, &mismatch) {
		if mismatch.Field == "" {
			return request, warm.Invalid("the body must be a JSON object")
		}
		field := strings.NewReplacer("ProcessRequest.", "", "Call.", "", "Window.", "").Replace(mismatch.Field)
		if mismatch.Type == reflect.TypeFor[warm.Timeout]() {
			return request, warm.Invalidf("bad request body: %s: %s", field, mismatch.Value)
		}
		return request, warm.Invalidf("the field %q cannot hold a JSON %s", field, mismatch.Value)
	} else if err != nil {
		return request, warm.Invalidf("bad request body: %s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if len(bytes.TrimSpace(body[decoder.InputOffset():])) > 0 {
		return request, warm.Invalid("bad request body: there is more after the JSON object")
	}
	return request, nil
}

// checkQuery refuses an unknown parameter, lest a misspelt filter select everything.
func checkQuery(r *http.Request, known []string) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return warm.Invalidf("bad query: %v", err)
	}
	for name, values := range query {
		if !slices.Contains(known, name) {
			return warm.Invalidf("unknown parameter %q: this route takes %q", name, known)
		}
		if len(values) > 1 && name != metadataFilter {
			return warm.Invalidf("the parameter %q is given twice", name)
		}
	}
	return nil
}

// encoding says how bytes are written in a JSON string.
type encoding string

const (
	asText   encoding = "utf-8"
	asBase64 encoding = "base64"
)

func (e encoding) check() error {
	if e != "" && e != asText && e != asBase64 {
		return warm.Invalidf("the encoding %q is neither %q nor %q", e, asText, asBase64)
	}
	return nil
}
