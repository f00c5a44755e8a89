package server

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

// event is one line of a streamed answer. The last holds the report, and an empty one
// only shows that the connection is alive.
type event struct {
	Stdout string         `json:"stdout,omitempty"`
	Stderr string         `json:"stderr,omitempty"`
	Report *report.Report `json:"report,omitempty"`
}

const (
	// heartbeat finds a client that left while its input was not being read.
	heartbeat = time.Second
	// lastWords is how long a client that has stopped reading can hold up an ended call.
	lastWords = time.Second
	// slowReader is how long past its timeout a call waits for its output to be read.
	slowReader = time.Minute
)

// eventWriter sends the status with the first event, so that until then a call can
// still be refused.
type eventWriter struct {
	w http.ResponseWriter
	// broken ends the call.
	broken context.CancelFunc

	mu      sync.Mutex
	started bool
}

func (e *eventWriter) send(ev event) error {
	line, err := encode(ev)
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.started {
		e.started = true
		e.w.Header().Set("Content-Type", "application/x-ndjson")
	}
	if err == nil {
		_, err = e.w.Write(line)
	}
	if err == nil {
		err = http.NewResponseController(e.w).Flush()
	}
	if err != nil {
		e.broken()
	}
	return err
}

// startHeartbeat sends empty events until stop is called.
func (e *eventWriter) startHeartbeat() (stop func()) {
	done := make(chan struct{})
	var beating sync.WaitGroup
	beating.Go(func() {
		for tick := time.Tick(heartbeat); ; {
			select {
			case <-done:
				return
			case <-tick:
				_ = e.send(event{}) // a failure ends the call
			}
		}
	})
	return func() { close(done); beating.Wait() }
}

// outputWriter makes events of one of a command's streams.
type outputWriter struct {
	encoding encoding
	send     func(text string) error
	// partial is the start of a character whose end has not come yet.
	partial []byte
}

func (o *outputWriter) Write(p []byte) (int, error) {
	data := append(o.partial, p...) //nolint:gocritic // partial is replaced below
	end := len(data)
	for i := max(end-utf8.UTFMax+1, 0); i < end && o.encoding != asBase64; i++ {
		if utf8.RuneStart(data[i]) && !utf8.FullRune(data[i:]) {
			end = i
		}
	}
	o.partial = bytes.Clone(data[end:])
	return len(p), o.emit(data[:end])
}

func (o *outputWriter) emit(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	return o.send(o.encoding.encode(string(data)))
}

func stream(ctx context.Context, w http.ResponseWriter, e *entry, request execRequest, command launcher.Command) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A write to a client that does not read would outlast the command and the sandbox.
	connection := http.NewResponseController(w)
	if timeout := cmp.Or(command.Timeout, e.Policy.Limits().Timeout); timeout > 0 {
		_ = connection.SetWriteDeadline(time.Now().Add(timeout).Add(slowReader)) // a closed connection fails writes too
	}
	hurried := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(hurried)
		_ = connection.SetWriteDeadline(time.Now().Add(lastWords))
	})
	defer func() {
		if !stop() {
			<-hurried
		}
	}()

	events := &eventWriter{w: w, broken: cancel}
	stdout := &outputWriter{encoding: request.Encoding, send: func(text string) error { return events.send(event{Stdout: text}) }}
	stderr := &outputWriter{encoding: request.Encoding, send: func(text string) error { return events.send(event{Stderr: text}) }}
	command.Stdout, command.Stderr, command.Screen = stdout, stderr, true
	stopBeat := events.startHeartbeat()
	r, err := e.Launcher.Run(ctx, command)
	stopBeat()
	if refusal := cmp.Or(ownFailure(err), blocked(e.Mask(request.Command), r)); refusal != nil && !events.started {
		return refusal
	}
	if errors.Is(err, context.Canceled) {
		r.Status, r.ExitCode, r.Error = report.Error, report.ExitFailure, context.Cause(ctx).Error()
	}
	_ = errors.Join(stdout.emit(stdout.partial), stderr.emit(stderr.partial), events.send(event{Report: r})) // the client has gone
	return nil
}

// execWithInput takes a body whose first line is the request, and whose rest is the
// command's stdin as it arrives. That is never held, so it has no limit.
func (s *server) execWithInput(w http.ResponseWriter, r *http.Request, e *entry) error {
	if r.URL.Query().Get("stdin") != "body" {
		return warm.Invalid(`the parameter "stdin" can only be "body"`)
	}
	connection := http.NewResponseController(w)
	w.Header().Set("Connection", "close")
	if err := errors.Join(connection.EnableFullDuplex(), connection.SetReadDeadline(time.Now().Add(bodyTimeout))); err != nil {
		return err
	}
	var copying sync.WaitGroup
	defer func() {
		_ = connection.SetReadDeadline(time.Now()) // or the client could hold the handler
		copying.Wait()
	}()
	limited := &io.LimitedReader{R: r.Body, N: smallBody}
	body := bufio.NewReaderSize(limited, freeBody)
	line, err := body.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		if err := takeTurn(r); err != nil {
			return err
		}
		_ = connection.SetReadDeadline(time.Now().Add(bodyTimeout)) // a closed connection fails the read too
		start := bytes.Clone(line)
		line, err = body.ReadBytes('\n')
		line = slices.Concat(start, line)
	}
	if err != nil {
		return warm.Invalidf("the body must start with the request, on one line of at most %d MiB", smallBody>>20)
	}
	request, err := decode[execRequest](line)
	if err != nil {
		return err
	}
	if !request.Stream || request.Stdin != "" {
		return warm.Invalid(`with stdin=body, "stream" must be true and "stdin" left out`)
	}
	if err := connection.SetReadDeadline(time.Time{}); err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	stdin, feed := io.Pipe()
	defer stdin.Close()
	limited.N = 0
	copying.Go(func() {
		// Input that was cut short must not look complete to the command.
		if _, err := io.Copy(feed, io.MultiReader(body, r.Body)); err != nil {
			cancel()
		} else {
			feed.Close()
		}
	})
	command, err := s.admitCall(r.WithContext(ctx), e, request)
	if err != nil {
		return err
	}
	command.Stdin = stdin
	return stream(ctx, w, e, request, command)
}
