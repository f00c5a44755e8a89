// Package server is `isolate serve`: warm sandboxes behind HTTP and JSON, under a
// policy that requests can only narrow. openapi.json describes the routes.
package server

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

// Config says how to serve. Policy, Notify and the counts must be set.
type Config struct {
	// Policy is the ceiling for every request.
	Policy *policy.Policy
	// Hidden are host paths that no sandbox may see, such as the token's file.
	Hidden []string
	// Running calls run at once, and Waiting more wait their turn.
	Running, Waiting int
	// QueueTimeout is how long a request waits for its turn; 0 is for ever.
	QueueTimeout time.Duration
	// MaxProcesses processes and streamed commands run at once.
	MaxProcesses int
	MaxSandboxes int
	// MaxFileSize bounds one upload or download in bytes. The default is [DefaultMaxFileSize].
	MaxFileSize int64
	// MaxLifetime is how long a sandbox lasts at most; 0 is for ever.
	MaxLifetime time.Duration
	// Version is what the health route tells.
	Version string
	// IdleTimeout is how long an unused sandbox with no process lasts; 0 is for ever.
	IdleTimeout time.Duration
	// DrainTimeout is how long calls may go on once the server is told to stop.
	DrainTimeout time.Duration
	// Notify is told what the operator should know.
	Notify func(text string)
	// Listening is called once requests can be made. If it is nil, Notify is told the address.
	Listening func()
}

type server struct {
	Config
	endpoint Endpoint
	// Each route has one of these queues; see [turn].
	calls, transfers, patches warm.Queue
	auditPages                audit.Bookmarks
	sandboxes                 registry
	processes                 *warm.Processes
	// draining ends when the server is told to stop.
	draining context.Context
	// allowed holds the commands that were approved for every sandbox.
	allowed allowlist
	// guests is read-locked by each WASM guest that is running.
	guests sync.RWMutex
}

// A handler answers a request, or returns an error before it has written anything.
type handler func(http.ResponseWriter, *http.Request) error

type route struct {
	method, path string
	// query lists the parameters that it takes.
	query  string
	queue  warm.Queue
	handle handler
}

func (s *server) routes() []route {
	return []route{
		{"POST", "/api/sandboxes", "", s.transfers, s.create},
		{"GET", "/api/sandboxes", metadataFilter, s.transfers, s.list},
		{"GET", "/api/sandboxes/{id}", "", s.transfers, largeAnswer(s.inSandbox(s.show))},
		{"DELETE", "/api/sandboxes/{id}", "", s.transfers, s.delete},
		{"POST", "/api/sandboxes/{id}/exec", "stdin", s.calls, s.inSandbox(s.exec)},
		{"POST", "/api/sandboxes/{id}/processes", "", s.calls, s.inSandbox(s.startProcess)},
		{"GET", "/api/sandboxes/{id}/processes", "", s.transfers, largeAnswer(s.inSandbox(s.listProcesses))},
		{"GET", "/api/sandboxes/{id}/processes/{process}", "wait", s.transfers, s.inProcess(s.showProcess)},
		{"DELETE", "/api/sandboxes/{id}/processes/{process}", "", s.transfers, s.inProcess(s.deleteProcess)},
		{"GET", "/api/sandboxes/{id}/processes/{process}/output", "stream offset wait encoding", s.transfers, s.inProcess(s.readOutput)},
		{"POST", "/api/sandboxes/{id}/processes/{process}/stdin", "close", s.transfers, s.inProcess(writeStdin)},
		{"POST", "/api/sandboxes/{id}/processes/{process}/signal", "", s.transfers, s.inProcess(signalProcess)},
		{"POST", "/api/sandboxes/{id}/processes/{process}/cancel", "", s.transfers, s.inProcess(cancelProcess)},
		{"POST", "/api/sandboxes/{id}/processes/{process}/resize", "", s.transfers, s.inProcess(resizeProcess)},
		{"GET", "/api/sandboxes/{id}/file", "path encoding", s.transfers, largeAnswer(s.inSandbox(readFile))},
		{"PUT", "/api/sandboxes/{id}/file", "path", s.transfers, s.transferring(uploadFile)},
		{"DELETE", "/api/sandboxes/{id}/file", "path recursive", s.transfers, s.inSandbox(removeFile)},
		{"GET", "/api/sandboxes/{id}/content", "path", s.transfers, s.transferring(downloadFile)},
		{"GET", "/api/sandboxes/{id}/stat", "path", s.transfers, s.inSandbox(stat)},
		{"POST", "/api/sandboxes/{id}/rename", "", s.transfers, s.inSandbox(rename)},
		{"GET", "/api/sandboxes/{id}/tar", "path", s.transfers, s.transferring(downloadTar)},
		{"PUT", "/api/sandboxes/{id}/tar", "path", s.transfers, s.transferring(uploadTar)},
		{"POST", "/api/sandboxes/{id}/dir", "path", s.transfers, s.inSandbox(makeDir)},
		{"GET", "/api/sandboxes/{id}/dir", "path", s.transfers, largeAnswer(s.inSandbox(listDir))},
		{"GET", "/api/sandboxes/{id}/diff", "", s.patches, largeAnswer(s.inSandbox(diff))},
		{"GET", "/api/sandboxes/{id}/changes", "", s.transfers, largeAnswer(s.inSandbox(changes))},
		{"POST", "/api/sandboxes/{id}/commit", "", s.transfers, s.commit},
		{"POST", "/api/sandboxes/{id}/discard", "", s.transfers, s.discard},
		{"GET", "/api/requests", "sandbox_id", s.transfers, largeAnswer(s.listRequests)},
		{"POST", "/api/requests/{id}", "", s.transfers, s.settleRequest},
		{"POST", "/api/wasm", "", s.calls, s.runGuest},
		{"POST", "/api/shell/allowlist", "", s.transfers, s.allow},
		{"GET", "/api/shell/allowlist", "sandbox_id", s.transfers, largeAnswer(s.listAllowed)},
		{"DELETE", "/api/shell/allowlist", "", s.transfers, s.disallow},
		{"GET", "/api/audit", "event_type agent_id sandbox_id after offset limit", s.transfers, largeAnswer(s.audit)},
		{"GET", "/api/skills/usage", "agent_id", s.transfers, s.usage},
		{"POST", "/api/check", "", s.transfers, s.check},
		{"GET", "/api/health", "", s.transfers, s.health},
		{"GET", "/api/openapi.json", "", s.transfers, describe},
	}
}

