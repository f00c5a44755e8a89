package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

func sandboxPath(id string) string { return "/api/sandboxes/" + url.PathEscape(id) }

func processPath(sandbox, id string) string {
	return sandboxPath(sandbox) + "/processes/" + url.PathEscape(id)
}

// A RemoteProcess is a client's handle on a process in a server's sandbox.
type RemoteProcess struct {
	at   Endpoint
	path string
}

// Process returns a handle, and does not ask whether there is such a process.
func (at Endpoint) Process(sandbox, id string) RemoteProcess {
	return RemoteProcess{at, processPath(sandbox, id)}
}

// Start starts a process that outlasts this client. A denial is no error: it gives a
// process that has only a report.
func (at Endpoint) Start(ctx context.Context, sandbox string, request ProcessRequest) (info warm.ProcessInfo, err error) {
	err = at.exchange(ctx, http.MethodPost, sandboxPath(sandbox)+"/processes", request, &info)
	if p := new(problem); errors.As(err, &p) && p.Report != nil {
		return warm.ProcessInfo{Report: p.Report}, nil
	}
	return info, err
}

// Processes lists those of a sandbox, oldest first.
func (at Endpoint) Processes(ctx context.Context, sandbox string) ([]warm.ProcessInfo, error) {
	var list processList
	err := at.exchange(ctx, http.MethodGet, sandboxPath(sandbox)+"/processes", nil, &list)
	return list.Processes, err
}

// exchange sends request as JSON, unless it is nil, and decodes the answer.
func (at Endpoint) exchange(ctx context.Context, method, path string, request, answer any) error {
	var body io.Reader
	if request != nil {
		line, err := encode(request)
		if err != nil {
			return err
		}
		body = bytes.NewReader(line)
	}
	return at.request(ctx, method, path, body, func(_ http.Header, answers *json.Decoder) error { return answers.Decode(answer) })
}

// Info describes the process.
func (p RemoteProcess) Info(ctx context.Context) (info warm.ProcessInfo, err error) {
	err = p.at.exchange(ctx, http.MethodGet, p.path, nil, &info)
	return info, err
}

// Wait returns the report once the process has ended.
func (p RemoteProcess) Wait(ctx context.Context) (*report.Report, error) {
	for {
		var info warm.ProcessInfo
		if err := p.at.exchange(ctx, http.MethodGet, p.path+fmt.Sprint("?wait=", longestWait.Seconds()), nil, &info); err != nil || info.Report != nil {
			return info.Report, err
		}
	}
}

// Signal sends a signal, which is named as [warm.ParseSignal] takes it.
func (p RemoteProcess) Signal(ctx context.Context, name string) error {
	return p.at.exchange(ctx, http.MethodPost, p.path+"/signal", signalRequest{name}, new(warm.ProcessInfo))
}

// Cancel asks all its processes to end, and has them killed after grace. Nil stands for the
// policy's limits.kill_after.
func (p RemoteProcess) Cancel(ctx context.Context, grace *warm.Timeout) error {
	return p.at.exchange(ctx, http.MethodPost, p.path+"/cancel", cancelRequest{grace}, new(warm.ProcessInfo))
}

// Resize changes the size of its terminal.
func (p RemoteProcess) Resize(ctx context.Context, size Window) error {
	return p.at.exchange(ctx, http.MethodPost, p.path+"/resize", size, new(warm.ProcessInfo))
}

// WriteStdin writes data, and with last then closes the input. It returns
// [launcher.ErrStdinClosed] if the process takes no more.
func (p RemoteProcess) WriteStdin(ctx context.Context, data []byte, last bool) error {
	err := p.at.request(ctx, http.MethodPost, fmt.Sprint(p.path, "/stdin?close=", last), bytes.NewReader(data), func(http.Header, *json.Decoder) error { return nil })
	if refusal := new(problem); errors.As(err, &refusal) && refusal.status == http.StatusConflict {
		return launcher.ErrStdinClosed
	}
	return err
}

// Follow copies the stream "stdout" or "stderr" to w, from offset to its end. It calls
// missed with the length of each part that the server no longer keeps.
func (p RemoteProcess) Follow(ctx context.Context, stream string, offset int64, w io.Writer, missed func(bytes int64)) error {
	for {
		var chunk warm.Chunk
		path := fmt.Sprintf("%s/output?stream=%s&offset=%d&wait=%v&encoding=%s", p.path, stream, offset, longestWait.Seconds(), asBase64)
		if err := p.at.exchange(ctx, http.MethodGet, path, nil, &chunk); err != nil {
			return err
		}
		if chunk.Offset > offset {
			missed(chunk.Offset - offset)
		}
		if err := relay(w, chunk.Data); err != nil || chunk.Ended {
			return err
		}
		offset = chunk.Next
	}
}
