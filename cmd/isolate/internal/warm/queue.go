package warm

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// The default size of a [Queue].
const (
	DefaultRunning = 10
	DefaultWaiting = 100
)

// DefaultPatience is how long a call waits for its turn, unless [Queue.WithPatience] says otherwise.
const DefaultPatience = 30 * time.Second

// ErrBusy is wrapped by the error for a call that finds the queue full, or waits too long.
var ErrBusy = errors.New("too many calls are running and waiting: try again shortly")

// A Queue lets so many calls run at once, and so many more wait their turn.
type Queue struct {
	running, admitted chan struct{}
	patience          time.Duration
}

// NewQueue returns an empty queue.
func NewQueue(running, waiting int) Queue {
	return Queue{make(chan struct{}, running), make(chan struct{}, running+waiting), DefaultPatience}
}

// WithPatience returns the same queue for calls that wait at most so long. 0 is for ever.
func (q Queue) WithPatience(patience time.Duration) Queue {
	q.patience = patience
	return q
}

// Enter waits for a turn, which lasts until leave is called.
func (q Queue) Enter(ctx context.Context) (leave func(), err error) {
	select {
	case q.admitted <- struct{}{}:
	default:
		return nil, ErrBusy
	}
	var overdue <-chan time.Time
	if q.patience > 0 {
		overdue = time.After(q.patience)
	}
	select {
	case q.running <- struct{}{}:
		return func() { <-q.running; <-q.admitted }, nil
	case <-overdue:
		<-q.admitted
		return nil, fmt.Errorf("no turn came within %v, as %w", q.patience, ErrBusy)
	case <-ctx.Done():
		<-q.admitted
		return nil, context.Cause(ctx)
	}
}