//go:embed openapi.json
var openAPI []byte

func describe(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(openAPI) // the client has gone
	return nil
}

// Serve answers requests until ctx ends. It then lets calls finish, for at most the
// drain timeout or until hurry ends, and closes every sandbox.
func Serve(ctx, hurry context.Context, at Endpoint, c Config) (err error) {
	if at.Token != "" && slices.ContainsFunc(c.Policy.Environ(os.Environ()), func(pair string) bool { return strings.Contains(pair, at.Token) }) {
		return errors.New("the policy would put the token in every sandbox's environment\n  stop passing the variable that holds it")
	}
	listener, err := at.listen(c.Policy)
	if err != nil {
		return err
	}
	defer listener.Close()
	s := &server{Config: c, endpoint: at, calls: warm.NewQueue(c.Running, c.Waiting).WithPatience(c.QueueTimeout)}
	s.transfers, s.patches = warm.NewQueue(maxTransfers, unlimitedWaiting).WithPatience(c.QueueTimeout), warm.NewQueue(maxPatches, unlimitedWaiting).WithPatience(c.QueueTimeout)
	s.processes, s.draining = warm.NewProcesses(c.MaxProcesses), ctx
	s.sandboxes.limit, s.MaxFileSize = c.MaxSandboxes, cmp.Or(c.MaxFileSize, DefaultMaxFileSize)
	if at.Socket != "" {
		s.Hidden = append(s.Hidden, at.Socket)
	}
	// A policy that cannot be laid out should fail now, not at the first request. One
	// with grants that no mount expresses can still serve guests.
	if _, err := c.Policy.Mounts(); err != nil {
		c.Notify("only WASM guests, and sandboxes that drop this grant, can run: " + err.Error())
	} else if _, err := launcher.NewPreview(c.Policy); err != nil {
		return err
	}

	calls, abort := context.WithCancelCause(context.Background())
	defer abort(nil)
	web := &http.Server{
		Handler: s.mux(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return calls }, ConnContext: markSandboxed,
		ErrorLog: log.New(noticeWriter(c.Notify), "", 0),
	}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	if c.Listening != nil {
		c.Listening()
	} else {
		c.Notify("listening on " + at.name(listener))
	}
	err = s.expireUntil(ctx, failed)

	drain, cancel := context.WithTimeout(hurry, c.DrainTimeout)
	defer cancel()
	if web.Shutdown(drain) != nil {
		abort(errStopping)
		// Long enough for the aborted calls to say so.
		farewell, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_ = web.Shutdown(farewell)
		_ = web.Close()
	}
	s.guests.Lock()
	defer s.guests.Unlock()
	return errors.Join(err, s.closeAll())
}

// expireUntil closes idle sandboxes until ctx ends or serving fails.
func (s *server) expireUntil(ctx context.Context, failed <-chan error) error {
	var tick <-chan time.Time
	if s.IdleTimeout > 0 {
		tick = time.Tick(min(max(s.IdleTimeout/4, 10*time.Millisecond), 15*time.Second))
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return err
		case <-tick:
			for _, e := range s.sandboxes.takeIdle(s.IdleTimeout) {
				if err := s.closeUnasked(e, "expired"); err != nil {
					s.Notify(err.Error())
				}
			}
		}
	}
}

type noticeWriter func(string)

func (notify noticeWriter) Write(p []byte) (int, error) {
	notify(string(p))
	return len(p), nil
}

func (s *server) mux() http.Handler {
	mux := http.NewServeMux()
	methods := map[string][]string{}
	for _, row := range s.routes() {
		methods[row.path] = append(methods[row.path], row.method)
		mux.Handle(row.method+" "+row.path, handler(func(w http.ResponseWriter, r *http.Request) error {
			if err := checkQuery(r, strings.Fields(row.query)); err != nil {
				return err
			}
			return queued(row.queue, row.handle)(w, r)
		}))
	}
	for path, allowed := range methods {
		mux.Handle(path, handler(func(w http.ResponseWriter, _ *http.Request) error {
			w.Header().Set("Allow", strings.Join(allowed, ", "))
			return refuse(http.StatusMethodNotAllowed, "this route takes %s", strings.Join(allowed, ", "))
		}))
	}
	mux.Handle("/", handler(func(http.ResponseWriter, *http.Request) error {
		return refuse(http.StatusNotFound, "no such route: /api/openapi.json lists them")
	}))
	return handler(func(w http.ResponseWriter, r *http.Request) error {
		if err := s.endpoint.admit(w, r); err != nil {
			w.Header().Set("Connection", "close")
			return err
		}
		mux.ServeHTTP(w, r)
		return nil
	})
}

// notifyAbout returns a function that tells the operator about one sandbox.
func (s *server) notifyAbout(id string) func(string) {
	return func(text string) { s.Notify(fmt.Sprintf("sandbox %s: %s", id, text)) }
}
