package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

type createRequest struct {
	Policy json.RawMessage `json:"policy"`
	// Secrets are the values of this sandbox's secrets and credentials, by name.
	Secrets map[string]string `json:"secrets"`
	// Workspace is "private" for an empty folder that ends with the sandbox.
	Workspace string   `json:"workspace"`
	Metadata  metadata `json:"metadata"`
	// Lifetime is how long the sandbox lasts at most, however busy it is.
	Lifetime warm.Timeout `json:"lifetime"`
}

// Description is what the server tells of a sandbox.
type Description struct {
	ID    string `json:"id"`
	Label string `json:"label"`
	Ring  int    `json:"ring"`
	// Root is empty if there is no workspace.
	Root    string    `json:"root"`
	Workdir string    `json:"workdir"`
	Created time.Time `json:"created"`
	// Expires is nil if its lifetime has no end.
	Expires   *time.Time             `json:"expires"`
	Metadata  map[string]string      `json:"metadata"`
	Published []report.PublishedPort `json:"published"`
	// Idle is set when no process is in it.
	Idle bool `json:"idle"`
	// Notices come only with a new sandbox, and Policy only with a single one.
	Notices []string        `json:"notices,omitempty"`
	Policy  json.RawMessage `json:"policy,omitempty"`
}

type sandboxList struct {
	Sandboxes []Description `json:"sandboxes"`
}

// closed is what happened between a sandbox's commands and as it closed.
type closed struct {
	ID          string              `json:"id"`
	Delta       *string             `json:"delta"`
	Unmerged    bool                `json:"unmerged"`
	Violations  []report.Violation  `json:"violations"`
	Connections []report.Connection `json:"connections"`
	// Error comes with Unmerged.
	Error string `json:"error,omitempty"`
}

func (e *entry) describe() Description {
	d := Description{
		ID: e.Launcher.ID(), Label: e.Mask(e.Policy.Label()), Ring: e.Policy.Ring(), Root: e.Launcher.Root(), Workdir: e.Launcher.Workdir(),
		Created: e.created.UTC(), Idle: e.Launcher.Idle(),
		Metadata: e.metadata.masked(e.Mask), Published: append([]report.PublishedPort{}, e.Launcher.Published()...),
	}
	if !e.expires.IsZero() {
		d.Expires = new(e.expires.UTC())
	}
	return d
}

// narrow returns the child of parent that a request describes.
func narrow(parent *policy.Policy, request json.RawMessage) (*policy.Policy, error) {
	if len(request) == 0 || string(request) == "null" {
		if !parent.Sandbox().Ask {
			return parent, nil
		}
		request = []byte("{}") // only a child has a ceiling that answers must keep to
	}
	child, err := parent.NarrowJSON(request)
	if errors.Is(err, policy.ErrEscalation) {
		return nil, err
	} else if err != nil {
		return nil, warm.Invalid(err.Error())
	}
	inherited := parent.Environ(nil)
	own := slices.DeleteFunc(child.Environ(nil), func(pair string) bool { return slices.Contains(inherited, pair) })
	if v, found := warm.Smuggled(parent, own); found {
		return nil, &warm.Denial{Violation: v}
	}
	return child, nil
}

// withClientsSecrets returns the server's policy with a secret for each value that a client has
// sent, so that the client's policy may keep it or make it a credential. That uncovers nothing,
// since the value takes the place of any that the server has.
func withClientsSecrets(ceiling *policy.Policy, values map[string]string) (*policy.Policy, error) {
	if len(values) == 0 {
		return ceiling, nil
	}
	var settings []policy.Setting
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if name != strings.TrimSpace(name) {
			return nil, warm.Invalidf("secrets: %.80q is not the name of a variable", name)
		}
		pairs = append(pairs, name+"="+values[name])
		if !slices.ContainsFunc(ceiling.Credentials(), func(c policy.Credential) bool { return c.Env == name }) {
			settings = append(settings, policy.Setting{Key: "env.secrets", Value: name, Source: "secrets"})
		}
	}
	if v, found := warm.Smuggled(ceiling, pairs); found {
		return nil, &warm.Denial{Violation: v}
	}
	p, err := ceiling.With(settings...)
	if err != nil {
		return nil, warm.Invalid(err.Error())
	}
	return p, nil
}

func (s *server) create(w http.ResponseWriter, r *http.Request) error {
	request, err := readJSON[createRequest](w, r, smallBody)
	if err != nil {
		return err
	}
	ceiling, err := withClientsSecrets(s.Policy, request.Secrets)
	if err := cmp.Or(err, request.Metadata.check()); err != nil {
		return err
	}
	var notices noticeBox
	e, err := s.sandboxes.add(func() (*entry, error) { return s.start(r.Context(), ceiling, request, notices.put) })
	if errors.As(err, new(*problem)) || errors.As(err, new(warm.Invalid)) || errors.As(err, new(*warm.Denial)) ||
		errors.Is(err, policy.ErrEscalation) || errors.Is(err, errStopping) {
		return err
	} else if err != nil {
		return refuse(http.StatusUnprocessableEntity, "%v", err)
	}
	if !e.expires.IsZero() {
		s.sandboxes.expire(e, func(busy bool) {
			if busy {
				_ = e.Launcher.CloseUnfinished() // closing it again, below, gives the same error
			}
			if err := s.closeUnasked(e, "its lifetime has ended"); err != nil {
				s.Notify(err.Error())
			}
		})
	}
	description := e.describe()
	description.Notices = notices.forward(s.notifyAbout(e.Launcher.ID()))
	w.Header().Set("Location", "/api/sandboxes/"+e.Launcher.ID())
	return answer(w, http.StatusCreated, description)
}

