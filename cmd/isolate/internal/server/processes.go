package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/launcher"
)

const (
	// longestWait bounds a request that waits for a process's output or end.
	longestWait = time.Minute
	// largestChunk bounds the output in one answer.
	largestChunk = 256 << 10
)

// Window is the size of a terminal. A 0 stands for 24 rows, or for 80 columns.
type Window struct {
	Rows    uint16 `json:"rows,omitempty"`
	Columns uint16 `json:"columns,omitempty"`
}

// ProcessRequest is a call that may have a terminal.
type ProcessRequest struct {
	warm.Call
	Pty bool `json:"pty,omitempty"`
	Window
}

type processList struct {
	Processes []warm.ProcessInfo `json:"processes"`
}

type signalRequest struct {
	Signal string `json:"signal"`
}

type cancelRequest struct {
	// Grace is nil for the policy's limits.kill_after.
	Grace *warm.Timeout `json:"grace,omitempty"`
}

type stdinWritten struct {
	Size int64 `json:"size"`
}

// terminal returns the terminal that the request asks for, or nil.
func (p ProcessRequest) terminal() (*launcher.WindowSize, error) {
	switch {
	case !p.Pty && p.Window != Window{}:
		return nil, warm.Invalid(`"rows" and "columns" need "pty"`)
	case !p.Pty:
		return nil, nil //nolint:nilnil // as launcher.Command takes it
	case p.Stdin != "":
		return nil, warm.Invalid(`"stdin" cannot go with "pty": post it to the process's stdin route`)
	}
	return new(launcher.WindowSize(p.Window)), nil
}

func (s *server) startProcess(w http.ResponseWriter, r *http.Request, e *entry) error {
	request, err := readJSON[ProcessRequest](w, r, smallBody)
	if err != nil {
		return err
	}
	command, err := s.admitCall(r, e, execRequest{ProcessRequest: request})
	if err != nil {
		return err
	}
	p, err := s.launch(r.Context(), w, e, command)
	if err != nil {
		return err
	}
	return answer(w, http.StatusCreated, p.Info())
}

// launch starts a process and names it in the answer's header, or returns the refusal.
func (s *server) launch(ctx context.Context, w http.ResponseWriter, e *entry, command launcher.Command) (*warm.Process, error) {
	e.hasProcesses.Do(func() { context.AfterFunc(e.open, func() { s.processes.ForgetSandbox(e.Sandbox) }) })
	p, err := s.processes.Start(ctx, e.Sandbox, command)
	if errors.Is(err, warm.ErrTooManyProcesses) {
		return nil, refuse(http.StatusTooManyRequests, "%v, streamed commands included: end one, or raise --max-processes", err)
	} else if err != nil {
		return nil, ownFailure(err)
	}
	if r := p.Denial(); r != nil {
		if err := blocked(e.Mask(command.Script), r); err != nil {
			return nil, err
		}
	}
	w.Header().Set("Location", processPath(e.Launcher.ID(), p.ID))
	return p, nil
}

func (s *server) listProcesses(w http.ResponseWriter, _ *http.Request, e *entry) error {
	list := processList{[]warm.ProcessInfo{}}
	for _, p := range s.processes.List(e.Sandbox) {
		list.Processes = append(list.Processes, p.Info())
	}
	return answer(w, http.StatusOK, list)
}

// inProcess gives a handler the process that the path names, and its sandbox.
func (s *server) inProcess(handle func(http.ResponseWriter, *http.Request, *entry, *warm.Process) error) handler {
	return s.inSandbox(func(w http.ResponseWriter, r *http.Request, e *entry) error {
		p, err := s.processes.Find(e.Sandbox, r.PathValue("process"))
		if err != nil {
			return refuse(http.StatusNotFound, "%v", err)
		}
		return handle(w, r, e, p)
	})
}

// longPoll returns a context that ends after the request's "wait" parameter, or when the
// server is told to stop. Without the parameter, it has ended already.
func (s *server) longPoll(r *http.Request) (context.Context, context.CancelFunc, error) {
	wait, err := warm.ParseTimeout(cmp.Or(r.URL.Query().Get("wait"), "0"))
	if err != nil {
		return nil, nil, warm.Invalid(`the parameter "wait" takes seconds, or a time such as 500ms`)
	}
	ctx, cancel := context.WithTimeout(r.Context(), min(time.Duration(wait), longestWait))
	stop := context.AfterFunc(s.draining, cancel)
	return ctx, func() { stop(); cancel() }, nil
}

// answerAtEnd describes p once it or ctx has ended.
func answerAtEnd(ctx context.Context, w http.ResponseWriter, r *http.Request, p *warm.Process) error {
	select {
	case <-p.Done():
	case <-ctx.Done():
	}
	if err := r.Context().Err(); err != nil {
		return err
	}
	return answer(w, http.StatusOK, p.Info())
}

