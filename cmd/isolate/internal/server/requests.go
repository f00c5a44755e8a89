package server

import (
	"errors"
	"net/http"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/launcher"
)

type requestList struct {
	Requests []launcher.Request `json:"requests"`
}

// answerRequest has no way to remember an answer, which would widen the operator's later runs.
type answerRequest struct {
	// Allow is nil if it was left out, which must not pass for either answer.
	Allow *bool `json:"allow"`
}

func (s *server) listRequests(w http.ResponseWriter, r *http.Request) error {
	entries := s.sandboxes.all()
	if query := r.URL.Query(); query.Has("sandbox_id") {
		e, err := s.sandboxes.find(query.Get("sandbox_id"))
		if err != nil {
			return err
		}
		entries = []*entry{e}
	}
	list := requestList{[]launcher.Request{}}
	for _, e := range entries {
		list.Requests = append(list.Requests, e.Launcher.Requests()...)
	}
	return answer(w, http.StatusOK, list)
}

func (s *server) settleRequest(w http.ResponseWriter, r *http.Request) error {
	body, err := readJSON[answerRequest](w, r, smallBody)
	if err != nil {
		return err
	}
	if body.Allow == nil {
		return warm.Invalid(`"allow" must be true or false`)
	}
	id := r.PathValue("id")
	for _, e := range s.sandboxes.all() {
		switch err := e.Launcher.Answer(id, launcher.Answer{Allow: *body.Allow}); {
		case err == nil:
			return answer(w, http.StatusOK, requestList{e.Launcher.Requests()})
		case !errors.Is(err, launcher.ErrNotWaiting):
			return refuse(http.StatusConflict, "%v", err)
		}
	}
	return refuse(http.StatusNotFound, "no request %.64q is waiting: it may have been answered, or have expired", id)
}
