package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/capture"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/wasm"
)

const (
	moduleBody = 32 << 20
	maxInput   = 1 << 20
)

type guestRequest struct {
	Module []byte `json:"module"`
	// Path is in the sandbox, never on the host.
	Path string `json:"path"`
	// SandboxID lends that sandbox's policy, in the place of the server's.
	SandboxID *string         `json:"sandbox_id"`
	Policy    json.RawMessage `json:"policy"`
	Args      []string        `json:"args"`
	Invoke    string          `json:"invoke"`
	Input     json.RawMessage `json:"input"`
	Stdin     string          `json:"stdin"`
	Timeout   warm.Timeout    `json:"timeout"`
}

func (g guestRequest) check() error {
	switch {
	case (len(g.Module) == 0) == (g.Path == ""), g.Path != "" && g.SandboxID == nil:
		return warm.Invalid(`give either "module", in base64, or "path" with "sandbox_id"`)
	case g.Invoke != "" && g.Input != nil:
		return warm.Invalid(`give either "invoke" or "input", not both`)
	case len(g.Input) > maxInput:
		return refuse(http.StatusRequestEntityTooLarge, "the input is larger than %d MiB", maxInput>>20)
	case strings.ContainsRune(strings.Join(g.Args, ""), 0):
		return warm.Invalid("an argument holds a NUL character")
	}
	return nil
}

func (s *server) runGuest(w http.ResponseWriter, r *http.Request) error {
	request, err := readJSON[guestRequest](w, r, moduleBody)
	if err := cmp.Or(err, request.check()); err != nil {
		return err
	}
	p, module, err := s.findGuest(r, request)
	if err != nil {
		return err
	}
	if err := takeTurn(r); err != nil {
		return err
	}
	// Its sandbox is in no registry, and must be gone before the server is.
	s.guests.RLock()
	defer s.guests.RUnlock()
	stdout, stderr := capture.NewBuffer(p.Limits().Capture), capture.NewBuffer(p.Limits().Capture)
	report, err := wasm.Run(r.Context(), p, wasm.Guest{
		Module: module, Args: request.Args, Invoke: request.Invoke, Input: request.Input,
		Stdin: strings.NewReader(request.Stdin), Stdout: stdout, Stderr: stderr, Screen: true,
		Timeout: cmp.Or(time.Duration(request.Timeout), warm.DefaultTimeout),
	}, wasm.WithHidden(s.Hidden...))
	if errors.Is(err, context.Canceled) {
		return cmp.Or(context.Cause(r.Context()), err)
	} else if err != nil && !isGuestsFault(err) {
		return refuse(http.StatusUnprocessableEntity, "%v", err)
	}
	if err := blocked("", report); err != nil {
		return err
	}
	return answer(w, http.StatusOK, launcher.Output{
		Report: report, Stdout: stdout.String(), Stderr: stderr.String(), Truncated: stdout.Truncated() || stderr.Truncated(),
	})
}

func (s *server) findGuest(r *http.Request, request guestRequest) (p *policy.Policy, module []byte, err error) {
	p, module = s.Policy, request.Module
	if request.SandboxID != nil {
		e, done, err := s.sandboxes.use(*request.SandboxID)
		if err != nil {
			return nil, nil, err
		}
		defer done()
		// The guest would get the server's own variables of those names.
		if e.OwnSecrets {
			return nil, nil, refuse(http.StatusUnprocessableEntity, `a guest cannot have the policy of a sandbox that was given "secrets": leave out "sandbox_id"`)
		}
		if p = e.Policy; request.Path != "" {
			if err := takeTurn(r); err != nil {
				return nil, nil, err
			}
			file, err := e.ReadFile(request.Path)
			if err != nil {
				return nil, nil, err
			}
			module = append([]byte{}, file.Content...)
		}
	}
	p, err = narrow(p, request.Policy)
	return p, module, err
}

// isGuestsFault tells the errors that a report describes, as it does a failed command.
func isGuestsFault(err error) bool {
	faults := []error{wasm.ErrCompilation, wasm.ErrInstantiation, wasm.ErrExecution, wasm.ErrFuelExhausted, wasm.ErrTimeout, wasm.ErrABI}
	return slices.ContainsFunc(faults, func(fault error) bool { return errors.Is(err, fault) })
}
