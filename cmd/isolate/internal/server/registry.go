package server

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
)

// entry is a sandbox that the server holds.
type entry struct {
	*warm.Sandbox
	created time.Time
	// expires is zero if its lifetime has no end.
	expires   time.Time
	metadata  metadata
	workspace workspace
	allowed   allowlist
	// hasProcesses is done at the start of the first process.
	hasProcesses sync.Once
	// open ends when the sandbox is about to be closed.
	open  context.Context
	leave context.CancelFunc

	// The registry's mutex guards these.
	calls    int
	lastUsed time.Time
}

// registry holds the sandboxes, oldest first. Whoever takes one out closes it.
type registry struct {
	limit int
	// pending counts the sandboxes that are being started, or closed at the end of their lifetime.
	pending sync.WaitGroup

	mu       sync.Mutex
	entries  []*entry
	starting int
	stopped  bool
}

// add keeps a place free while start runs.
func (g *registry) add(start func() (*entry, error)) (*entry, error) {
	if err := g.reserve(); err != nil {
		return nil, err
	}
	defer g.pending.Done()
	e, err := start()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.starting--
	if err != nil {
		return nil, err
	}
	e.lastUsed = time.Now()
	e.open, e.leave = context.WithCancel(context.Background())
	g.entries = append(g.entries, e)
	return e, nil
}

func (g *registry) reserve() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopped {
		return errStopping
	}
	if len(g.entries)+g.starting >= g.limit {
		return refuse(http.StatusTooManyRequests, "the server holds its limit of %d sandboxes: delete one, or raise --max-sandboxes", g.limit)
	}
	g.starting++
	g.pending.Add(1)
	return nil
}

func (g *registry) all() []*entry {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.entries)
}

func (g *registry) find(id string) (*entry, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.findLocked(id)
}

func (g *registry) findLocked(id string) (*entry, error) {
	if i := slices.IndexFunc(g.entries, func(e *entry) bool { return e.Launcher.ID() == id }); i >= 0 {
		return g.entries[i], nil
	}
	return nil, noSandbox(id)
}

func noSandbox(id string) error {
	return refuse(http.StatusNotFound, "there is no sandbox %.64q: it may have expired", id)
}

// use keeps a sandbox from expiring until done is called.
func (g *registry) use(id string) (e *entry, done func(), err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if e, err = g.findLocked(id); err != nil {
		return nil, nil, err
	}
	e.calls++
	return e, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		e.calls, e.lastUsed = e.calls-1, time.Now()
	}, nil
}

// takeIf takes out the entries that match, and ends their calls.
func (g *registry) takeIf(matches func(*entry) bool) (taken []*entry) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.entries = slices.DeleteFunc(g.entries, func(e *entry) bool {
		if !matches(e) {
			return false
		}
		e.leave()
		taken = append(taken, e)
		return true
	})
	return taken
}

// take reports false if another caller was first.
func (g *registry) take(e *entry) bool {
	return len(g.takeIf(func(other *entry) bool { return other == e })) > 0
}

// expire takes e out when its lifetime ends, unless another caller is first, and then calls closeIt.
// busy says whether that has cut a call or a process short.
func (g *registry) expire(e *entry, closeIt func(busy bool)) {
	timer := time.AfterFunc(time.Until(e.expires), func() {
		g.mu.Lock()
		stopped := g.stopped
		if !stopped {
			g.pending.Add(1)
			defer g.pending.Done()
		}
		g.mu.Unlock()
		// Taking it ends its calls, so they are counted in the same step.
		var hadCalls bool
		isIt := func(other *entry) bool {
			hadCalls = e.calls > 0
			return other == e
		}
		if !stopped && len(g.takeIf(isIt)) > 0 {
			closeIt(hadCalls || !e.Launcher.Idle())
		}
	})
	context.AfterFunc(e.open, func() { timer.Stop() })
}

// takeIdle takes out what has had neither a call nor a process for so long.
func (g *registry) takeIdle(timeout time.Duration) []*entry {
	// Asking PID 1 takes time, so it is not done under the lock.
	asked := time.Now()
	busy := slices.DeleteFunc(g.all(), func(e *entry) bool { return e.Launcher.Idle() })
	return g.takeIf(func(e *entry) bool {
		if slices.Contains(busy, e) {
			e.lastUsed = time.Now()
		}
		return e.calls == 0 && asked.Sub(e.lastUsed) >= timeout
	})
}

// takeAll also keeps any more from being added.
func (g *registry) takeAll() []*entry {
	g.mu.Lock()
	g.stopped = true
	g.mu.Unlock()
	g.pending.Wait()
	return g.takeIf(func(*entry) bool { return true })
}
