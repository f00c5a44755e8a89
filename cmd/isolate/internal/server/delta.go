package server

import (
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

const maxPatch = 64 << 20

type changeList struct {
	Changes []string `json:"changes"`
}

type commitRequest struct {
	Force bool `json:"force"`
}

// patchBuffer holds a patch, so that a slow client does not keep the delta locked.
type patchBuffer struct{ held strings.Builder }

func (b *patchBuffer) Write(p []byte) (int, error) {
	if b.held.Len()+len(p) > maxPatch {
		return 0, refuse(http.StatusRequestEntityTooLarge, "the patch is larger than %d MiB: ask for the changes", maxPatch>>20)
	}
	b.held.Grow(len(p)) // this doubles, and so leaves less garbage than Write's growth
	return b.held.Write(p)
}

func diff(w http.ResponseWriter, _ *http.Request, e *entry) error {
	var patch patchBuffer
	if err := e.Launcher.Diff(&patch); err != nil {
		return e.explainDelta(err)
	}
	text := e.Mask(patch.held.String())
	startAnswer(w, http.StatusOK, "text/x-diff")
	_, _ = io.WriteString(w, text) // the client has gone
	return nil
}

func changes(w http.ResponseWriter, _ *http.Request, e *entry) error {
	lines, err := e.Launcher.Changes()
	if err != nil {
		return e.explainDelta(err)
	}
	list := changeList{[]string{}}
	for _, line := range lines {
		list.Changes = append(list.Changes, e.Mask(line))
	}
	return answer(w, http.StatusOK, list)
}

func (e *entry) explainDelta(err error) error {
	switch {
	case !errors.Is(err, launcher.ErrNoDelta):
		return err
	case e.Launcher.Root() == "":
		return refuse(http.StatusConflict, "the sandbox has no delta: it has no workspace on the host to merge writes into")
	}
	return refuse(http.StatusConflict, `%v; to review writes, create it with {"policy": {"sandbox": {"writes": "keep"}}}`, err)
}

func (s *server) commit(w http.ResponseWriter, r *http.Request) error {
	request, err := readJSON[commitRequest](w, r, smallBody)
	if err != nil {
		return err
	}
	e, err := s.sandboxes.find(r.PathValue("id"))
	if err != nil {
		return err
	}
	if !e.hasDelta() {
		return e.explainDelta(launcher.ErrNoDelta)
	}
	return s.closeAsked(w, e, func() error {
		if err := e.Launcher.Commit(request.Force); !errors.Is(err, launcher.ErrUnmerged) {
			return err
		}
		return nil // the answer says what is left
	})
}

func (s *server) discard(w http.ResponseWriter, r *http.Request) error {
	e, err := s.sandboxes.find(r.PathValue("id"))
	if err != nil {
		return err
	}
	switch {
	case e.hasDelta():
		return s.closeAsked(w, e, e.Launcher.Discard)
	case e.Launcher.Root() == "" || e.Policy.Ring() == 3 || e.Policy.Sandbox().Writes == policy.WritesDiscard:
		return s.closeAsked(w, e, e.Launcher.Close)
	}
	// Its writes are on the host, and to close it would suggest that they were undone.
	return e.explainDelta(launcher.ErrNoDelta)
}

// hasDelta lets a request be refused before it ends the sandbox's calls.
func (e *entry) hasDelta() bool {
	_, err := e.Launcher.Changes()
	return !errors.Is(err, launcher.ErrNoDelta)
}
