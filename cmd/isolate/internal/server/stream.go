package server

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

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

// eventWriter writes a streamed answer.
type eventWriter struct {
	w http.ResponseWriter
	// broken ends the call.
	broken context.CancelFunc
	// begun is closed by begin. Until then a call can still be refused, and events wait.
	begun chan struct{}
	mu    sync.Mutex
}

// begin sends the status and the header.
func (e *eventWriter) begin() {
	defer close(e.begun)
	e.w.Header().Set("Content-Type", "application/x-ndjson")
	if http.NewResponseController(e.w).Flush() != nil {
		e.broken()
	}
}

// send ends the call if it fails. The command's own writes go on succeeding, so that it can clean up.
func (e *eventWriter) send(ev event) {
	line, err := encode(ev)
	<-e.begun
	e.mu.Lock()
	defer e.mu.Unlock()
	if err == nil {
		_, err = e.w.Write(line)
	}
	if err == nil {
		err = http.NewResponseController(e.w).Flush()
	}
	if err != nil {
		e.broken()
	}
}

// beatUntil sends empty events until done is closed.
func (e *eventWriter) beatUntil(done <-chan struct{}) {
	for tick := time.Tick(heartbeat); ; {
		select {
		case <-done:
			return
		case <-tick:
			e.send(event{})
		}
	}
}

// outputWriter makes events of one of a command's streams.
type outputWriter struct {
	encoding encoding
	send     func(text string)

	mu sync.Mutex
	// partial is the start of a character whose end has not come yet.
	partial []byte
	ended   bool
}

func (o *outputWriter) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ended {
		return 0, io.ErrClosedPipe
	}
	data := append(o.partial, p...) //nolint:gocritic // partial is replaced below
	end := len(data)
	if o.encoding != asBase64 {
		end = warm.WholeCharacters(string(data))
	}
	o.partial = bytes.Clone(data[end:])
	o.emit(data[:end])
	return len(p), nil
}

// end sends what is left, and refuses later writes. Those can come after the command's end, since
// the launcher stops waiting for a writer that has stalled. A write to the answer of a handler
// that has returned would crash the server.
func (o *outputWriter) end() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.emit(o.partial)
	o.ended = true
}

func (o *outputWriter) emit(data []byte) {
	if len(data) > 0 {
		o.send(o.encoding.encode(string(data)))
	}
}

// stream runs a command as a process that ends when its client leaves. It needs its turn only
// to start, and from then on counts among the processes. input, unless it is nil, is the
// command's stdin or what is typed on its terminal.
func (s *server) stream(w http.ResponseWriter, r *http.Request, e *entry, request execRequest, command launcher.Command, input io.Reader) error {
	ctx, cancel := context.WithCancel(r.Context())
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

	events := &eventWriter{w: w, broken: cancel, begun: make(chan struct{})}
	stdout := &outputWriter{encoding: request.Encoding, send: func(text string) { events.send(event{Stdout: text}) }}
	stderr := &outputWriter{encoding: request.Encoding, send: func(text string) { events.send(event{Stderr: text}) }}
	command.Stdout, command.Stderr, command.Screen = stdout, stderr, true
	if command.Terminal == nil && command.Stdin == nil {
		command.Stdin = input
	}
	if command.Terminal == nil && command.Stdin == nil {
		null, err := os.Open(os.DevNull) // without it, a process would get an open pipe
		if err != nil {
			return ownFailure(err)
		}
		defer null.Close()
		command.Stdin = null
	}
	p, err := s.launch(ctx, w, e, command)
	if err != nil {
		return err
	}
	defer s.processes.Forget(p)
	stopWatchingClient := context.AfterFunc(ctx, func() { p.Cancel(command.Grace) })
	if len(request.Stdin) < freeBody { // a large one is held until the end
		endTurn(r)
	}
	if command.Terminal != nil && input != nil {
		go func() {
			if _, err := io.Copy(stdinWriter{ctx, p}, input); err == nil {
				_ = p.CloseStdin(ctx) // it fails only when the call ends
			}
		}()
	}
	events.begin()
	events.beatUntil(p.Done())
	stopWatchingClient() // what the command has left in the background outlasts its client

	outcome := *p.Info().Report
	if outcome.Cancelled && ctx.Err() != nil {
		outcome.Status, outcome.ExitCode, outcome.Error = report.Error, report.ExitFailure, context.Cause(ctx).Error()
	}
	stdout.end()
	stderr.end()
	events.send(event{Report: &outcome})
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
	return s.stream(w, r.WithContext(ctx), e, request, command, stdin)
}
