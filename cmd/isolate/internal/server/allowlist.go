package server

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/danger"
)

// Every call is compared with the whole list, so it is bounded.
const maxAllowed, maxAllowedLength = 1000, 16 << 10

// allowlist holds exact commands that the scanner lets through.
type allowlist struct {
	mu       sync.Mutex
	commands []string
}

func (a *allowlist) list() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return append([]string{}, a.commands...)
}

func (a *allowlist) add(command string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if slices.Contains(a.commands, command) {
		return nil
	}
	if len(a.commands) >= maxAllowed {
		return refuse(http.StatusConflict, "the allowlist holds its limit of %d commands", maxAllowed)
	}
	a.commands = append(a.commands, command)
	return nil
}

func (a *allowlist) remove(command string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	i := slices.Index(a.commands, command)
	if i < 0 {
		return refuse(http.StatusNotFound, "that command is not on this allowlist")
	}
	a.commands = slices.Delete(a.commands, i, i+1)
	return nil
}

type allowRequest struct {
	Command string `json:"command"`
	// SandboxID is nil for every sandbox. An empty one, as from an unset variable, is not.
	SandboxID *string `json:"sandbox_id"`
}

type allowedCommands struct {
	Commands []string `json:"commands"`
}

func (s *server) allowlistOf(id *string) (*allowlist, error) {
	if id == nil {
		return &s.allowed, nil
	}
	e, err := s.sandboxes.find(*id)
	if err != nil {
		return nil, err
	}
	return &e.allowed, nil
}

func (s *server) changeAllowlist(w http.ResponseWriter, r *http.Request, change func(*allowlist, string) error) error {
	request, err := readJSON[allowRequest](w, r, smallBody)
	if err != nil {
		return err
	}
	command := strings.Trim(request.Command, " \t\n")
	if command == "" || len(command) > maxAllowedLength {
		return warm.Invalidf(`"command" must have from 1 to %d bytes`, maxAllowedLength)
	}
	list, err := s.allowlistOf(request.SandboxID)
	if err != nil {
		return err
	}
	if err := takeTurn(r); err != nil { // the answer is the whole list
		return err
	}
	if err := change(list, command); err != nil {
		return err
	}
	return answer(w, http.StatusOK, allowedCommands{list.list()})
}

func (s *server) allow(w http.ResponseWriter, r *http.Request) error {
	return s.changeAllowlist(w, r, func(list *allowlist, command string) error {
		// The scanner would refuse it at each call anyway. This says so at once.
		if always := (danger.Scanner{Mode: danger.Off}).Script(command).Blocking; len(always) > 0 {
			p := denied("This command cannot be allowed: "+always[0].Detail, always[0])
			p.Command = command
			return p
		}
		return list.add(command)
	})
}

func (s *server) disallow(w http.ResponseWriter, r *http.Request) error {
	return s.changeAllowlist(w, r, (*allowlist).remove)
}

func (s *server) listAllowed(w http.ResponseWriter, r *http.Request) error {
	var id *string
	if query := r.URL.Query(); query.Has("sandbox_id") {
		id = new(query.Get("sandbox_id"))
	}
	list, err := s.allowlistOf(id)
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, allowedCommands{list.list()})
}