// start starts the sandbox that a request describes.
func (s *server) start(ctx context.Context, ceiling *policy.Policy, request createRequest, notify func(string)) (*entry, error) {
	p, workspace, err := request.choose(ceiling)
	if err != nil {
		return nil, errors.Join(err, workspace.remove())
	}
	options := append(workspace.options(), launcher.WithHidden(s.Hidden...), launcher.WithFreePorts())
	sandbox, err := warm.Start(ctx, p, request.Secrets, notify, options...)
	if err != nil {
		return nil, errors.Join(err, workspace.remove())
	}
	e := &entry{Sandbox: sandbox, created: time.Now(), metadata: request.Metadata, workspace: workspace}
	if err := workspace.confirm(sandbox.Launcher.Root()); err != nil {
		return nil, errors.Join(err, e.close())
	}
	lifetime := cmp.Or(time.Duration(request.Lifetime), s.MaxLifetime)
	if s.MaxLifetime > 0 {
		lifetime = min(lifetime, s.MaxLifetime)
	}
	if lifetime > 0 {
		e.expires = e.created.Add(lifetime)
	}
	return e, nil
}

// close closes the sandbox, unless that has been done, and removes a private workspace.
func (e *entry) close() error { return errors.Join(e.Launcher.Close(), e.workspace.remove()) }

// noticeBox keeps the notices of a start for the client. Later ones have no request
// to go with, and are for the operator.
type noticeBox struct {
	mu    sync.Mutex
	kept  []string
	later func(string)
}

func (b *noticeBox) put(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.later != nil {
		b.later(text)
	} else {
		b.kept = append(b.kept, text)
	}
}

func (b *noticeBox) forward(to func(string)) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.later = to
	return b.kept
}

func (s *server) list(w http.ResponseWriter, r *http.Request) error {
	pairs := r.URL.Query()[metadataFilter]
	if slices.ContainsFunc(pairs, func(pair string) bool { return !strings.Contains(pair, "=") }) {
		return warm.Invalid("the parameter metadata takes KEY=VALUE")
	}
	list := sandboxList{[]Description{}}
	for _, e := range s.sandboxes.all() {
		if e.metadata.matches(pairs) {
			list.Sandboxes = append(list.Sandboxes, e.describe())
		}
	}
	return answer(w, http.StatusOK, list)
}

func (s *server) show(w http.ResponseWriter, _ *http.Request, e *entry) (err error) {
	description := e.describe()
	if description.Policy, err = e.Policy.MarshalJSON(); err != nil {
		return err
	}
	description.Policy = e.Secrets.MaskJSON(description.Policy)
	return answer(w, http.StatusOK, description)
}

// inSandbox gives a handler the sandbox that the path names. The request's context
// then also ends when the sandbox is closed.
func (s *server) inSandbox(handle func(http.ResponseWriter, *http.Request, *entry) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		e, done, err := s.sandboxes.use(r.PathValue("id"))
		if err != nil {
			return err
		}
		defer done()
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		defer context.AfterFunc(e.open, func() { cancel(launcher.ErrClosed) })()
		err = handle(w, r.WithContext(ctx), e)
		if errors.Is(err, context.Canceled) {
			return context.Cause(ctx)
		}
		if errors.Is(err, launcher.ErrClosed) && s.sandboxes.take(e) {
			err = errors.Join(err, s.closeUnasked(e, "died"))
		}
		return err
	}
}

func (s *server) delete(w http.ResponseWriter, r *http.Request) error {
	e, err := s.sandboxes.find(r.PathValue("id"))
	if err != nil {
		return err
	}
	return s.closeAsked(w, e, e.Launcher.Close)
}

func (s *server) closeAsked(w http.ResponseWriter, e *entry, closeIt func() error) error {
	if !s.sandboxes.take(e) {
		return noSandbox(e.Launcher.ID())
	}
	if err := cmp.Or(closeIt(), e.close()); err != nil {
		return refuse(http.StatusInternalServerError, "%v", err)
	}
	summary := e.Launcher.Summary()
	result := closed{
		ID: e.Launcher.ID(), Unmerged: summary.Unmerged,
		Violations:  append([]report.Violation{}, summary.Violations...),
		Connections: append([]report.Connection{}, summary.Connections...),
	}
	if summary.Delta != "" {
		result.Delta = &summary.Delta
	}
	if summary.Unmerged {
		result.Error = "the sandbox is closed, but not all its writes were merged: the delta keeps the rest"
		return answer(w, http.StatusConflict, result)
	}
	return answer(w, http.StatusOK, result)
}

// closeUnasked tells the operator what no client is there to hear.
func (s *server) closeUnasked(e *entry, reason string) error {
	err := e.close()
	notify := s.notifyAbout(e.Launcher.ID())
	if reason != "" {
		notify(reason)
	}
	for _, v := range e.Launcher.Summary().Violations {
		notify(report.Printable(v.Detail))
	}
	if err != nil {
		return fmt.Errorf("sandbox %s: %w", e.Launcher.ID(), err)
	}
	return nil
}

func (s *server) closeAll() error {
	entries := s.sandboxes.takeAll()
	errs := make([]error, len(entries))
	var closing sync.WaitGroup
	for i, e := range entries {
		closing.Go(func() { errs[i] = s.closeUnasked(e, "") })
	}
	closing.Wait()
	return errors.Join(errs...)
}