func (s *server) showProcess(w http.ResponseWriter, r *http.Request, _ *entry, p *warm.Process) error {
	ctx, cancel, err := s.longPoll(r)
	if err != nil {
		return err
	}
	defer cancel()
	return answerAtEnd(ctx, w, r, p)
}

func (s *server) deleteProcess(w http.ResponseWriter, r *http.Request, _ *entry, p *warm.Process) error {
	s.processes.Remove(p)
	ctx, cancel := context.WithTimeout(r.Context(), longestWait)
	defer cancel()
	return answerAtEnd(ctx, w, r, p)
}

func (s *server) readOutput(w http.ResponseWriter, r *http.Request, _ *entry, p *warm.Process) error {
	query := r.URL.Query()
	log := map[string]*launcher.OutputLog{"": p.Stdout(), "stdout": p.Stdout(), "stderr": p.Stderr()}[query.Get("stream")]
	if log == nil {
		return warm.Invalid(`the parameter "stream" takes stdout or stderr`)
	}
	offset, err := strconv.ParseInt(cmp.Or(query.Get("offset"), "0"), 10, 64)
	if err != nil {
		return warm.Invalid(`the parameter "offset" takes a number of bytes`)
	}
	as, read := encoding(query.Get("encoding")), warm.ReadText
	if err := as.check(); err != nil {
		return err
	} else if as == asBase64 {
		read = warm.ReadBytes
	}
	ctx, cancel, err := s.longPoll(r)
	if err != nil {
		return err
	}
	defer cancel()
	chunk, err := read(ctx, log, offset, largestChunk)
	if err := cmp.Or(err, r.Context().Err()); err != nil {
		return err
	}
	chunk.Data = as.encode(chunk.Data)
	return answer(w, http.StatusOK, chunk)
}

// writeStdin passes the body on as it arrives. It is never held, so it has no limit.
func writeStdin(w http.ResponseWriter, r *http.Request, _ *entry, p *warm.Process) error {
	closes, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("close"), "false"))
	if err != nil {
		return warm.Invalid(`the parameter "close" takes true or false`)
	}
	connection := http.NewResponseController(w)
	size, err := io.Copy(stdinWriter{r.Context(), p}, patientBody{r.Body, connection})
	switch {
	case errors.Is(err, launcher.ErrStdinClosed):
		_, _ = io.Copy(io.Discard, io.LimitReader(patientBody{r.Body, connection}, largeBody)) // many clients first send everything
		return refuse(http.StatusConflict, "%v: %d bytes of the body were written", err, size)
	case err != nil && r.Context().Err() != nil:
		return r.Context().Err()
	case err != nil:
		return warm.Invalidf("read the body: %v: %d bytes of it were written", err, size)
	}
	if closes {
		if err := p.CloseStdin(r.Context()); err != nil {
			return err
		}
	}
	return answer(w, http.StatusOK, stdinWritten{size})
}

// stdinWriter writes to a process until ctx ends.
type stdinWriter struct {
	ctx     context.Context
	process *warm.Process
}

func (w stdinWriter) Write(p []byte) (int, error) { return w.process.WriteStdin(w.ctx, p) }

// patientBody gives a client [bodyTimeout] for each piece of a body.
type patientBody struct {
	body       io.Reader
	connection *http.ResponseController
}

func (b patientBody) Read(p []byte) (int, error) {
	_ = b.connection.SetReadDeadline(time.Now().Add(bodyTimeout)) // a closed connection fails the read too
	defer b.connection.SetReadDeadline(time.Time{})               //nolint:errcheck // likewise
	return b.body.Read(p)
}

func signalProcess(w http.ResponseWriter, r *http.Request, _ *entry, p *warm.Process) error {
	request, err := readJSON[signalRequest](w, r, smallBody)
	if err != nil {
		return err
	}
	sig, err := warm.ParseSignal(request.Signal)
	if err != nil {
		return err
	}
	p.Signal(sig)
	return answer(w, http.StatusOK, p.Info())
}

func cancelProcess(w http.ResponseWriter, r *http.Request, e *entry, p *warm.Process) error {
	request, err := readJSON[cancelRequest](w, r, smallBody)
	if err != nil {
		return err
	}
	grace := e.Policy.Limits().KillAfter
	if request.Grace != nil {
		grace = time.Duration(*request.Grace)
	}
	p.Cancel(grace)
	return answer(w, http.StatusOK, p.Info())
}

func resizeProcess(w http.ResponseWriter, r *http.Request, _ *entry, p *warm.Process) error {
	window, err := readJSON[Window](w, r, smallBody)
	if err != nil {
		return err
	}
	if err := p.Resize(launcher.WindowSize(window)); err != nil {
		return refuse(http.StatusConflict, `%v: start it with "pty"`, err)
	}
	return answer(w, http.StatusOK, p.Info())
}
