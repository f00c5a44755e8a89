package server

import "net/http"

type health struct {
	Status    string `json:"status"`
	Version   string `json:"version"`
	Sandboxes int    `json:"sandboxes"`
}

// health waits for no turn and asks no sandbox, so it answers however busy the server is.
func (s *server) health(w http.ResponseWriter, _ *http.Request) error {
	if s.draining.Err() != nil {
		return errStopping
	}
	return answer(w, http.StatusOK, health{"ok", s.Version, len(s.sandboxes.all())})
}
