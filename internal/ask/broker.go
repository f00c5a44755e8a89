package ask

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/isolate/isolate/report"
)

// Patience is how long a request waits. No answer by then is a no.
const Patience = 60 * time.Second

// The limits keep a command from wearing down the person who answers. A request beyond
// maxWaiting is refused unasked; either of the others ends all asking.
const (
	maxWaiting  = 16
	maxRefusals = 20
	maxRequests = 100
)

// idPrefix is how many characters of its sandbox's id a request's starts with.
const idPrefix = 4

// Those who settle a request, as [Outcome.By] names them.
const (
	ByApprove  = "approve"
	ByTerminal = "terminal"
	ByAPI      = "api"
	ByTimeout  = "timeout"
	ByClose    = "close"
)

// A Question is a request with what its answer does.
type Question struct {
	// Request needs no ID and no Sandbox.
	Request
	// Key is equal for two questions only if one answer settles both.
	Key string
	// Grant carries out a yes. If it fails, the answer is a no.
	Grant func() error
	// RememberYes and RememberNo store an answer. They are nil where it cannot be stored.
	RememberYes, RememberNo func() error
	// Settled, unless nil, is called with the outcome before the command goes on.
	Settled func(Outcome)
}

// An Outcome is how a request ended.
type Outcome struct {
	Request
	Allowed, Remembered bool
	By                  string
	// Err is why a yes was not carried out, or an answer not stored.
	Err error
}

// Events tell of a broker's work. None may be nil, and none may wait for a person.
type Events struct {
	// Asked gets each new request, with a context that ends when that is settled.
	Asked   func(context.Context, Request)
	Settled func(Outcome)
	// Flooded is told when a limit keeps a request from being asked.
	Flooded func(reason string)
}

// A Broker keeps the requests of one sandbox. It may be used by many goroutines.
type Broker struct {
	sandbox string
	events  Events
	// open counts the requests that are not settled.
	open sync.WaitGroup

	mu       sync.Mutex
	byKey    map[string]*entry
	waiting  []*entry // oldest first
	refusals int
	closed   bool
}

type entry struct {
	Question
	// announced is closed once Events.Asked has returned.
	announced chan struct{}
	timer     *time.Timer
	// settled ends once allowed is final.
	settled context.Context
	release context.CancelFunc
	allowed bool
}

// NewBroker returns the broker of the sandbox with that id.
func NewBroker(sandbox string, events Events) *Broker {
	return &Broker{sandbox: sandbox, events: events, byKey: map[string]*entry{}}
}

// Ask waits for the answer to q, and reports whether it was granted. A question that was
// put before gets the same answer. If ctx ends first, the request goes on waiting.
func (b *Broker) Ask(ctx context.Context, q Question) bool {
	e, isNew, flood := b.enter(q)
	if flood != "" {
		b.events.Flooded(flood)
	}
	if e == nil {
		return false
	}
	if isNew {
		b.events.Asked(e.settled, e.Request)
		close(e.announced)
	}
	select {
	case <-e.settled.Done():
		return e.allowed
	case <-ctx.Done():
		return false
	}
}

// enter returns the entry for q, which is nil if q cannot be asked. flood is the reason,
// where that is a limit.
func (b *Broker) enter(q Question) (e *entry, isNew bool, flood string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch known := b.byKey[q.Key]; {
	case known != nil || b.closed:
		return known, false, ""
	case b.cutOff() != "":
		return nil, false, b.cutOff()
	case len(b.waiting) >= maxWaiting:
		return nil, false, fmt.Sprintf("%d requests were waiting at once, so others were denied without asking", maxWaiting)
	}
	e = &entry{Question: q, announced: make(chan struct{})}
	e.Sandbox, e.ID = b.sandbox, b.sandbox[:idPrefix]+strings.ToLower(rand.Text()[:6])
	e.settled, e.release = context.WithCancel(context.Background())
	e.timer = time.AfterFunc(Patience, func() { _, _ = b.Answer(e.ID, Answer{}, ByTimeout) }) // it may just have been answered
	b.byKey[q.Key], b.waiting = e, append(b.waiting, e)
	b.open.Add(1)
	return e, true, ""
}

// CutOff returns why no new question will ever be put, or "" if one may be.
func (b *Broker) CutOff() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cutOff()
}

func (b *Broker) cutOff() string {
	switch {
	case b.refusals >= maxRefusals:
		return fmt.Sprintf("%d requests were refused, so the rest are denied without asking", maxRefusals)
	case len(b.byKey) >= maxRequests:
		return fmt.Sprintf("%d requests were made, so the rest are denied without asking", maxRequests)
	}
	return ""
}

// Waiting returns the requests that have no answer yet, oldest first. It is never nil.
func (b *Broker) Waiting() []Request {
	b.mu.Lock()
	defer b.mu.Unlock()
	requests := []Request{}
	for _, e := range b.waiting {
		requests = append(requests, e.Request)
	}
	return requests
}

// Answer settles the request with that id, and returns it once the answer is carried out.
// If the answer is to be remembered and cannot be, the request goes on waiting.
func (b *Broker) Answer(id string, a Answer, by string) (Request, error) {
	e, err := b.take(id, a)
	if err != nil {
		return Request{}, err
	}
	defer b.open.Done()
	<-e.announced
	o := e.carryOut(a)
	o.By = by
	b.events.Settled(o)
	if e.Settled != nil {
		e.Settled(o)
	}
	e.allowed = o.Allowed
	e.release()
	return e.Request, o.Err
}

// take removes a request from those that are waiting, so that it gets only one answer.
func (b *Broker) take(id string, a Answer) (*entry, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.IndexFunc(b.waiting, func(e *entry) bool { return e.ID == id })
	if i < 0 {
		return nil, fmt.Errorf("%.40s: %w", report.Printable(id), ErrNotWaiting)
	}
	e := b.waiting[i]
	if a.Remember && e.store(a) == nil {
		return nil, fmt.Errorf("%w, so the request is still waiting\n  answer it without --remember", ErrNotStorable)
	}
	e.timer.Stop()
	b.waiting = slices.Delete(b.waiting, i, i+1)
	if !a.Allow {
		b.refusals++
	}
	return e, nil
}

func (q *Question) store(a Answer) func() error {
	if a.Allow {
		return q.RememberYes
	}
	return q.RememberNo
}

func (q *Question) carryOut(a Answer) Outcome {
	o := Outcome{Request: q.Request}
	if a.Allow {
		if err := q.Grant(); err != nil {
			o.Err = fmt.Errorf("cannot let the command %s: %w", q.Request, err)
			return o
		}
		o.Allowed = true
	}
	if a.Remember {
		if err := q.store(a)(); err != nil {
			o.Err = fmt.Errorf("the answer holds for this run, but %w", err)
		}
		o.Remembered = o.Err == nil
	}
	return o
}

// Close refuses what is waiting and all that comes later. It returns when no answer is
// being carried out.
func (b *Broker) Close() {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	for _, r := range b.Waiting() {
		_, _ = b.Answer(r.ID, Answer{}, ByClose) // it may just have been answered
	}
	b.open.Wait()
}
