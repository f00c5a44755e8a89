package server

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/input"
	"github.com/isolate/isolate/report"
)

// Describe asks the server at this endpoint about a sandbox.
func (at Endpoint) Describe(ctx context.Context, id string) (d Description, err error) {
	err = at.request(ctx, http.MethodGet, sandboxPath(id), nil, func(_ http.Header, answers *json.Decoder) error {
		return answers.Decode(&d)
	})
	return d, err
}

// A StreamedCall is a command whose streams are the client's, and that ends when the client does.
type StreamedCall struct {
	ProcessRequest
	// Grace is how long the command may then clean up.
	Grace          warm.Timeout
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Started, if set, is called before any output.
	Started func(RemoteProcess)
}

// Run runs a call in a sandbox of the server at this endpoint, and relays its streams.
// A denial is a report, not an error.
func (at Endpoint) Run(ctx context.Context, id string, call StreamedCall) (r *report.Report, err error) {
	line, err := encode(execRequest{ProcessRequest: call.ProcessRequest, Grace: call.Grace, Stream: true, Encoding: asBase64})
	if err != nil {
		return nil, err
	}
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	body := io.MultiReader(bytes.NewReader(line), failingInput{call.Stdin, abandon})
	err = at.request(ctx, http.MethodPost, sandboxPath(id)+"/exec?stdin=body", body, func(header http.Header, answers *json.Decoder) error {
		if call.Started != nil {
			call.Started(RemoteProcess{at, header.Get("Location")})
		}
		for r == nil {
			var ev event
			if err := answers.Decode(&ev); err != nil {
				return fmt.Errorf("the server's answer was cut short: %w", err)
			}
			if err := errors.Join(relay(call.Stdout, ev.Stdout), relay(call.Stderr, ev.Stderr)); err != nil {
				return err
			}
			r = ev.Report
		}
		return nil
	})
	if p := new(problem); errors.As(err, &p) && p.Report != nil {
		return p.Report, nil
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return r, err
}

// failingInput abandons the request when its reader fails. The server then kills the command,
// which must not take a part of its input for the whole.
type failingInput struct {
	from    io.Reader
	abandon context.CancelCauseFunc
}

func (r failingInput) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	if input.IsEnd(r.from, err) {
		return n, io.EOF
	} else if err != nil {
		r.abandon(input.CutShort(err))
	}
	return n, err
}

func relay(w io.Writer, encoded string) error {
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err == nil && len(data) > 0 {
		_, err = w.Write(data)
	}
	return err
}

// request does without http.Client, which drops the answer when the body cannot all
// be sent, as when a command exits without reading its input.
func (at Endpoint) request(ctx context.Context, method, path string, body io.Reader, read func(http.Header, *json.Decoder) error) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, body)
	if err != nil {
		return err
	}
	if at.Token != "" {
		request.Header.Set("Authorization", "Bearer "+at.Token)
	}
	conn, err := at.dial(ctx)
	if err != nil {
		return at.unreachable(err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	go request.Write(conn) //nolint:errcheck // the answer, or the lack of one, tells more
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		return fmt.Errorf("the server did not answer: %w", err)
	}
	// Closing the connection first keeps this from waiting for the rest of the answer.
	defer func() { conn.Close(); response.Body.Close() }()
	answers := json.NewDecoder(response.Body)
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusCreated {
		return read(response.Header, answers)
	}
	p := &problem{status: response.StatusCode}
	if answers.Decode(p) != nil || p.Text == "" {
		p.Text = "the server answered " + response.Status
	}
	return p
}

// IsNotFound reports whether err is a server's answer that it has no such sandbox or process.
func IsNotFound(err error) bool {
	p := new(problem)
	return errors.As(err, &p) && p.status == http.StatusNotFound
}

func (at Endpoint) unreachable(err error) error {
	where := at.Socket
	if where == "" {
		where = at.Address.String()
	}
	if failure := new(net.OpError); errors.As(err, &failure) {
		err = failure.Err
	}
	return fmt.Errorf("no server at %s: %w\n  start one with: isolate serve", where, err)
}
