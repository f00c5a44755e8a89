package server

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"time"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

// blockedText is the error of a command that the scanner refused. Clients match it.
const blockedText = "Dangerous command blocked"

type execRequest struct {
	ProcessRequest
	Stream bool `json:"stream,omitempty"`
	// Grace is how long the command may clean up if its client leaves.
	Grace warm.Timeout `json:"grace,omitempty"`
	// Encoding applies to stdin and to the output.
	Encoding encoding `json:"encoding,omitempty"`
}

func (s *server) exec(w http.ResponseWriter, r *http.Request, e *entry) error {
	if r.URL.Query().Has("stdin") {
		return s.execWithInput(w, r, e)
	}
	request, err := readJSON[execRequest](w, r, largeBody)
	if err != nil {
		return err
	}
	command, err := s.admitCall(r, e, request)
	if err != nil {
		return err
	}
	if request.Stream {
		return s.stream(w, r, e, request, command, nil)
	}
	command.Timeout = cmp.Or(command.Timeout, warm.DefaultTimeout)
	output, err := e.Launcher.Capture(r.Context(), command)
	if err := cmp.Or(ownFailure(err), blocked(e.Mask(request.Command), output.Report)); err != nil {
		return err
	}
	output.Stdout, output.Stderr = request.Encoding.encode(output.Stdout), request.Encoding.encode(output.Stderr)
	return answer(w, http.StatusOK, output)
}

// admitCall checks a request and waits for its turn.
func (s *server) admitCall(r *http.Request, e *entry, request execRequest) (command launcher.Command, err error) {
	if err := request.Encoding.check(); err != nil {
		return command, err
	}
	if request.Encoding == asBase64 {
		stdin, err := base64.StdEncoding.DecodeString(request.Stdin)
		if err != nil {
			return command, warm.Invalidf("stdin: %v", err)
		}
		request.Stdin = string(stdin)
	}
	if command, err = e.Prepare(request.Call); err != nil {
		return command, err
	}
	if command.Terminal, err = request.terminal(); err != nil {
		return command, err
	}
	command.Grace = time.Duration(request.Grace)
	err = takeTurn(r)
	command.Allow = append(s.allowed.list(), e.allowed.list()...)
	return command, err
}

func (e encoding) encode(data string) string {
	if e == asBase64 {
		return base64.StdEncoding.EncodeToString([]byte(data))
	}
	return data
}

// ownFailure keeps an errno from inside the launcher from reading as the client's mistake.
func ownFailure(err error) error {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, launcher.ErrClosed) {
		return err
	}
	return refuse(http.StatusInternalServerError, "%v", err)
}

// blocked returns the answer to a command that the policy kept from starting.
func blocked(script string, r *report.Report) error {
	if r.Status != report.Denied || len(r.Violations) == 0 {
		return nil
	}
	v := r.Violations[0]
	p := denied("Denied: "+v.Detail, v)
	if v.Kind == report.KindDangerousCommand {
		p.Text = blockedText
	}
	p.Command, p.Report = cmp.Or(script, danger.ShellText(r.Command)), r
	return p
}
